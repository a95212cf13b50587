"""The Compose file and the Dockerfile, as far as they can be tried with no Docker engine."""

import json
import re
import shutil
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.stack.monitoring import hurried
from tests.e2e.stack.process import ROOT, Process, free_port, run
from tests.e2e.stack.waiting import eventually

REAL_CLUSTERS = ("--file=docker-compose.yml", "--file=deploy/compose/real-clusters.yml")
EXPORTER, REMEDIATOR = "csi-ghost-exporter", "csi-ghost-remediator"
# These images have an entry point, which the Compose file's command follows.
ENTRY_POINTS = {
    "prometheus": ["prometheus", "--rules.alert.resend-delay=1s"],
    "alertmanager": ["prometheus-alertmanager"],
}
OTHER_TIMERS = re.compile(r"\b((?:scrape|evaluation|refresh)_interval|confirm_after): \w+")


def compose(*files, expect=0, **env):
    command = ["docker-compose", *files, "config", "--format=json"]
    result = run(command, env=env, cwd=ROOT, expect=expect)
    return result.stderr if expect else json.loads(result.stdout)


class LocalCompose:
    """Runs services as local processes. Only their paths, addresses and timers are rewritten."""

    def __init__(self, project, directory):
        self._project = project
        self._directory = directory
        self._ports = {}
        for name, service in project["services"].items():
            for port in re.findall(
                r"(?:address=:|-port=)(\d+)", " ".join(service["command"] or [])
            ):
                self._ports[name, port] = free_port()

    def process(self, name):
        service, mounts = self._project["services"][name], self._mounts(name)
        for target, source in self._sources(name).items():
            if source.is_file() and source.is_relative_to(ROOT):
                self._copy(source, mounts[target], name)
        command = [self._localise(word, name) for word in service["command"]]
        log_file = self._directory / f"{name}.log"
        return Process([*ENTRY_POINTS.get(name, []), *command], log_file, self._environment(name))

    def exec(self, name, *command, expect=0):
        words = [self._localise(word, name) for word in command]
        return run(words, env=self._environment(name), expect=expect)

    def is_healthy(self, name):
        _, *command = self._project["services"][name]["healthcheck"]["test"]
        return self.exec(name, *command, expect=None).returncode == 0

    def get(self, name, path):
        """The reply at the service's published port, or "" while nothing listens there."""
        (port,) = self._project["services"][name]["ports"]
        url = f"http://127.0.0.1:{self._ports[name, str(port['target'])]}{path}"
        try:
            return urllib3.request("GET", url, retries=False, timeout=10).data.decode()
        except urllib3.exceptions.NewConnectionError:
            return ""

    def total(self, name, metric, **labels):
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get(name, "/metrics"))
            for sample in family.samples
            if sample.name == metric and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def _environment(self, name):
        variables = self._project["services"][name].get("environment", {})
        return {key: self._localise(value, name) for key, value in variables.items()}

    def _sources(self, name):
        service = self._project["services"][name]
        # A bind's source is absolute, and so stays as it is. A volume's is a name.
        volumes = {one["target"]: self._directory / one["source"] for one in service["volumes"]}
        return volumes | {
            one["target"]: Path(self._project["secrets"][one["source"]]["file"])
            for one in service.get("secrets", [])
        }

    def _mounts(self, name):
        """Where each mount is on this machine. The checkout's files get a rewritten copy."""
        root = self._directory / f"{name}-root"
        return {
            target: root / target[1:] if source.is_relative_to(ROOT) else source
            for target, source in self._sources(name).items()
        }

    def _copy(self, source, copy, name):
        text = self._localise(source.read_text(), name)
        if source.suffix in (".yml", ".yaml"):
            text = OTHER_TIMERS.sub(r"\1: 1s", yaml.safe_dump(hurried(yaml.safe_load(text))))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(text)

    def _localise(self, text, name):
        for target, path in self._mounts(name).items():
            text = re.sub(rf"(?<![\w/.-]){re.escape(target)}(?![\w.-])", str(path), text)
        for (host, port), local in self._ports.items():
            text = text.replace(f"{host}:{port}", f"127.0.0.1:{local}")
            if host == name:
                text = text.replace(f"address=:{port}", f"address=127.0.0.1:{local}")
                text = text.replace(f"-port={port}", f"-port={local}")
        return re.sub(rf"(--listen=0\.0\.0\.0|--advertise={name})$", on_loopback, text)


def on_loopback(flag):
    return f"{flag[0].partition('=')[0]}=127.0.0.1"


