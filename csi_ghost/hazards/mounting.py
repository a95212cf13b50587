"""Would a pod that mounts this slot get its own disk? If not, what is the least cure?"""

import re
from collections.abc import Iterable, Mapping
from enum import Enum, auto

from msgspec.structs import replace

from csi_ghost.diagnosis.disks import disk_findings
from csi_ghost.diagnosis.findings import Cause, Damage, Kind
from csi_ghost.diagnosis.renames import possible_renames
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.hazards.reattaching import VolumeInVm
from csi_ghost.kube.objects import Attachment, Cluster
from csi_ghost.proxmox.vms import Entry, QemuView
from csi_ghost.refusals import Fault
from csi_ghost.volumes import DRIVER_SLOTS, SLOTS, Slot, VolumeId

_FAULTS = {
    Kind.SLOT_CONFLICT: Fault.OTHER_DISK,
    Kind.MISSING_DISK: Fault.NOT_IN_CONFIG,
    Kind.HALF_ATTACHED: Fault.ONLY_PENDING,
    Kind.NOT_IN_QEMU: Fault.NOT_IN_QEMU,
}
_EXTENSION = re.compile(r"\.(raw|qcow2|vmdk)$")
_EJECT = re.compile(r"error on hot-unplugging device '(?:virtio(scsi\d+)|scsihw\d)'")


class Cure(Enum):
    # Nothing is in the way, so the attacher need only try again.
    RETRY = auto()
    # The volume is pending over another disk. That disk goes, or the volume takes another slot.
    OLD_DISK = auto()
    SET_AGAIN = auto()
    COVER = auto()
    DELETE = auto()


def slot_fault(vm: NodeVm, va: Attachment, cluster: Cluster) -> Fault | None:
    """What the diagnosis would find in the attachment's slot once it counted as attached.

    It is `unknown` if the driver may have renamed the disk. QEMU counts if the status was read.
    """
    assert va.slot is not None
    assert va.volume is not None
    entry = vm.config.entries.get(va.slot)
    alone = replace(
        vm,
        config=replace(vm.config, entries={va.slot: entry} if entry else {}),
        attachments=[replace(va, attached=True, deleted_at=None)],
        csi_slots=frozenset({va.slot}),
    )
    findings = [finding for finding in disk_findings(alone, cluster) if finding.kind in _FAULTS]
    # The supported driver adopts any disk whose name contains the volume's.
    if any(
        va.volume.disk not in r.found.disk for r in possible_renames([alone], findings, cluster)
    ):
        return Fault.UNKNOWN
    if findings and findings[0].cause == Cause.PENDING_DELETE:
        return Fault.BEING_REMOVED
    return _FAULTS[findings[0].kind] if findings else None


def is_another_volume(file: str, volume: VolumeId, vm: NodeVm, cluster: Cluster) -> bool:
    """Each storage type spells a volume's path in its own way, but all keep the disk's name."""
    names = {_EXTENSION.sub("", word) for word in re.findall(r"[\w.-]+", file)}
    if _name(volume) in names:
        return False
    is_a_claims = (VolumeId(volume.storage, name).original_pv for name in names)
    known: Iterable[VolumeId] = (*vm.config.volumes, *cluster.volumes)
    return any(is_a_claims) or not names.isdisjoint(map(_name, known))


def ejecting_slots(error: str) -> frozenset[Slot]:
    """The slots in which an unplug that ended with this error has left an eject outstanding."""
    if (found := _EJECT.search(error)) is None:
        return frozenset()
    return frozenset([SLOTS[found[1]]]) if found[1] in SLOTS else DRIVER_SLOTS


def cure_of(vm: NodeVm, va: Attachment, cluster: Cluster) -> tuple[Cure, Entry | None]:
    """For a refused attachment, with the entry that the driver adopts at each try."""
    assert va.refusal is not None
    assert va.volume is not None
    state = VolumeInVm.of(vm, va.volume)
    visible = (e for e in state.entries if e.drives[-1].volume == va.volume)
    entries = [entry for entry in visible if not entry.pending_delete]
    if not entries:
        return Cure.RETRY, None
    entry = next((e for e in entries if e.slot == va.refusal.slot), entries[0])
    if entry.drive.volume != va.volume:
        return Cure.OLD_DISK, entry
    if entry.pending_add:
        # A delete could hide a plug that has timed out and will still happen.
        return Cure.COVER if vm.damage.get(entry.slot) is Damage.LEAK else Cure.SET_AGAIN, entry
    files: Mapping[Slot, str] = vm.monitor.attached if isinstance(vm.monitor, QemuView) else {}
    is_sound = (
        entry.slot in state.in_qemu
        and va.refusal.fault is not Fault.EJECT
        and not is_another_volume(files.get(entry.slot, ""), va.volume, vm, cluster)
    )
    return Cure.RETRY if is_sound else Cure.DELETE, entry


def _name(volume: VolumeId) -> str:
    return _EXTENSION.sub("", volume.disk.rpartition("/")[2])
