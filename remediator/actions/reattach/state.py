"""Where one volume stands in its node's VM."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Self

from msgspec import Struct

from csi_ghost.diagnosis.findings import Damage
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.kube.objects import Attachment
from csi_ghost.proxmox.vms import Entry, VmStatus
from csi_ghost.volumes import DRIVER_SLOTS, Slot

NAME = "reattach"
# The aims: with its entry removed first, or as it is.
ATTACHED_AGAIN, GIVEN_BACK = "attached again", "handed back to the driver"


class Stage(StrEnum):
    CLEAR = auto()
    SETTLE = auto()
    REMOVE = auto()
    HAND_BACK = auto()
    ATTACH = auto()


class State(Struct, frozen=True):
    """`entries` are all that name the volume, but for one that lies under a placeholder."""

    vm: NodeVm
    attachment: Attachment | None
    entries: Sequence[Entry]

    @classmethod
    def of(cls, vm: NodeVm, volume: str) -> Self:
        attachment = next((va for va in vm.attachments if str(va.volume) == volume), None)
        entries = [
            entry
            for entry in vm.config.entries.values()
            if not entry.is_quarantined and any(str(d.volume) == volume for d in entry.drives)
        ]
        return cls(vm, attachment, entries)

    @property
    def in_qemu(self) -> frozenset[Slot]:
        status = self.vm.status
        return frozenset(status.writes or () if isinstance(status, VmStatus) else ())

    @property
    def is_poisoned(self) -> bool:
        return any(self.vm.damage.get(entry.slot) is Damage.LEAK for entry in self.entries)

    @property
    def plugged_in(self) -> set[Slot]:
        """Where the config has this very volume, with nothing pending, and QEMU has a disk."""
        return {entry.slot for entry in self.entries if entry.is_plain} & self.in_qemu

    @property
    def is_cured(self) -> bool:
        va = self.attachment
        return va is not None and va.is_settled and va.slot in self.plugged_in

    def is_pending_over(self, entry: Entry) -> bool:
        """Whether the volume is what waits to replace that entry's disk."""
        va, waiting = self.attachment, entry.replacement
        return va is not None and waiting is not None and waiting.volume == va.volume

    def next_slots(self, *, is_removing: bool) -> list[Slot]:
        """Where the driver may put it: its lowest free slots, one for each attach that is due."""
        if self.entries and not is_removing:
            return []  # It adopts the entry.
        taken = {slot for slot, entry in self.vm.config.entries.items() if not entry.pending_delete}
        if not self.is_poisoned:
            taken -= {entry.slot for entry in self.entries}
        due = sum(not va.attached and va.deleted_at is None for va in self.vm.attachments)
        return sorted(DRIVER_SLOTS - taken)[: due + 1]
