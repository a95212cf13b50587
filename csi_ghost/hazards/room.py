"""How many slots can the driver use, and which will it pick?

It takes the lowest slot that `qm config` shows as empty, however often that has failed. So the
slots above a damaged one are out of its reach.
"""

from collections.abc import Iterator, Sequence, Set
from itertools import takewhile

from msgspec import Struct

from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.hazards.hazard import Hazard, Sign
from csi_ghost.hazards.hotplug import plug_hazards
from csi_ghost.hazards.reasons import Reason
from csi_ghost.proxmox.vms import VmStatus
from csi_ghost.volumes import DRIVER_SLOTS, Slot

# These last until a person acts. A lock ends by itself.
_NO_HOTPLUG = (Sign.QEMU_SILENT, Sign.HOTPLUG_OFF)


class Room(Struct, frozen=True):
    # How many more disks the driver can attach.
    free: int
    # Why it cannot use all the empty slots, or that there is none.
    shortage: Hazard | None
    # The hidden slots that it would reuse. A pod there gets the old disk if the unplug fails again.
    hidden: Sequence[Hazard]
    # False if the VM is not verified or QEMU was not asked, when `free` rests on the config alone.
    is_known: bool


def room(vm: NodeVm, *, unplugs_fail: bool = False) -> Room:
    """`unplugs_fail` is what the ledger says of this VM, for a caller that has the ledger."""
    entries, picks = vm.config.entries, driver_picks(vm)
    reached = list(takewhile(lambda slot: slot not in vm.damage, picks))
    free = sum(slot not in entries for slot in reached)
    shortage = next(_no_hotplug(vm, unplugs_fail), None)
    if shortage:
        free = 0
    elif len(reached) < len(picks):
        slot = picks[len(reached)]
        detail = f"the driver would pick {slot}, which is damaged"
        shortage = Hazard(Reason.SLOT_DAMAGED, Sign.DAMAGED_SLOT, detail, slot=slot)
    elif not free:
        shortage = Hazard(Reason.NO_FREE_SLOT, Sign.FULL, "the VM has no free slot")
    hidden = [_hidden(slot) for slot in reached if slot in entries]
    return Room(free, shortage, hidden, isinstance(vm.status, VmStatus) and not vm.doubt)


def driver_picks(vm: NodeVm, *, freed: Set[Slot] = frozenset()) -> list[Slot]:
    """The slots that the driver takes for empty, in its order, once `freed` have been emptied."""
    taken = {slot for slot, entry in vm.config.entries.items() if not entry.pending_delete}
    return sorted(DRIVER_SLOTS - (taken - freed))


def capacity(vm: NodeVm) -> int:
    """How many CSI disks fit at most, beside the VM's other disks and our placeholders."""
    return len(DRIVER_SLOTS - (vm.config.entries.keys() - vm.csi_slots))


def _no_hotplug(vm: NodeVm, unplugs_fail: bool) -> Iterator[Hazard]:
    yield from (hazard for hazard in plug_hazards(vm) if hazard.sign in _NO_HOTPLUG)
    if unplugs_fail:
        detail = "unplugs fail on this VM, so each disk that comes may leave a hidden slot"
        yield Hazard(Reason.BACKOFF, Sign.UNPLUGS_FAIL, detail)


def _hidden(slot: Slot) -> Hazard:
    detail = f"the driver would pick {slot}, which may still have a disk in it"
    return Hazard(Reason.SLOT_DAMAGED, Sign.HIDDEN_SLOT, detail, slot=slot)
