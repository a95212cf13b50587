"""Which of the VMs with work get a look, when Proxmox is too slow for all of them.

A look that takes too long starts every wait again, so that nothing would ever be confirmed. Fewer
VMs are then looked at, each for as long as something there is only waiting.
"""

import sys
from collections.abc import Set

from csi_ghost.proxmox.vms import VmId
from remediator.watching.sightings import MAX_GAP

_AIM = MAX_GAP / 2
_LONGEST = MAX_GAP * 2 / 3


class Focus:
    def __init__(self) -> None:
        self._size = sys.maxsize
        self._queue: list[VmId] = []

    def choose(self, targets: Set[VmId]) -> set[VmId]:
        staying = [vm for vm in self._queue if vm in targets]
        self._queue = staying + sorted(targets - set(staying))
        return set(self._queue[: self._size])

    def review(self, vms: Set[VmId], seconds: float, waiting: Set[VmId]) -> None:
        """A look at `vms` took so long. Those that are not `waiting` make room."""
        if seconds > _LONGEST:
            self._size = max(int(len(vms) * _AIM / seconds), 1)
        elif seconds < _AIM / 2 and len(vms) == self._size:
            self._size *= 2
        self._queue.sort(key=lambda vm: vm in vms and vm not in waiting)
