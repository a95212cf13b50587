"""Sets one slot to a disk. A 200 proves nothing, so QEMU has the last word."""

from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.ledger.entries import Outcome
from csi_ghost.volumes import Slot
from remediator.tools import Tools
from remediator.writes.write import write


def plug(tools: Tools, vm: NodeVm, slot: Slot, drive: str) -> tuple[Outcome, str]:
    proxmox = tools.proxmox(vm.vm.id)
    written = write(proxmox, vm.vm, vm.config.digest, **{str(slot): drive})
    if written.is_rejected:
        return Outcome.REJECTED, str(written.error)
    if written.is_unanswered:
        return Outcome.UNKNOWN, str(written.error)
    if written.error:
        if slot not in vm.config.entries and not isinstance(config := written.config, Unknown):
            left = config.entries.get(slot)
            # A returning pod would adopt an entry that is only pending, and never get its disk.
            if left and left.pending_add and left.drive.file == drive.partition(",")[0]:
                write(proxmox, vm.vm, config.digest, revert=str(slot))
        return Outcome.FAILED, str(written.error)
    status = or_unknown(proxmox.status, vm.vm)
    if isinstance(status, Unknown):
        return Outcome.UNKNOWN, f"Proxmox accepted it, but QEMU was not checked: {status.cause}"
    if slot not in (status.writes or ()):
        return Outcome.FAILED, "Proxmox accepted it, but QEMU lacks the disk"
    return Outcome.DONE, f"the disk is in {slot}, and QEMU has it"
