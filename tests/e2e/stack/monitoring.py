"""Real Prometheus, Alertmanager and Pushgateway, with timers of a second."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from simulator import Disk
from tests.e2e.stack.server import Server

TIMERS = {"for", "keep_firing_for", "interval", "group_wait", "group_interval"}


def hurried(document: Any) -> Any:
    """Rules or an Alertmanager config with each of TIMERS at one second, and no other change.

    `repeat_interval` stays, so that nothing can come to depend on a second notification.
    """
    if isinstance(document, dict):
        return {key: "1s" if key in TIMERS else hurried(value) for key, value in document.items()}
    if isinstance(document, list):
        return [hurried(value) for value in document]
    return document


def labels_of(disk: Disk) -> dict[str, str]:
    return {
        "pve_cluster": disk.vm.region,
        "vmid": str(disk.vm.vmid),
        "k8s_node": disk.node.name,
        "slot": disk.slot,
        "volume": disk.volid,
        "pv": disk.volume.pv,
        "claim_namespace": disk.volume.namespace,
        "claim": disk.volume.claim,
    }


def write_yaml(path: Path, document: Any) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(document, sort_keys=False))
    return path


class Alertmanager(Server):
    def __init__(self, directory: Path, config: Mapping[str, Any]) -> None:
        command = [
            "prometheus-alertmanager",
            f"--config.file={write_yaml(directory / 'alertmanager.yml', config)}",
            "--storage.path=alertmanager-data",
            "--cluster.listen-address=",
        ]
        super().__init__(command, directory / "alertmanager.log")

    def alerts(self, name: str) -> list[dict[str, Any]]:
        return self.get("/api/v2/alerts", filter=f'alertname="{name}"').json()


class Prometheus(Server):
    """`targets` maps each job to the HOST:PORT addresses that it scrapes."""

    def __init__(
        self,
        directory: Path,
        targets: Mapping[str, Sequence[str]],
        rules: Mapping[str, Any] | None = None,
        alertmanager: Alertmanager | None = None,
    ) -> None:
        config: dict[str, Any] = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": [
                {"job_name": job, "static_configs": [{"targets": list(addresses)}]}
                for job, addresses in targets.items()
            ],
        }
        if rules:
            config["rule_files"] = [str(write_yaml(directory / "rules.yml", rules))]
        if alertmanager:
            receivers = [{"static_configs": [{"targets": [alertmanager.address]}]}]
            config["alerting"] = {"alertmanagers": receivers}
        command = [
            "prometheus",
            f"--config.file={write_yaml(directory / 'prometheus.yml', config)}",
            "--storage.tsdb.path=prometheus-data",
            "--rules.alert.resend-delay=1s",
        ]
        super().__init__(command, directory / "prometheus.log")

    def query(self, expression: str) -> list[dict[str, Any]]:
        return self.get("/api/v1/query", query=expression).json()["data"]["result"]

    def firing(self, name: str) -> list[dict[str, str]]:
        """The labels of each firing alert of that name."""
        series = self.query(f'ALERTS{{alertname="{name}",alertstate="firing"}}')
        return [one["metric"] for one in series]


class Pushgateway(Server):
    def __init__(self, directory: Path) -> None:
        # Debian's build would otherwise keep pushes in /var/lib, from one test to the next.
        command = ["prometheus-pushgateway", "--persistence.file="]
        super().__init__(command, directory / "pushgateway.log")
