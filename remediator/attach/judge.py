"""The rules of the attach check. It refuses only on evidence from fresh reads."""

from msgspec.structs import replace

from csi_ghost.diagnosis.report import Report
from csi_ghost.errors import ApiError
from csi_ghost.hazards.mounting import is_another_volume, slot_fault
from csi_ghost.kube.objects import Attachment, Cluster, Node
from csi_ghost.refusals import Fault
from remediator.attach.ejects import Ejects
from remediator.attach.reads import Reads

_NOTHING_KNOWN = Cluster({}, {}, {}, ())


def judge(
    va: Attachment, node: Node, reads: Reads, ejects: Ejects, latest: Report | None, now: float
) -> Fault | None:
    """Raises `ApiError` if it cannot tell. `latest` is the worker's, and only supplies names.

    What needs no QEMU comes first, because a stalled QEMU is the usual cause.
    """
    if va.slot is None or va.volume is None:
        raise ApiError("the attachment names no slot, or no volume")
    since, snapshot = reads.tick(), latest.snapshot if latest else None
    known = (
        snapshot.cluster if snapshot and isinstance(snapshot.cluster, Cluster) else _NOTHING_KNOWN
    )
    vm = reads.vm(node, since, snapshot.vms if snapshot else {})
    if (fault := slot_fault(vm, va, known)) is Fault.UNKNOWN:
        raise ApiError("the driver may have renamed the disk")
    if fault:
        return fault
    ledger = reads.ledger(since)
    if ledger.may_yet_remove(vm.vm.id, va.volume, now):
        return Fault.BEING_REMOVED
    if (va.node, va.slot) in ejects.outstanding(ledger, now):
        return Fault.EJECT
    vm = replace(vm, status=reads.status(vm.vm, since))
    if not vm.qemu_responsive:
        raise ApiError(vm.unseen or "")
    if fault := slot_fault(vm, va, known):
        return fault
    file = reads.open_files(vm.vm, since).get(va.slot, "")
    return Fault.OTHER_DISK_OPEN if file and is_another_volume(file, va.volume, vm, known) else None
