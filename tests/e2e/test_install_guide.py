"""The commands of docs/install.md and docs/upgrade.md, run as they are printed."""

import base64
import re
import shlex
from collections import defaultdict
from textwrap import dedent

import yaml

from csi_ghost import __version__
from simulator import DETACH_TOKEN, READ_TOKEN
from tests import released
from tests.e2e.stack.kube_api import CSI_NODES, namespaced
from tests.e2e.stack.process import ROOT, run
from tests.e2e.stack.waiting import eventually
from tests.e2e.test_chart import CHART
from tests.e2e.test_chart_accounts import ORIGINAL
from tests.e2e.test_chart_install import Release
from tests.e2e.test_chart_services import SEPARATE_TOKENS, LocalPod

IN_POD = re.compile(r"kubectl -n csi-ghost exec deploy/csi-ghost-(\w+) -- (.+)")


def block(page, heading, language="sh"):
    """The text of every such code block between a heading and the next."""
    text = (ROOT / "docs" / page).read_text()
    section = re.split(r"\n##+ ", text.split(f"# {heading}\n")[1])[0]
    return "".join(map(dedent, re.findall(rf"```{language}\n(.+?) *```", section, re.DOTALL)))


class Operator:
    """A person with a shell, in a folder that has the checkout's `deploy`."""

    def __init__(self, site, directory):
        self.site, self.directory = site, directory
        self.release = Release(site.plane, "csi-ghost", create=False)
        self._variables, self._roles, self._acl = [], {}, defaultdict(set)
        (directory / "deploy").symlink_to(ROOT / "deploy")
        (directory / "pve-root-ca.pem").write_text(site.simulator.ca_pem)
        for role, token in (("exporter", READ_TOKEN), ("remediator", DETACH_TOKEN)):
            config = yaml.safe_load(block("install.md", "The chart", "yaml"))
            config["clusters"][0] |= {
                "url": site.simulator.proxmox.url,
                "token_id": token,
                "token_secret": site.simulator.secret(token),
            }
            (directory / f"{role}.yaml").write_text(yaml.safe_dump(config))

    def follow(self, heading, page="install.md"):
        """Run a section's commands, and return what they print. There is no Docker engine."""
        printed = ""
        # A line that starts with a space, or with `done`, goes on from the one before.
        for command in re.split(r"\n(?! |done)", block(page, heading).strip()):
            if re.match(r"[A-Z]+=", command):
                self._variables.append(command)
            elif in_pod := IN_POD.fullmatch(command):
                printed += self.pod(in_pod[1]).exec(*shlex.split(in_pod[2]))
            elif command.startswith("pveum "):
                self._pveum(shlex.split(command)[1:])
            elif not command.startswith("docker "):
                printed += self._shell(command)
        return printed

    def pod(self, component):
        return LocalPod(self.release, component, self.directory)

    def _shell(self, command):
        plane, script = self.site.plane, "\n".join([*self._variables, command])
        env = {"KUBECONFIG": str(plane.kubeconfig), "KUBECACHEDIR": str(plane.directory / "cache")}
        return run(["bash", "-euo", "pipefail", "-c", script], env=env, cwd=self.directory).stdout

    def _pveum(self, words):
        """Give the simulator's tokens exactly the rights that both they and their user now have."""
        match words:
            case ["role", "add", role, "--privs", privileges]:
                assert role not in self._roles
                self._roles[role] = set(privileges.split(","))
            case ["role", "delete", role]:
                del self._roles[role]
            case ["acl", "modify", path, "--users" | "--tokens", holders, "--roles", roles]:
                for holder in holders.split(","):
                    self._acl[holder, path].update(*(self._roles[r] for r in roles.split(",")))
            case _:
                assert words[0] == "user"
        for token in (READ_TOKEN, DETACH_TOKEN):
            user = token.partition("!")[0]
            self.site.world.region().accounts[token].grants = {
                path: self._acl[token, path] & self._acl[user, path]
                for path in ("/vms", "/storage")
            }


def test_the_install_page_leads_from_nothing_to_a_live_remediator_and_back(site, tmp_path):
    operator = Operator(site, tmp_path)
    operator.follow("Proxmox tokens")
    operator.follow("Optional rights")
    printed = operator.follow("The chart")
    assert "missing" not in printed
    assert printed.count("names no image") == 1
    assert operator.pod("exporter").container["image"].endswith(f"own/csi-ghost:{__version__}")
    operator.follow("Without it")
    [secret] = operator.release.objects("secrets")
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


def test_the_upgrade_page_leads_from_the_released_chart_and_back(site, tmp_path):
    operator = Operator(site, tmp_path)
    site.ensure_namespace("csi-ghost")
    for role in ("exporter", "remediator"):
        files = [
            f"--from-file=config.yaml={tmp_path / role}.yaml",
            f"--from-file=ca.pem={tmp_path}/pve-root-ca.pem",
        ]
        operator.release.run("kubectl", "create", "secret", "generic", role, *files)
    (tmp_path / "released").mkdir()
    old_chart = released.extract(tmp_path / "released") / CHART.relative_to(ROOT)
    operator.release.apply(*SEPARATE_TOKENS, chart=old_chart)
    before = operator.pod("remediator").container

    assert "Datastore.Audit" in operator.follow("From 0.1.0", "upgrade.md")
    assert operator.pod("remediator").container["image"].endswith(__version__)

    operator.follow("Going back", "upgrade.md")
    assert operator.pod("remediator").container == before
