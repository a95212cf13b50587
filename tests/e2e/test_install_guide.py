"""The commands of docs/install.md and the changelog, run as they are printed."""

import base64
import json
import re
import shlex
from contextlib import nullcontext
from textwrap import dedent

from csi_ghost import __version__
from tests import released
from tests.e2e.stack.kube_api import CSI_NODES, namespaced
from tests.e2e.stack.process import ROOT, environment
from tests.e2e.stack.waiting import eventually
from tests.e2e.test_chart import CHART
from tests.e2e.test_chart_accounts import ALLOW, ORIGINAL, real_attachment
from tests.e2e.test_chart_install import Release
from tests.e2e.test_chart_services import LocalPod
from tests.proxmox_host import ProxmoxHost

IN_POD = re.compile(r"kubectl -n csi-ghost exec deploy/csi-ghost-(\w+) -- (.+)")


def block(page, heading, language="sh"):
    """The text of every such code block between a heading and the next."""
    text = (ROOT / page).read_text()
    section = re.split(r"\n##+ ", text.split(f"# {heading}\n")[1])[0]
    return "".join(map(dedent, re.findall(rf"```{language}\n(.+?) *```", section, re.DOTALL)))


class Operator:
    """A person with a shell, in a folder that has the checkout's `deploy`."""

    def __init__(self, site, directory):
        self.site, self.directory = site, directory
        self.release = Release(site.plane, "csi-ghost", create=False)
        self._variables = []
        self.host = ProxmoxHost(site.simulator, directory)
        (directory / "deploy").symlink_to(ROOT / "deploy")

    def follow(self, heading, page="docs/install.md", **blanks):
        """Run a section's commands, and return what they print. There is no Docker engine."""
        printed, text = "", block(page, heading).strip()
        for blank, value in blanks.items():
            text = text.replace(blank, value)
        # A line that starts with a space, or with `done`, goes on from the one before.
        for command in re.split(r"\n(?! |done)", text):
            if re.match(r"[A-Z]+=", command):
                self._variables.append(command)
            elif in_pod := IN_POD.fullmatch(command):
                pod, is_probed = self.pod(in_pod[1]), "doctor --role remediator" in command
                with pod.checking() if is_probed else nullcontext():
                    printed += pod.exec(*shlex.split(in_pod[2]))
            elif not command.startswith("docker "):
                printed += self._shell(command)
        return printed

    def pod(self, component):
        pod = LocalPod(self.release, component, self.directory)
        is_current = pod.container["image"].endswith(__version__)
        pod.env["PYTHONPATH"] = str(ROOT if is_current else self.directory / "released")
        return pod

    def _shell(self, command):
        plane, script = self.site.plane, "\n".join([*self._variables, command])
        env = {"KUBECONFIG": str(plane.kubeconfig), "KUBECACHEDIR": str(plane.directory / "cache")}
        done = self.host.shell(script, env=environment(**env), cwd=self.directory)
        assert done.returncode == 0, done.stderr
        return done.stdout


