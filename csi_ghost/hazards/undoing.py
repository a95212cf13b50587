"""Can this be undone?"""

from collections.abc import Iterator

from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.hazards.hazard import Hazard, Sign
from csi_ghost.hazards.holders import attach_hazards
from csi_ghost.hazards.hotplug import plug_hazards
from csi_ghost.hazards.reasons import Reason
from csi_ghost.hazards.stale import if_started
from csi_ghost.kube.objects import Cluster
from csi_ghost.proxmox.vms import Entry, QemuView, VmConfig, VmStatus
from csi_ghost.volumes import Slot, VolumeId


def revert_hazards(vm: NodeVm, entry: Entry, report: Report) -> list[Hazard]:
    """Why a hidden entry may not become a plain one, which the next start would plug in.

    A revert plugs nothing in now, and the slot is exposed until it is made. So another VM counts
    only if it is known to hold the disk.
    """
    unread = (Sign.VM_NOT_READ, Sign.VM_UNREADABLE)
    return [hazard for hazard in if_started(vm, entry, report) if hazard.sign not in unread]


def boot_hazards(config: VmConfig, slot: Slot) -> list[Hazard]:
    """Why the change of the boot order that a placeholder queues could not be reverted."""
    signs = {}
    if config.boot_order is None:
        signs[Sign.NO_BOOT_ORDER] = (
            "the VM has no `boot: order=`, and a CD-ROM could then keep it from booting"
        )
    if slot in config.boot_slots:
        signs[Sign.IN_BOOT_ORDER] = "the slot is in the VM's boot order"
    if config.pending_boot is not None:
        signs[Sign.BOOT_PENDING] = "a change of the boot order is pending, and would be lost"
    found = [Hazard(Reason.BOOT_ORDER, sign, detail, slot=slot) for sign, detail in signs.items()]
    for device in config.absent_boot_devices:
        detail = (
            f"the boot order names {device}, which the VM lacks, so Proxmox would refuse to "
            "restore that order"
        )
        found.append(
            Hazard(Reason.BOOT_ORDER, Sign.BOOT_DEVICE_ABSENT, detail, slot=slot, name=device)
        )
    return found


def replug_hazards(vm: NodeVm, slot: Slot, volume: VolumeId, report: Report) -> list[Hazard]:
    """Why a detached disk may not go back into its slot. Read the report with `whole_region`."""
    return [
        *_in_the_config(vm, slot, volume),
        *_in_kubernetes(vm, slot, volume, report),
        *plug_hazards(vm),
        *_in_qemu(vm, slot),
        *attach_hazards(vm.vm, volume, report),
    ]


def _in_the_config(vm: NodeVm, slot: Slot, volume: VolumeId) -> Iterator[Hazard]:
    entries = vm.config.entries
    for entry in entries.values():
        if any(drive.volume == volume for drive in entry.drives):
            detail = f"the disk is in the VM's config already, in {entry.slot}"
            yield Hazard(Reason.HELD_ELSEWHERE, Sign.OTHER_SLOT, detail, name=str(entry.slot))
    # Setting an occupied slot would unplug the disk that is in it.
    if slot in entries and entries[slot].drive.volume != volume:
        detail = f"{slot} has changed: it holds {entries[slot].drive.file}"
        yield Hazard(Reason.SLOT_IN_USE, Sign.SLOT_TAKEN, detail, slot=slot)


def _in_kubernetes(vm: NodeVm, slot: Slot, volume: VolumeId, report: Report) -> Iterator[Hazard]:
    cluster = report.snapshot.cluster
    for va in cluster.attachments_of(volume) if isinstance(cluster, Cluster) else ():
        detail = f"the volume is attached to {va.node}"
        yield Hazard(Reason.HELD_ELSEWHERE, Sign.OTHER_NODE, detail, node=va.node, attachment=va)
    for va in vm.attachments:
        if va.slot == slot:
            detail = f"VolumeAttachment {va.name} names {slot}, so its pod would mount this disk"
            yield Hazard(Reason.SLOT_CLAIMED, Sign.SLOT_NAMED, detail, slot=slot, attachment=va)


def _in_qemu(vm: NodeVm, slot: Slot) -> Iterator[Hazard]:
    if isinstance(vm.status, VmStatus) and slot in (vm.status.writes or ()):
        detail = f"QEMU holds a disk in {slot}"
        yield Hazard(Reason.SLOT_IN_USE, Sign.IN_QEMU, detail, slot=slot)
    view = vm.monitor
    if slot in vm.damage or (isinstance(view, QemuView) and slot in vm.leftover_controllers(view)):
        detail = f"{slot} is damaged, so the disk would fail to attach or be ejected"
        yield Hazard(Reason.SLOT_DAMAGED, Sign.DAMAGED_SLOT, detail, slot=slot)
