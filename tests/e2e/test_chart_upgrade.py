"""From the released chart and code to today's and back, on a real control plane."""

import json

from tests import released
from tests.e2e.stack.process import ROOT
from tests.e2e.test_chart import CHART
from tests.e2e.test_chart_install import wait_for_policy
from tests.e2e.test_chart_services import SEPARATE_TOKENS, LocalPod, release

__all__ = ["release"]

VALUES = (
    *SEPARATE_TOKENS,
    "dryRun=false",
    "remediator.settings.confirm_after=1s",
    "monitoring.dashboards.enabled=true",
)


def test_upgrade_and_rollback_keep_the_token_the_ledger_and_the_pauses(site, release, tmp_path):
    old_code = released.extract(tmp_path)
    site.attach("worker-1")
    site.attach("worker-2")
    paused, detached = site.leave_ghost("worker-2"), []

    def pod_of(code):
        pod = LocalPod(release, "remediator", tmp_path)
        pod.env["PYTHONPATH"] = str(code)
        return pod

    def still_works(code):
        pod, ghost = pod_of(code), site.leave_ghost("worker-1")
        pod.exec("ghostctl", "reconcile", "--apply", "--node=worker-1")
        detached.append(ghost.volume.volid)
        status = json.loads(pod.exec("ghostctl", "status", "--output=json"))
        assert sorted(one["disk"]["volume"] for one in status["attempts"]) == sorted(detached)
        assert [one["reason"] for one in status["pauses"]] == ["restoring a backup"]
        assert (ghost.present, paused.present) == (False, True)
        assert [one["data"] for one in release.objects("secrets")] == [token["data"]]

    release.apply(*VALUES, chart=old_code / CHART.relative_to(ROOT))
    wait_for_policy(release.api_of("remediator"))
    [token] = release.objects("secrets")
    assert "0.1.0" in pod_of(old_code).exec("ghostctl", "--version")
    pod_of(old_code).exec("ghostctl", "pause", "--node=worker-2", "--reason=restoring a backup")
    still_works(old_code)
    # A new image under the released chart, and so with its rights.
    still_works(ROOT)

    # With this flag Helm knows none of the new values, not even their defaults.
    release.run("helm", "upgrade", "csi-ghost", CHART, "--reuse-values")
    assert len(release.objects("validatingadmissionpolicies")) == 3
    still_works(ROOT)

    release.run("helm", "rollback", "csi-ghost", "1")
    assert pod_of(old_code).container["image"].endswith(":0.1.0")
    still_works(old_code)
