"""Deletes one entry, and leaves no slot hidden by our failure without a page.

A failed unplug leaves a pending delete, which the driver takes for a free slot. The slot's next pod
could then mount the old disk. So the exposure is recorded before the delete, and stays until the
entry has been put back or is seen to be gone.
"""

from collections.abc import Iterable, Set
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.ledger.journal import Exposure, Journal
from csi_ghost.ledger.ledger import Disk, Outcome
from csi_ghost.ledger.records import Records
from csi_ghost.proxmox.vms import Entry, VmConfig, VmId
from csi_ghost.proxmox.writer import Proxmox
from csi_ghost.volumes import SLOTS
from remediator import needs
from remediator.case import Case
from remediator.turn import Tools, Turn
from remediator.writes.write import write

_PUT_BACK_TRIES = 3
_IN_QEMU = {
    True: "QEMU still holds a disk in the slot",
    False: "QEMU has dropped the disk, so the slot may be damaged",
    None: "QEMU does not say whether it holds the disk",
}


class Removal(Struct, frozen=True):
    outcome: Outcome
    detail: str
    config: VmConfig | Unknown


class Unplug:
    """Make it and `record` it before the attempt is admitted, then `run` it."""

    def __init__(self, turn: Turn, attempt: str, disk: Disk, vm: NodeVm, entry: Entry) -> None:
        self._turn, self._vm, self._entry = turn, vm, entry
        self._exposure = Exposure(attempt, disk, turn.tools.clock.now(), turn.lands_by)
        self._proxmox = turn.tools.proxmox(vm.vm.id)

    def record(self, records: Records) -> Records:
        if self._entry.pending_add:
            return records
        return replace(records, journal=records.journal.with_exposure(self._exposure))

    def run(self) -> tuple[Outcome, str]:
        is_current = not self._entry.pending_add
        # Asked now, since every moment between a failure and its revert is the driver's chance.
        refusal = may_not_revert(self._turn.tools, self._vm, self._entry)
        if obstacle := self._turn.obstacle():
            removal = Removal(Outcome.REJECTED, obstacle, self._vm.config)
        else:
            removal = delete(self._proxmox, self._vm, self._entry)
        is_as_found = removal.outcome is Outcome.REJECTED
        if removal.outcome is Outcome.FAILED:
            # What the driver had hidden becomes ours to put back once we may have damaged it.
            is_as_found = self._entry.pending_delete and self.qemu_holds_it is True
            if is_current and not is_as_found:
                removal = self._put_back(removal, refusal)
            removal = replace(removal, detail=f"{removal.detail}; {_IN_QEMU[self.qemu_holds_it]}")
        if is_current:
            self._settle(removal, is_as_found)
        return removal.outcome, removal.detail

    @cached_property
    def qemu_holds_it(self) -> bool | None:
        """After the delete. None if QEMU does not say: the unplug may still be in its queue."""
        status = or_unknown(self._proxmox.status, self._vm.vm)
        if isinstance(status, Unknown) or status.writes is None:
            self._turn.tools.note_silence(self._vm.vm.id)
            return None
        return self._entry.slot in status.writes

    def _put_back(self, removal: Removal, refusal: str | None) -> Removal:
        """Never after `unknown`, and never over a disk that the driver has since put there."""
        config, trouble, vm, slot = removal.config, refusal, self._vm.vm, self._entry.slot
        has_reverted = False
        for _ in range(0 if refusal else _PUT_BACK_TRIES):
            if isinstance(config, Unknown):
                config = or_unknown(self._proxmox.config, vm)
                continue
            if not (is_hidden(config, self._exposure.disk) and config.entries[slot].pending_delete):
                break
            written = write(self._proxmox, vm, config.digest, revert=str(slot))
            config, trouble, has_reverted = written.config, str(written.error or ""), True
            if not written.is_rejected:
                break
        if isinstance(config, Unknown) or is_hidden(config, self._exposure.disk):
            note = f"; its entry was not put back{f' ({trouble})' if trouble else ''}"
        else:
            note = "; its entry was put back" if has_reverted else ""
        return Removal(removal.outcome, removal.detail + note, config)

    def _settle(self, removal: Removal, is_as_found: bool) -> None:
        tools, config = self._turn.tools, removal.config
        is_exposed = not is_as_found and (
            isinstance(config, Unknown) or is_hidden(config, self._exposure.disk)
        )
        may_land = removal.outcome is Outcome.UNKNOWN
        lands_by = self._exposure.lands_by if may_land else 0
        exposure = replace(self._exposure, is_hidden=is_exposed, lands_by=lands_by)
        amend = Journal.with_exposure if is_exposed or may_land else Journal.without_exposure

        def settled(records: Records) -> Records:
            journal = records.journal
            if removal.outcome is Outcome.DETACHED:
                journal = journal.without_settled_exposures(exposure.disk)
            return replace(records, journal=amend(journal, exposure))

        tools.store.insist(settled)
        if is_exposed:
            tools.announcer.exposed(exposure)


