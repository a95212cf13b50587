"""The placeholder: an empty CD-ROM that stays pending, so that the driver takes its slot for used.

Proxmox answers 400 and leaves QEMU alone, but also queues the slot into the boot order. Left there,
it would make every later disk in the slot impossible to unplug, so a second write takes it out.
"""

from msgspec.structs import replace

from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.errors import Unknown
from csi_ghost.ledger.entries import Attempt, Outcome
from csi_ghost.proxmox.vms import VmConfig
from csi_ghost.volumes import PLACEHOLDER, SLOTS, Slot
from remediator.tools import Tools
from remediator.writes.write import Written, write

NAME = "quarantine"
PLACING = "placeholder"


def mending(config: VmConfig, slot: Slot) -> str | None:
    """The key to revert next, if a write of ours has left one pending."""
    entry = config.entries.get(slot)
    if entry and entry.is_quarantined and entry.pending_delete:
        return str(slot)
    # It stays queued if a late attach overwrites the placeholder. Any other order is a person's.
    ours = ";".join([*(config.boot_order or ()), str(slot)])
    return "boot" if config.pending_boot == f"order={ours}" else None


def draft(new: Attempt, slot: Slot, step: str = PLACING) -> Attempt:
    return replace(new, action=NAME, step=step, disk=replace(new.disk, slot=str(slot)))


def place(tools: Tools, vm: NodeVm, attempt: Attempt) -> Attempt:
    """`attempt` is its recorded `draft`."""
    slot = attempt.disk.slot
    written = write(tools.proxmox(vm.vm.id), vm.vm, vm.config.digest, **{slot: PLACEHOLDER})
    if written.is_rejected:
        return attempt.ended(Outcome.REJECTED, str(written.error))
    written = mend(tools, vm, written, SLOTS[slot])
    return unsettled(attempt, written) or conclude(attempt, written)


def mend(tools: Tools, vm: NodeVm, written: Written, slot: Slot) -> Written:
    """Reverting the slot queues `boot` again, and the driver's writes can spoil a digest."""
    for _ in range(4):
        config = written.config
        if written.is_unanswered or isinstance(config, Unknown):
            break
        if not (key := mending(config, slot)):
            break
        written = write(tools.proxmox(vm.vm.id), vm.vm, config.digest, revert=key)
    return written


def unsettled(attempt: Attempt, written: Written) -> Attempt | None:
    """The attempt stays open if a write may yet land, or a lock kept us from mending."""
    if written.is_unanswered or isinstance(written.config, Unknown):
        return attempt
    if written.is_rejected and mending(written.config, SLOTS[attempt.disk.slot]):
        return replace(attempt, lands_by=0, detail=str(written.error))
    return None


def conclude(attempt: Attempt, written: Written) -> Attempt:
    config, slot, why = written.config, SLOTS[attempt.disk.slot], written.error
    assert isinstance(config, VmConfig)
    entry = config.entries.get(slot)
    if str(slot) in (config.boot_order or ()):
        trouble = f"{slot} has reached the VM's live boot order; take it out with `qm set --boot`"
    elif slot in config.boot_slots or mending(config, slot):
        trouble = f"a change of {slot} or of the boot order is still pending"
    elif entry is None or not entry.is_quarantined:
        trouble = "the placeholder is not in the slot, and the boot order is as it was"
    else:
        return attempt.ended(Outcome.DONE, "a placeholder keeps the driver out of the slot")
    return attempt.ended(Outcome.FAILED, f"{trouble}{f' ({why})' if why else ''}")
