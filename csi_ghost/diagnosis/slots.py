"""Which of a VM's slots cannot take a disk: the damaged, the quarantined, or all of them."""

from collections.abc import Iterable, Iterator, Mapping

from csi_ghost.diagnosis.findings import Cause, Damage, Finding, Kind
from csi_ghost.diagnosis.report import UNATTACHED, NodeVm
from csi_ghost.proxmox.vms import QemuView, VmStatus
from csi_ghost.volumes import DRIVER_SLOTS, Slot

_DETAILS = {
    Damage.LEAK: "QEMU still has a block node for this slot, so every attach in it fails.",
    Damage.EJECT: (
        "QEMU has dropped the disk but not its controller. If the guest has yet to answer the "
        "eject, it will take the slot's next disk with it."
    ),
    Damage.UNSEEN: (
        "QEMU has dropped the disk, but the unplug did not finish. The slot's next disk may fail "
        "to attach or be ejected."
    ),
}
_SHARED = (
    "The unplug of the VM's last SCSI disk did not finish, and all slots share one controller. If "
    "the guest has yet to eject it, it will take every disk that is plugged meanwhile."
)


def damage(vm: NodeVm, findings: Iterable[Finding]) -> Mapping[Slot, Damage]:
    """`findings` are those of its disks. A controller alone counts only under an unattached disk.

    A disk that the Node lists as in use counts too: a pod that returns does not repair the slot.
    """
    status = vm.status
    if not (isinstance(status, VmStatus) and status.is_running and status.writes is not None):
        return {}
    unattached = {f.slot for f in findings if f.kind in UNATTACHED and f.slot is not None}
    current = {slot for slot in unattached if not vm.config.entries[slot].pending_add}
    if isinstance(view := vm.monitor, QemuView):
        what, leaks = Damage.EJECT, dict.fromkeys(view.leaked, Damage.LEAK)
        dropped = vm.leftover_controllers(view) & (
            current if view.has_shared_controller else unattached
        )
    else:
        what, leaks, dropped = Damage.UNSEEN, {}, frozenset(current - status.writes.keys())
    if dropped and vm.may_lose_its_controller:
        dropped |= DRIVER_SLOTS
    return dict.fromkeys(sorted(dropped), what) | leaks


def slot_findings(vm: NodeVm) -> Iterator[Finding]:
    entries = vm.config.entries

    def finding(kind: Kind, detail: str, slot: Slot | None = None, cause: str = "") -> Finding:
        volume = entries[slot].drive.volume if slot is not None and slot in entries else None
        return Finding(kind, detail, vm.vm.id, vm.node.name, slot, volume, cause=cause)

    quarantined = [slot for slot, entry in entries.items() if entry.is_quarantined]
    for slot, what in vm.damage.items():
        if slot not in quarantined:
            is_shared = what is not Damage.LEAK and vm.may_lose_its_controller
            yield finding(Kind.DAMAGED_SLOT, _SHARED if is_shared else _DETAILS[what], slot, what)
    for slot in quarantined:
        detail, cause = "A placeholder keeps the driver out of this slot.", ""
        if vm.damage.get(slot) is Damage.LEAK:
            detail, cause = f"{detail} It still leaks.", Cause.LEAKING
        elif isinstance(vm.monitor, QemuView) and vm.qemu_responsive:
            detail, cause = f"{detail} Its leak is gone.", Cause.CURED
        yield finding(Kind.QUARANTINED_SLOT, detail, slot, cause)
    if entries.keys() >= DRIVER_SLOTS and (vm.node.driver_node_id is not None or vm.attachments):
        yield finding(
            Kind.NO_FREE_SLOTS, "All of scsi1 to scsi29 are taken, so no disk can attach."
        )
