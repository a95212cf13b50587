"""Which slots have an eject outstanding. Once a new disk is in, no read can show that.

So it is known from before the plug: the driver's error, our own attempt, or the monitor. The
latest word on a slot counts, and only for a while, since a guest may have answered unseen.
"""

import threading
from collections.abc import Iterable, Iterator

from csi_ghost.diagnosis.findings import Damage
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.hazards.mounting import ejecting_slots
from csi_ghost.ledger.entries import Outcome
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.proxmox.vms import QemuView
from csi_ghost.volumes import DRIVER_SLOTS, SLOTS, Slot

BELIEVED_FOR = 10 * 60


class Ejects:
    """For many threads."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        # By node and slot: when we last learned anything, and whether an eject was outstanding.
        self._words: dict[tuple[str, Slot], tuple[float, bool]] = {}

    def hear_error(self, node: str, error: str, now: float) -> None:
        self._note(node, ejecting_slots(error), now, True)

    def see(self, vm: NodeVm, ledger: Ledger, read_at: float) -> None:
        """A controller alone is no sign of an eject, but it keeps an earlier one believed."""
        if isinstance(view := vm.monitor, QemuView):
            node, left = vm.node.name, vm.leftover_controllers(view)
            known = self.outstanding(ledger, read_at)
            slots = (
                s for s in view.leftover if (node, s) in known or vm.damage.get(s) is Damage.EJECT
            )
            self._note(node, slots, read_at, True)
            self._note(node, DRIVER_SLOTS - left - view.attached.keys(), read_at, False)

    def outstanding(self, ledger: Ledger, now: float) -> set[tuple[str, Slot]]:
        with self._mutex:
            self._words = {k: w for k, w in self._words.items() if now - w[0] < BELIEVED_FOR}
            words = dict(self._words)
        for key, word in _of_our_attempts(ledger, now):
            if key not in words or words[key][0] <= word[0]:
                words[key] = word
        return {key for key, (_, is_outstanding) in words.items() if is_outstanding}

    def _note(self, node: str, slots: Iterable[Slot], at: float, is_outstanding: bool) -> None:
        with self._mutex:
            for slot in slots:
                if self._words.get((node, slot), (at,))[0] <= at:
                    self._words[node, slot] = at, is_outstanding


def _of_our_attempts(
    ledger: Ledger, now: float
) -> Iterator[tuple[tuple[str, Slot], tuple[float, bool]]]:
    """An unplug that succeeds has taken the slot's controller out."""
    for attempt in ledger.attempts:
        node, at = attempt.disk.k8s_node, attempt.step_at
        if now - at < BELIEVED_FOR:
            yield from (((node, slot), (at, True)) for slot in ejecting_slots(attempt.detail))
            if (
                attempt.lands_by
                and attempt.drive
                and attempt.outcome in (Outcome.DETACHED, Outcome.DONE)
            ):
                yield (node, SLOTS[attempt.disk.slot]), (at, False)