@pytest.mark.parametrize("files", [(), REAL_CLUSTERS], ids=["simulated", "real"])
def test_ports_are_on_loopback_and_images_are_pinned(files):
    services = compose(*files, CSI_GHOST_SITE="/site")["services"].values()
    assert {port["host_ip"] for one in services for port in one.get("ports", [])} == {"127.0.0.1"}
    ours = [one for one in services if one["command"] and one["command"][0] == EXPORTER]
    assert [one["environment"]["CSI_GHOST_PAGE_ACCESS"] for one in ours] == ["anyone"]
    images = [one["image"] for one in services if "build" not in one]
    assert [bool(re.search(r":v?\d+\.\d+\.\d+$", image)) for image in images] == [True] * 3


def test_grafana_is_provisioned_with_this_prometheus_and_our_dashboards():
    services = compose()["services"]
    mounts = {one["target"]: Path(one["source"]) for one in services["grafana"]["volumes"]}

    def provisioned(kind):
        return yaml.safe_load(
            (mounts[f"/etc/grafana/provisioning/{kind}"] / "csi-ghost.yml").read_text()
        )

    (source,) = provisioned("datasources")["datasources"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    (provider,) = provisioned("dashboards")["providers"]
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert (
        mounts[provider["options"]["path"]] / home.relative_to(provider["options"]["path"])
    ).exists()


def test_real_clusters_keep_nothing_of_the_simulator_or_its_token():
    project = compose(*REAL_CLUSTERS, CSI_GHOST_SITE="/site")
    assert "simulat" not in json.dumps([project["services"], project["secrets"]]).replace(
        str(ROOT), ""
    )
    assert project["secrets"]["webhook-token"]["file"] == "/site/webhook-token"
    assert "CSI_GHOST_SITE" in compose(*REAL_CLUSTERS, expect=1)


def test_compose_stack_detaches_the_simulators_ghosts(tmp_path):
    stack = LocalCompose(compose(), tmp_path)
    with ExitStack() as running:
        simulator = running.enter_context(stack.process("simulator"))
        eventually(lambda: stack.is_healthy("simulator"), "the simulator is healthy")
        running.enter_context(stack.process(EXPORTER))
        eventually(lambda: stack.total(EXPORTER, "csi_ghost_disk") == 5, "five ghosts show")
        disks = stack.total(EXPORTER, "csi_ghost_vm_scsi_disks")
        for name in (REMEDIATOR, "alertmanager", "prometheus"):
            running.enter_context(stack.process(name))

        eventually(
            lambda: stack.total(EXPORTER, "csi_ghost_vm_ghost_disks") == 0, "the ghosts go", 90
        )

        assert stack.total(EXPORTER, "csi_ghost_vm_scsi_disks") == disks - 5
        assert "ghostctl undo" in stack.exec(REMEDIATOR, "ghostctl", "status").stdout
        targets = json.loads(stack.get("prometheus", "/api/v1/targets"))["data"]["activeTargets"]
        assert [target["health"] for target in targets] == ["up", "up"]
    assert "harm" not in simulator.log()


@pytest.mark.parametrize(
    ("env", "dry_run"), [({"DRY_RUN": "false"}, 1), ({"CSI_GHOST_DRY_RUN": "false"}, 0)]
)
def test_real_clusters_are_a_dry_run_until_told_by_name(site, tmp_path, env, dry_run):
    folder = tmp_path / "settings"
    for role in ("exporter", "remediator"):
        (folder / role).mkdir(parents=True)
        shutil.copy(site.proxmox_config(f"ghost@pve!{role}"), folder / role / "config.yaml")
        shutil.copy(site.plane.kubeconfig, folder / role / "kubeconfig")
    shutil.copy(site.webhook_token_file, folder / "webhook-token")
    site.ensure_namespace("csi-ghost")
    site.leave_ghost("worker-1")
    stack = LocalCompose(compose(*REAL_CLUSTERS, CSI_GHOST_SITE=str(folder), **env), tmp_path)

    with stack.process(EXPORTER), stack.process(REMEDIATOR):
        eventually(lambda: stack.total(EXPORTER, "csi_ghost_disk") == 1, "the ghost shows")
        eventually(lambda: stack.total(REMEDIATOR, "csi_ghost_budget_remaining"), "it has started")
        assert stack.total(REMEDIATOR, "csi_ghost_dry_run") == dry_run


def test_docker_context_is_enough_to_build_the_wheel(tmp_path):
    context = tmp_path / "context"
    context.mkdir()
    for name in re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, context / name, symlinks=True)
        else:
            shutil.copy(ROOT / name, context)

    run([sys.executable, "-m", "pip", "wheel", "--no-deps", context], cwd=tmp_path, timeout=300)

    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        rules = [archive.read(name) for name in archive.namelist() if name.endswith("rules.yml")]
    assert rules == [(ROOT / "ghostctl/demo/rules.yml").read_bytes()]
