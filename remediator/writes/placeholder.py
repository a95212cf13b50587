"""The placeholder: an empty CD-ROM that stays pending, so that the driver takes its slot for used.

Proxmox answers 400 and leaves QEMU alone, but also queues the slot into the boot order. Left there,
it would make every later disk in the slot impossible to unplug, so a second write takes it out.
"""

from msgspec.structs import replace

from csi_ghost.errors import Unknown
from csi_ghost.ledger.journal import Act, Ending
from csi_ghost.proxmox.vms import VmConfig
from csi_ghost.volumes import PLACEHOLDER, Slot
from remediator.case import Matter
from remediator.turn import Turn
from remediator.writes.write import Written, write

NAME = "quarantine"
PLACING = "placeholder"


def boot_obstacle(config: VmConfig, slot: Slot) -> str | None:
    if config.boot_order is None:
        return "the VM has no `boot: order=`, and a CD-ROM could then keep it from booting"
    if slot in config.boot_slots:
        return "the slot is in the VM's boot order"
    if config.pending_boot is not None:
        return "a change of the boot order is pending, and would be lost"
    return None


def mending(config: VmConfig, slot: Slot) -> str | None:
    """The key to revert next, if a write of ours has left one pending."""
    entry = config.entries.get(slot)
    if entry and entry.is_quarantined and entry.pending_delete:
        return str(slot)
    # It stays queued if a late attach overwrites the placeholder. Any other order is a person's.
    ours = ";".join([*(config.boot_order or ()), str(slot)])
    return "boot" if config.pending_boot == f"order={ours}" else None


def draft(turn: Turn, case: Matter) -> Act:
    return replace(turn.draft(case, PLACING), action=NAME, lands_by=turn.lands_by)


def place(turn: Turn, case: Matter, act: Act, slot: Slot) -> Act:
    """`act` is its recorded `draft`."""
    if obstacle := turn.obstacle():
        return turn.finish(case, act, Ending.REJECTED, obstacle)
    proxmox, vm = turn.tools.proxmox(case.disk.vm), case.vm
    written = write(proxmox, vm.vm, vm.config.digest, **{str(slot): PLACEHOLDER})
    if written.is_rejected:
        return turn.finish(case, act, Ending.REJECTED, str(written.error))
    written = mend(turn, case, written, slot)
    if written.is_unanswered or isinstance(written.config, Unknown):
        return act  # A later look settles it.
    return conclude(turn, case, act, written.config, slot, str(written.error or ""))


def mend(turn: Turn, case: Matter, written: Written, slot: Slot) -> Written:
    """Reverting the slot queues `boot` again, and the driver's writes can spoil a digest."""
    proxmox = turn.tools.proxmox(case.disk.vm)
    for _ in range(4):
        config = written.config
        if written.is_unanswered or isinstance(config, Unknown):
            break
        if not (key := mending(config, slot)):
            break
        written = write(proxmox, case.vm.vm, config.digest, revert=key)
    return written


def conclude(turn: Turn, case: Matter, act: Act, config: VmConfig, slot: Slot, why: str) -> Act:
    entry = config.entries.get(slot)
    if str(slot) in (config.boot_order or ()):
        trouble = f"{slot} has reached the VM's live boot order; take it out with `qm set --boot`"
    elif slot in config.boot_slots or mending(config, slot):
        trouble = f"a change of {slot} or of the boot order is still pending"
    elif entry is None or not entry.is_quarantined:
        trouble = "the placeholder is not in the slot, and the boot order is as it was"
    else:
        detail = "a placeholder keeps the driver out of the slot"
        return turn.finish(case, act, Ending.DONE, detail, "SlotQuarantined")
    return turn.finish(case, act, Ending.FAILED, f"{trouble}{f' ({why})' if why else ''}")
