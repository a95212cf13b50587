"""The only write to Proxmox, and what to make of its answer."""

import re

from csi_ghost._records.ledger import Outcome
from csi_ghost.errors import ApiError, Unknown, or_unknown
from csi_ghost.proxmox.client import Proxmox
from remediator._deciding.case import Case

# Proxmox raises these before it writes anything. Older releases spell it "missmatch".
_NOTHING_WRITTEN = re.compile(
    r"checksum miss?match|VM is locked|can't lock file|protection mode enabled"
    r"|Configuration file '.*' does not exist"
)


def unplug(proxmox: Proxmox, case: Case) -> tuple[Outcome, str]:
    """Send one `delete=scsiN` with the case's digest, and read the slot back."""
    vm, slot = case.vm.vm, case.entry.slot
    error = None
    try:
        proxmox.put_config(vm, delete=str(slot), digest=case.vm.config.digest)
    except ApiError as raised:
        error = raised
    if error and error.status == 500 and _NOTHING_WRITTEN.search(str(error)):
        return Outcome.REJECTED, str(error)

    config = or_unknown(proxmox.config, vm)
    if isinstance(config, Unknown):
        is_gone, seen = None, f"reading it back failed: {config.cause}"
    else:
        entry = config.entries.get(slot)
        is_gone = entry is None or entry.drive.volume != case.volume
        seen = "the disk is gone" if is_gone else "the disk is still there"
    detail = f"{error or 'Proxmox accepted the delete'}; {seen}"

    if error and error.status is None:
        # Even if the disk is gone: it may not have been our PUT, which could still land.
        return Outcome.UNKNOWN, detail
    if is_gone:
        return Outcome.DETACHED, detail
    return Outcome.UNKNOWN if is_gone is None and not error else Outcome.FAILED, detail
