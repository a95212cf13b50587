"""Deletes one entry, and leaves no slot hidden by our failure without a page.

A failed unplug leaves a pending delete, which the driver takes for a free slot. The slot's next pod
could then mount the old disk. So the exposure is recorded before the delete, and stays until the
entry has been put back or is seen to be gone.
"""

from functools import cached_property

from msgspec.structs import replace

from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.ledger.entries import Attempt, Disk, Exposure, Outcome
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.proxmox.vms import Entry, VmConfig
from csi_ghost.volumes import SLOTS
from remediator import needs
from remediator.tools import Tools
from remediator.writes.write import write

_PUT_BACK_TRIES = 3
_IN_QEMU = {
    True: "QEMU still holds a disk in the slot",
    False: "QEMU has dropped the disk, so the slot may be damaged",
    None: "QEMU does not say whether it holds the disk",
}


class Unplug:
    """`exposure` is None for an entry that is only pending, whose delete can hide nothing."""

    def __init__(self, tools: Tools, attempt: Attempt, vm: NodeVm, entry: Entry) -> None:
        self._tools, self._vm, self._entry = tools, vm, entry
        self._proxmox = tools.proxmox(vm.vm.id)
        self._config: VmConfig | Unknown = vm.config
        self._disk = replace(attempt.disk, slot=str(entry.slot))
        exposure = Exposure(attempt.id, self._disk, tools.clock.now(), attempt.lands_by)
        self.exposure = None if entry.pending_add else exposure
        # Asked now, since every moment between a failure and its revert is the driver's chance.
        volume = entry.drive.volume
        wanted = needs.to_set(vm.vm.id, volume) if volume and self.exposure else []
        missing = (r.cause for r in needs.refusals(tools.observer, wanted) if r.status == 403)
        self._refusal = next(missing, None)

    def run(self) -> tuple[Outcome, str]:
        outcome, detail = self._delete()
        is_as_found = outcome is Outcome.REJECTED
        if outcome is Outcome.FAILED:
            # What the driver had hidden becomes ours to put back once we may have damaged it.
            is_as_found = self._entry.pending_delete and self.qemu_holds_it is True
            if self.exposure and not is_as_found:
                detail += self._put_back()
            detail += f"; {_IN_QEMU[self.qemu_holds_it]}"
        if self.exposure:
            self._settle(self.exposure, outcome, is_as_found)
        return outcome, detail

    @cached_property
    def qemu_holds_it(self) -> bool | None:
        """After the delete. None if QEMU does not say: the unplug may still be in its queue."""
        status = or_unknown(self._proxmox.status, self._vm.vm)
        if isinstance(status, Unknown) or status.writes is None:
            self._tools.note_silence(self._vm.vm.id)
            return None
        return self._entry.slot in status.writes

    def _delete(self) -> tuple[Outcome, str]:
        """Never `force`, which destroys a volume that the VM owns."""
        vm, entry = self._vm, self._entry
        written = write(self._proxmox, vm.vm, vm.config.digest, delete=str(entry.slot))
        error, config = written.error, written.config
        self._config = config
        if written.is_rejected:
            return Outcome.REJECTED, str(error)
        if isinstance(config, Unknown):
            is_gone, seen = None, f"reading it back failed: {config.cause}"
        elif (left := config.entries.get(entry.slot)) and left.drive.volume == entry.drive.volume:
            is_gone, seen = False, "its entry is still in the config"
        else:
            is_gone, seen = True, "the disk is out of the VM, with its data intact"
        if written.is_unanswered or (is_gone is None and not error):
            # Even if the disk is gone: it may not have been our PUT, which could still land.
            outcome = Outcome.UNKNOWN
        else:
            outcome = Outcome.DETACHED if is_gone and not error else Outcome.FAILED
        return outcome, f"{error or 'Proxmox accepted the delete'}; {seen}"

    def _put_back(self) -> str:
        """Never after `unknown`, and never over a disk that the driver has since put there."""
        config, trouble, vm, slot = self._config, self._refusal, self._vm.vm, self._entry.slot
        has_reverted = False
        for _ in range(0 if trouble else _PUT_BACK_TRIES):
            if isinstance(config, Unknown):
                config = or_unknown(self._proxmox.config, vm)
                continue
            if not (is_hidden(config, self._disk) and config.entries[slot].pending_delete):
                break
            written = write(self._proxmox, vm, config.digest, revert=str(slot))
            config, trouble, has_reverted = written.config, str(written.error or ""), True
            if not written.is_rejected:
                break
        self._config = config
        if isinstance(config, Unknown) or is_hidden(config, self._disk):
            return f"; its entry was not put back{f' ({trouble})' if trouble else ''}"
        return "; its entry was put back" if has_reverted else ""

    def _settle(self, exposure: Exposure, outcome: Outcome, is_as_found: bool) -> None:
        config, may_land = self._config, outcome is Outcome.UNKNOWN
        is_exposed = not is_as_found and (
            isinstance(config, Unknown) or is_hidden(config, self._disk)
        )
        seen = replace(exposure, is_hidden=is_exposed, lands_by=may_land * exposure.lands_by)

        def settled(ledger: Ledger) -> Ledger:
            if outcome is Outcome.DETACHED:
                ledger = ledger.without_settled_exposures(seen.disk)
            return (ledger.with_exposure if is_exposed or may_land else ledger.without_exposure)(
                seen
            )

        self._tools.store.insist(settled)
        if is_exposed:
            self._tools.announcer.exposed(seen)


def is_hidden(config: VmConfig, disk: Disk) -> bool:
    """The disk is in its slot, and the driver sees the slot as free or as another disk's."""
    entry = config.entries.get(SLOTS[disk.slot])
    if entry is None or str(entry.drive.volume) != disk.volume or entry.is_quarantined:
        return False
    return entry.pending_delete or entry.replacement is not None
