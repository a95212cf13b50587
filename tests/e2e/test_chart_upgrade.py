"""`helm upgrade --reuse-values` knows none of a new chart's values, not even their defaults."""

from tests import released
from tests.e2e.stack.process import ROOT
from tests.e2e.test_chart import CHART
from tests.e2e.test_chart_services import SEPARATE_TOKENS, LocalPod, release

__all__ = ["release"]


def test_an_upgrade_that_reuses_the_released_values_checks_and_detaches(site, release, tmp_path):
    values = "dryRun=false", "remediator.settings.confirm_after=1s"
    old_chart = released.extract(tmp_path) / CHART.relative_to(ROOT)
    release.apply(*SEPARATE_TOKENS, *values, "monitoring.dashboards.enabled=true", chart=old_chart)
    release.run("helm", "upgrade", "csi-ghost", CHART, "--reuse-values")
    assert len(release.objects("validatingadmissionpolicies")) == 3
    remediator = LocalPod(release, "remediator", tmp_path)
    with remediator.checking():
        site.attach("worker-1")
        assert remediator.scrape().nonzero("attach_checks_total", "verdict") == {"allowed": 1}
    ghost = site.leave_ghost("worker-1")
    remediator.exec("ghostctl", "reconcile", "--apply")
    assert not ghost.present