def may_not_revert(tools: Tools, vm: NodeVm, entry: Entry) -> str | None:
    """The answer is kept for minutes, so a slow Proxmox is best asked before the last read."""
    volume = entry.drive.volume
    wanted = needs.to_set(vm.vm.id, volume) if volume and not entry.pending_add else []
    missing = (r for r in needs.refusals(tools.observer, wanted) if r.status == 403)
    return next((refusal.cause for refusal in missing), None)


def delete(proxmox: Proxmox, vm: NodeVm, entry: Entry) -> Removal:
    """Never `force`, which destroys a volume that the VM owns."""
    written = write(proxmox, vm.vm, vm.config.digest, delete=str(entry.slot))
    error, config = written.error, written.config
    if written.is_rejected:
        return Removal(Outcome.REJECTED, str(error), config)
    if isinstance(config, Unknown):
        is_gone, seen = None, f"reading it back failed: {config.cause}"
    else:
        left = config.entries.get(entry.slot)
        is_gone = left is None or left.drive.volume != entry.drive.volume
        seen = (
            "the disk is out of the VM, with its data intact"
            if is_gone
            else "its entry is still in the config"
        )
    if written.is_unanswered or (is_gone is None and not error):
        # Even if the disk is gone: it may not have been our PUT, which could still land.
        outcome = Outcome.UNKNOWN
    else:
        outcome = Outcome.DETACHED if is_gone and not error else Outcome.FAILED
    return Removal(outcome, f"{error or 'Proxmox accepted the delete'}; {seen}", config)


def unplug(proxmox: Proxmox, case: Case) -> tuple[Outcome, str]:
    """Send one `delete=scsiN` with the case's digest, and read the slot back."""
    removal = delete(proxmox, case.vm, case.entry)
    return removal.outcome, removal.detail


def is_hidden(config: VmConfig, disk: Disk) -> bool:
    """The disk is in its slot, and the driver sees the slot as free or as another disk's."""
    entry = config.entries.get(SLOTS[disk.slot])
    if entry is None or str(entry.drive.volume) != disk.volume or entry.is_quarantined:
        return False
    return entry.pending_delete or entry.replacement is not None


def review_exposures(
    tools: Tools, report: Report, exposures: Iterable[Exposure], fresh: Set[VmId]
) -> None:
    """`exposures` were read before the look, which read the `fresh` VMs."""
    now, vms = tools.clock.now(), {vm.vm.id: vm for vm in report.vms if vm.vm.id in fresh}
    for exposure in exposures:
        vm = vms.get(exposure.disk.vm)
        if exposure.is_under_way(now) or (vm is None and not _is_gone(exposure, report)):
            continue
        hidden = vm is not None and is_hidden(vm.config, exposure.disk)
        has_drained = vm is None or not exposure.lands_by or tools.has_drained(vm)
        may_land = now < exposure.lands_by or not has_drained
        seen = replace(exposure, is_hidden=hidden) if hidden or may_land else None
        if seen != exposure:
            or_unknown(tools.store.update_journal, _Review(exposure, seen))
            if hidden:
                tools.announcer.exposed(exposure)


class _Review(Struct, frozen=True):
    before: Exposure
    after: Exposure | None

    def __call__(self, journal: Journal) -> Journal:
        if self.before not in journal.exposures:
            return journal
        return (
            journal.with_exposure(self.after)
            if self.after
            else journal.without_exposure(self.before)
        )


def _is_gone(exposure: Exposure, report: Report) -> bool:
    """The VM is no node any more, so no pod can get its slot."""
    snapshot, disk = report.snapshot, exposure.disk
    if isinstance(snapshot.cluster, Unknown) or snapshot.regions.get(disk.pve_cluster, True):
        return False
    return disk.k8s_node not in snapshot.cluster.nodes and disk.vm not in report.node_vms
