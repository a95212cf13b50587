"""Measures a live remediator process: whole detaches, and a very large notification."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import cycle, islice

from benchmarks.alerts import notification
from benchmarks.fleet import LATENCY
from benchmarks.services import Remediator
from benchmarks.yardsticks import timed
from simulator import Disk
from tests.e2e.stack.kube_api import Json, namespaced
from tests.e2e.stack.monitoring import labels_of

ALERTS = 1000


@dataclass(frozen=True)
class Detach:
    """From just before the fence to the read-back, Proxmox's own time included."""

    seconds: float
    proxmox_calls: int
    vms_read: int


@dataclass(frozen=True)
class Webhook:
    seconds: Sequence[float]
    ledger_writes: int


class MeasuredRemediator(Remediator):
    def detaches(self) -> list[Detach]:
        """Have it detach the fleet's ghosts."""
        self.wait_until(lambda: self.answers("/-/ready"), "it is ready", timeout=120)
        ghosts, since = self.fleet.ghosts, self._version("leases")
        self.proxmox.clear_log()
        self.notify(map(labels_of, ghosts))
        self.wait_until(lambda: not any(g.present for g in ghosts), "the ghosts go", timeout=240)
        self.wait_until(lambda: self.value("csi_ghost_requests") == 0, "it is idle", timeout=60)
        # The Lease is taken just before the fence goes up, and renewed just before the PUT.
        writes = [lease["spec"] for lease in self._writes("leases", since)]
        held = [datetime.fromisoformat(w["renewTime"]) for w in writes if w.get("holderIdentity")]
        puts = self.proxmox.requests("PUT")
        return [
            self._detach([at.timestamp() for at in held if at.timestamp() < put.time][-2], put.time)
            for put in puts
        ]

    def webhook(self, runs: int) -> Webhook:
        """The alerts name live disks all over the fleet, so there is nothing to detach."""
        nodes = islice(cycle(self.fleet.world.nodes.values()), ALERTS)
        disks = [Disk(node, next(iter(node.mounts)), "scsi1") for node in nodes]
        body = notification(
            labels_of(disk) | {"volume": f"{disk.volid}-{n}"} for n, disk in enumerate(disks)
        )
        since = self._version("configmaps")
        # Or the remediator would retire these requests, which is a write of its own.
        with self.proxmox.hang(path="/pending$"):
            seconds = [timed(lambda: self._post(body)) for _ in range(runs)]
            return Webhook(seconds, len(self._writes("configmaps", since)))

    def _detach(self, began: float, sent: float) -> Detach:
        calls = self.proxmox.requests()
        read_back = next(call for call in calls if call.time > sent)
        during = [call for call in calls if began <= call.time <= read_back.time]
        vms = {
            call.path.split("/qemu/")[1].split("/")[0] for call in during if "/qemu/" in call.path
        }
        return Detach(read_back.time + LATENCY - began, len(during), len(vms))

    def _post(self, body: bytes) -> None:
        if not self.accepts(body):
            raise RuntimeError(f"the webhook refused the alerts\n{self.log_tail()}")

    def _version(self, resource: str) -> str:
        return str(
            self.fleet.api.get(namespaced(self.namespace, resource))["metadata"]["resourceVersion"]
        )

    def _writes(self, resource: str, since: str) -> list[Json]:
        """Each state that was written after that version, replayed by a watch."""
        query = f"watch=1&timeoutSeconds=1&resourceVersion={since}"
        path = f"{namespaced(self.namespace, resource)}?{query}"
        events = b"".join(self.fleet.stream(path)).splitlines()
        return [json.loads(event)["object"] for event in events]