def test_the_install_page_leads_from_nothing_to_a_live_remediator_and_back(site, tmp_path):
    operator = Operator(site, tmp_path)
    operator.follow("Proxmox tokens")
    printed = operator.follow("The chart")
    assert "missing" not in printed
    assert "the API server reaches it and trusts it" in printed
    assert printed.count("names no image") == 1
    assert operator.pod("exporter").container["image"].endswith(f"own/csi-ghost:{__version__}")
    operator.follow("Without it")
    secret = site.api.get(f"{namespaced('csi-ghost', 'secrets')}/csi-ghost-webhook-token")
    assert (tmp_path / "webhook-token").read_bytes() == base64.b64decode(secret["data"]["token"])

    ghost, quickly = site.leave_ghost("worker-1"), "remediator.settings.confirm_after=1s"
    operator.release.run("helm", "upgrade", "csi-ghost", CHART, "--reuse-values", "--set", quickly)
    with operator.pod("remediator").told_of_a_ghost("worker-1") as dry:
        eventually(lambda: ghost.volume.claim in dry.exec("ghostctl", "history"), "it would detach")
    assert ghost.present
    assert ghost.volume.claim in operator.follow("From dry run to live")
    with operator.pod("remediator").told_of_a_ghost("worker-1"):
        eventually(lambda: not ghost.present and not site.fences(), "the ghost is detached")

    assert "missing" not in operator.follow("Actions")
    refused = real_attachment(site.plane, {"attached": False}, "other.example.com")
    operator.follow("The attach check", NAME=refused.rpartition("/")[2])
    assert site.api.get(refused)["metadata"]["annotations"] == {ALLOW: "true"}
    assert operator.release.objects("validatingwebhookconfigurations") == []
    operator.follow("Stopping at once")
    assert "looking into it" in str(site.api.items(namespaced("csi-ghost", "configmaps")))

    node = site.api.get(f"{CSI_NODES}/worker-1")
    lowered = [node["spec"]["drivers"][0] | {"allocatable": {"count": 3}}]
    limit = {"metadata": {"annotations": {ORIGINAL: "24"}}, "spec": {"drivers": lowered}}
    site.api.patch(f"{CSI_NODES}/worker-1", limit)
    assert re.search(r"worker-1 +24\n", operator.follow("Uninstalling"))
    restored = site.api.get(f"{CSI_NODES}/worker-1")
    assert (restored["spec"], restored["metadata"].get("annotations")) == (node["spec"], None)
    assert operator.release.objects() == []
    assert site.api.items(namespaced("csi-ghost", "configmaps")) == []
    operator.follow("Removing the credentials")
    assert site.api.items(namespaced("csi-ghost", "secrets")) == []

    operator.follow("Flux, Argo CD and plain manifests")
    own = site.api.get(f"{namespaced('csi-ghost', 'secrets')}/own-webhook-token")
    assert re.fullmatch(rb"[0-9a-f]{64}", base64.b64decode(own["data"]["token"]))


def test_the_changelog_leads_from_the_released_chart_and_back(site, tmp_path):
    operator = Operator(site, tmp_path)
    operator.follow("Proxmox tokens")
    (tmp_path / "released").mkdir()
    old_chart = released.extract(tmp_path / "released") / CHART.relative_to(ROOT)
    secrets = (f"{role}.existingSecret=proxmox-{role}" for role in ("exporter", "remediator"))
    quickly = "remediator.settings.confirm_after=1s"
    operator.release.apply(*secrets, quickly, "dryRun=false", chart=old_chart)
    before, secrets = operator.pod("remediator").container, operator.release.secrets()
    site.attach("worker-1")
    site.attach("worker-2")
    paused, detached = site.leave_ghost("worker-2"), []

    def ghostctl(*words):
        return operator.pod("remediator").exec("ghostctl", *words)

    def still_works():
        ghost = site.leave_ghost("worker-1")
        ghostctl("reconcile", "--apply")
        detached.append(ghost.volume.volid)
        status = json.loads(ghostctl("status", "--output=json"))
        assert sorted(one["disk"]["volume"] for one in status["attempts"]) == sorted(detached)
        assert (ghost.present, paused.present) == (False, True)
        assert secrets.items() <= operator.release.secrets().items()

    assert __version__ not in ghostctl("--version")
    ghostctl("pause", "--node=worker-2", "--reason=restoring a backup")
    still_works()

    assert "FAIL" not in operator.follow("Upgrading", "CHANGELOG.md")
    assert __version__ in ghostctl("--version")
    still_works()

    assert "restoring a backup" in operator.follow("Going back", "CHANGELOG.md")
    assert operator.pod("remediator").container == before
    assert "rolled back" in ghostctl("status")
    ghostctl("pause", "--node=worker-2", "--reason=restoring a backup")
    ghostctl("resume")
    detached.clear()
    still_works()
