"""Which of a VM's slots cannot take a disk: the damaged, the quarantined, or all of them."""

from collections.abc import Iterable, Iterator, Mapping

from csi_ghost.diagnosis.findings import Cause, Damage, Finding, Kind
from csi_ghost.diagnosis.report import UNATTACHED, NodeVm
from csi_ghost.proxmox.vms import QemuView, VmStatus
from csi_ghost.volumes import Slot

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


def damage(vm: NodeVm, findings: Iterable[Finding]) -> Mapping[Slot, Damage]:
    """`findings` are those of its disks. A controller alone counts only under an unattached disk.

    A pod that returns for a ghost makes the Node list it as in use, and mends nothing.
    """
    status = vm.status
    if not (isinstance(status, VmStatus) and status.is_running and status.writes is not None):
        return {}
    unattached = {f.slot for f in findings if f.kind in UNATTACHED and f.slot is not None}
    if isinstance(view := vm.monitor, QemuView):
        ejects = dict.fromkeys(view.leftover & unattached, Damage.EJECT)
        return ejects | dict.fromkeys(view.leaked, Damage.LEAK)
    return {
        slot: Damage.UNSEEN
        for slot in unattached
        if slot not in status.writes and not vm.config.entries[slot].pending_add
    }


def slot_findings(vm: NodeVm) -> Iterator[Finding]:
    entries = vm.config.entries

    def finding(kind: Kind, detail: str, slot: Slot | None = None, cause: str = "") -> Finding:
        volume = entries[slot].drive.volume if slot is not None and slot in entries else None
        return Finding(kind, detail, vm.vm.id, vm.node.name, slot, volume, cause=cause)

    quarantined = [slot for slot, entry in entries.items() if entry.is_quarantined]
    for slot, what in vm.damage.items():
        if slot not in quarantined:
            yield finding(Kind.DAMAGED_SLOT, _DETAILS[what], slot, what)
    for slot in quarantined:
        detail, cause = "A placeholder keeps the driver out of this slot.", ""
        if slot in vm.damage:
            detail, cause = f"{detail} It still leaks.", Cause.LEAKING
        elif isinstance(vm.monitor, QemuView) and vm.qemu_responsive:
            detail, cause = f"{detail} Its leak is gone.", Cause.CURED
        yield finding(Kind.QUARANTINED_SLOT, detail, slot, cause)
    if not vm.free_slots and (vm.node.driver_node_id is not None or vm.attachments):
        yield finding(
            Kind.NO_FREE_SLOTS, "All of scsi1 to scsi29 are taken, so no disk can attach."
        )
