"""What a refresh is compared with: the floor, and prometheus-pve-exporter."""

import time
from collections.abc import Callable

import urllib3

from benchmarks.fleet import LATENCY, WORKERS, Fleet
from simulator import AUDITOR
from tests.e2e.stack.monitoring import write_yaml
from tests.e2e.stack.process import STACK
from tests.e2e.stack.server import Server


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def proxmox_floor(vms: int) -> float:
    return (vms / WORKERS + 1) * LATENCY


class PveExporter(Server):
    """With its config collector alone, which reads each VM once and Kubernetes not at all."""

    ready_path = "/"

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        account = fleet.world.region().add_account("prometheus@pve!exporter", AUDITOR)
        user, _, token_name = account.id.partition("!")
        ca_file = fleet.directory / "proxmox-ca.pem"
        ca_file.write_text(fleet.simulator.ca_pem)
        module = {"user": user, "token_name": token_name, "token_value": account.secret}
        config = write_yaml(fleet.directory / "pve.yml", {"default": module})
        command = [
            str(STACK / "pve-exporter/bin/pve_exporter"),
            f"--config.file={config}",
            "--no-collector.replication",
            "--no-collector.subscription",
        ]
        trust = {"REQUESTS_CA_BUNDLE": str(ca_file)}
        super().__init__(command, fleet.directory / "pve-exporter.log", trust)

    def collect(self) -> None:
        query = {"target": self._fleet.proxmox.address, "cluster": "0", "node": "1"}
        page = urllib3.request("GET", f"{self.url}/pve", fields=query, timeout=120).data
        if (read := page.count(b"pve_onboot_status{")) != len(self._fleet):
            raise RuntimeError(f"prometheus-pve-exporter read {read} VMs\n{self.log_tail()}")
