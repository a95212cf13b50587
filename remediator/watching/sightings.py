"""For how long this process has seen each subject at every look, and what it saw meanwhile.

After a restart, every wait starts again. Only the time of a guest's write is stored, by the detach.
"""

from collections.abc import Container, Mapping, Set

from msgspec import Struct

from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.hazards.use import QUIET_FOR
from csi_ghost.ledger.entries import Disk
from csi_ghost.proxmox.vms import VmId, VmStatus
from csi_ghost.volumes import SLOTS
from remediator.case import Sighting

# If a look, or the pause before it, takes longer, a pod could have come, worked and gone unseen.
MAX_GAP = 30
_NEVER = float("inf")


class _Wait(Struct):
    first_seen: float
    last_seen: float
    unready_at: float = -_NEVER


class _Counter(Struct):
    """It outlives the wait, so that a write during a gap in looking is noticed too."""

    writes: int
    last_seen: float
    wrote_at: float = -_NEVER


class Sightings:
    def __init__(self) -> None:
        self._waits: dict[Disk, _Wait] = {}
        self._counters: dict[Disk, _Counter] = {}

    def observe(
        self, vms: Set[VmId], seen: Mapping[Disk, NodeVm], started: float, ended: float
    ) -> dict[Disk, Sighting]:
        """Record a look at `vms`. A subject of theirs that is not in `seen` starts over."""
        self._waits = {
            disk: wait
            for disk, wait in self._waits.items()
            if max(started - wait.last_seen, ended - started) <= MAX_GAP
            and (disk in seen or disk.vm not in vms)
        }
        self._counters = {
            disk: counter
            for disk, counter in self._counters.items()
            if ended - counter.last_seen <= QUIET_FOR
        }
        sightings = {}
        for disk, vm in seen.items():
            wrote_at = self._count(disk, _writes(vm, disk), ended)
            wait = self._waits.setdefault(disk, _Wait(ended, ended))
            if not vm.node.is_ready:
                wait.unready_at = ended
            wait.last_seen = ended
            sightings[disk] = Sighting(
                started - wait.first_seen, started - wrote_at, started - wait.unready_at
            )
        return sightings

    def restart(self, disk: Disk) -> None:
        self._waits.pop(disk, None)

    def keep_only(self, vms: Set[VmId], subjects: Container[Disk]) -> None:
        """Forget the write counters of these VMs' disks that are attached again, or gone."""
        self._counters = {
            disk: counter
            for disk, counter in self._counters.items()
            if disk in subjects or disk.vm not in vms
        }

    def _count(self, disk: Disk, writes: int | None, now: float) -> float:
        """When the guest last wrote."""
        if writes is None:
            return self._counters[disk].wrote_at if disk in self._counters else -_NEVER
        counter = self._counters.setdefault(disk, _Counter(writes, now))
        if writes and writes != counter.writes:
            counter.wrote_at = now
        elif writes != counter.writes:
            self.restart(disk)  # A new QEMU counts from zero, as after a migration.
        counter.writes, counter.last_seen = writes, now
        return counter.wrote_at


def _writes(vm: NodeVm, disk: Disk) -> int | None:
    """None if QEMU does not list the slot."""
    writes = vm.status.writes if isinstance(vm.status, VmStatus) else None
    return writes.get(SLOTS[disk.slot]) if writes and disk.slot else None
