"""Spreads a signal's reads evenly over its period, so that no refresh carries all of it."""

from collections import deque
from collections.abc import Set

from csi_ghost.proxmox.vms import VmId


class Rota:
    def __init__(self, period: float) -> None:
        self._period = period
        self._queue: deque[VmId] = deque()
        self._owed = 0.0
        self._asked_at: float | None = None

    def due(self, members: Set[VmId], now: float) -> set[VmId]:
        """The VMs that are due. New VMs join the end of the queue. `now` may be in the future."""
        staying = [vm for vm in self._queue if vm in members]
        self._queue = deque(staying + sorted(members - set(staying)))
        since = now if self._asked_at is None else self._asked_at
        self._asked_at = max(now, since)
        elapsed = self._asked_at - since
        self._owed = min(self._owed + len(members) * elapsed / self._period, len(members))
        turns = int(self._owed + 1e-9)
        self._owed -= turns
        due = set(list(self._queue)[:turns])
        self._queue.rotate(-turns)
        return due
