"""How long this process has watched each ghost, and what it saw meanwhile.

None of it is stored: after a restart, every wait starts again.
"""

from collections.abc import Mapping, Set

from msgspec import Struct

from csi_ghost._records.ledger import Disk
from csi_ghost.proxmox.vms import VmId

# If a look, or the pause before it, takes longer, a pod could have come, worked and gone unseen.
MAX_GAP = 30
_NEVER = float("inf")


class Glimpse(Struct, frozen=True):
    """One look at a ghost. `writes` is None if QEMU does not list its slot."""

    writes: int | None
    node_is_ready: bool


class Sighting(Struct, frozen=True):
    """In seconds, up to the start of the latest look."""

    watched_for: float = -1
    since_write: float = _NEVER
    since_unready: float = _NEVER


class _Record(Struct):
    first_seen: float
    last_seen: float
    writes: int | None
    wrote_at: float = -_NEVER
    unready_at: float = -_NEVER


class Sightings:
    def __init__(self) -> None:
        self._records: dict[Disk, _Record] = {}

    def observe(
        self, vms: Set[VmId], glimpses: Mapping[Disk, Glimpse], started: float, ended: float
    ) -> dict[Disk, Sighting]:
        """Record a look at `vms`. A ghost of theirs that is not in `glimpses` starts over."""
        self._records = {
            disk: record
            for disk, record in self._records.items()
            if max(started - record.last_seen, ended - started) <= MAX_GAP
            and (disk in glimpses or disk.vm not in vms)
        }
        sightings = {}
        for disk, glimpse in glimpses.items():
            record = self._records.setdefault(disk, _Record(ended, ended, glimpse.writes))
            if glimpse.writes not in (None, record.writes):
                record.writes, record.wrote_at = glimpse.writes, ended
            if not glimpse.node_is_ready:
                record.unready_at = ended
            record.last_seen = ended
            sightings[disk] = Sighting(
                started - record.first_seen, started - record.wrote_at, started - record.unready_at
            )
        return sightings

    def restart(self, disk: Disk) -> None:
        self._records.pop(disk, None)
