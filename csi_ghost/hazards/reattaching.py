"""May the driver be told to attach this volume again?"""

from collections.abc import Iterator, Sequence
from typing import Self

from msgspec import Struct

from csi_ghost.diagnosis.findings import Damage
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.hazards.hazard import Hazard, Sign
from csi_ghost.hazards.holders import attach_hazards
from csi_ghost.hazards.reasons import Reason
from csi_ghost.hazards.room import driver_picks
from csi_ghost.kube.objects import Attachment
from csi_ghost.proxmox.vms import Entry, VmStatus
from csi_ghost.volumes import Slot, VolumeId


class VolumeInVm(Struct, frozen=True):
    """`entries` are all that name the volume, but for one that lies under a placeholder."""

    vm: NodeVm
    attachment: Attachment | None
    entries: Sequence[Entry]

    @classmethod
    def of(cls, vm: NodeVm, volume: VolumeId) -> Self:
        attachment = next((va for va in vm.attachments if va.volume == volume), None)
        entries = [
            entry
            for entry in vm.config.entries.values()
            if not entry.is_quarantined and any(d.volume == volume for d in entry.drives)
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
        freed = set() if self.is_poisoned else {entry.slot for entry in self.entries}
        due = sum(not va.attached and va.deleted_at is None for va in self.vm.attachments)
        return driver_picks(self.vm, freed=freed)[: due + 1]


def reattach_hazards(
    vm: NodeVm, volume: VolumeId, report: Report, *, is_removing: bool
) -> list[Hazard]:
    """`is_removing` if its entry is first deleted, or covered where the slot is poisoned.

    Ask `plug_hazards` too, and read the report with `whole_region`.
    """
    state = VolumeInVm.of(vm, volume)
    slots = state.next_slots(is_removing=is_removing)
    return [
        *_in_qemu(state, is_removing),
        *_out_of_step(state, is_removing),
        *_claims(state, slots),
        *attach_hazards(vm.vm, volume, report),
        *_of_the_next_slots(state, slots, is_removing),
    ]


def _in_qemu(state: VolumeInVm, is_removing: bool) -> Iterator[Hazard]:
    entries, ours = state.vm.config.entries, {entry.slot for entry in state.entries}
    if state.attachment and state.attachment.slot is not None:
        ours.add(state.attachment.slot)
    # After a cold start the disk is simply there, and the driver adopts it with no write.
    for slot in sorted(state.in_qemu - (set() if is_removing else state.plugged_in)):
        # The driver takes any device in the slot that it picks for the one that it was to plug.
        if slot in ours or slot not in entries or entries[slot].pending_add:
            detail = f"QEMU holds a disk in {slot}, which may be mounted"
            yield Hazard(Reason.SLOT_IN_USE, Sign.IN_QEMU, detail, slot=slot)


def _out_of_step(state: VolumeInVm, is_removing: bool) -> Iterator[Hazard]:
    """Over a pending change, the driver would plug the disk into a second slot."""
    reason = Reason.CONFIG_OUT_OF_STEP
    if len(state.entries) > 1:
        yield Hazard(reason, Sign.OTHER_SLOT, "the volume is in more than one slot")
    for entry in state.entries:
        # A failed attach to a poisoned slot stays pending over the entry that poisoned it. A
        # placeholder covers both, and QEMU has neither.
        is_over_a_dead_one = state.is_pending_over(entry) and (state.is_poisoned or not is_removing)
        if entry.pending_delete or (entry.replacement and not is_over_a_dead_one):
            detail = f"a removal or a replacement is pending in {entry.slot}"
            yield Hazard(reason, Sign.CHANGE_PENDING, detail, slot=entry.slot)
    slot = state.attachment.slot if state.attachment else None
    named = None if slot is None else state.vm.config.entries.get(slot)
    if named and named not in state.entries and not named.is_quarantined:
        detail = f"its attachment names {named.slot}, which holds another disk"
        yield Hazard(reason, Sign.SLOT_TAKEN, detail, slot=named.slot)


def _claims(state: VolumeInVm, next_slots: Sequence[Slot]) -> Iterator[Hazard]:
    """Another waiting pod would mount this disk, since it finds its own by the slot alone."""
    slots = {*next_slots, *(entry.slot for entry in state.entries)}
    for va in state.vm.attachments:
        if va is not state.attachment and va.slot in slots:
            detail = f"VolumeAttachment {va.name} names {va.slot}, where the disk would go"
            yield Hazard(Reason.SLOT_CLAIMED, Sign.SLOT_NAMED, detail, slot=va.slot, attachment=va)


def _of_the_next_slots(
    state: VolumeInVm, slots: Sequence[Slot], is_removing: bool
) -> Iterator[Hazard]:
    vm = state.vm
    for slot in slots:
        entry = vm.config.entries.get(slot)
        if slot in vm.damage or (entry and entry.pending_delete):
            sign = Sign.DAMAGED_SLOT if slot in vm.damage else Sign.HIDDEN_SLOT
            detail = f"the driver would pick {slot}, which is damaged or still has a disk in it"
            yield Hazard(Reason.SLOT_DAMAGED, sign, detail, slot=slot)
    # While an attach keeps failing, Kubernetes no longer keeps the volume off other nodes.
    if not slots and (is_removing or not state.entries):
        yield Hazard(Reason.NO_FREE_SLOT, Sign.FULL, "the VM has no free slot")
