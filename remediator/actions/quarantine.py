"""`quarantine`: makes the driver skip a slot that it takes for free and that is not safe.

Neither a revert nor a placeholder touches QEMU. Only a release does, to unplug our own CD-ROM.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from csi_ghost.diagnosis.findings import Damage, Finding, Kind
from csi_ghost.diagnosis.report import Report
from csi_ghost.errors import Unknown
from csi_ghost.ledger.journal import TRIED_FOR, Act, Ending
from csi_ghost.ledger.ledger import Disk
from csi_ghost.ledger.records import GHOST_ALERT, Records
from csi_ghost.ledger.scope import Scope
from csi_ghost.permissions import CDROM, DETACH
from csi_ghost.proxmox.vms import Entry, QemuView, VmConfig
from csi_ghost.volumes import SLOTS, Slot
from remediator import guards, needs
from remediator.action import Action, Scene, Subject, plan
from remediator.case import Matter, Policy
from remediator.turn import Turn
from remediator.writes import placeholder
from remediator.writes.placeholder import NAME, PLACING
from remediator.writes.write import Written, write

_REVERTING, _RELEASING, _MENDING = "revert", "release", "mend"


def not_from_driver(case: Matter) -> str | None:
    """What a person attached, or is removing, is theirs."""
    entry = _entry(case)
    return guards.foreign(case.vm, entry) if entry else None


def slot_in_use(case: Matter) -> str | None:
    """A placeholder never goes over, and a release never deletes, a disk that QEMU holds."""
    if case.slot in (case.status.writes or {}) and not _is_our_cdrom(_entry(case)):
        return "QEMU holds a disk in this slot"
    return None


def slot_claimed(case: Matter) -> str | None:
    """Once the slot is free, the pod that waits for it would mount its next disk."""
    claimant = next((va for va in case.vm.attachments if va.slot == case.slot), None)
    return f"VolumeAttachment {claimant.name} still names this slot" if claimant else None


def slot_damaged(case: Matter) -> str | None:
    """An earlier release stopped half-way. Deleting the entry now would free a damaged slot."""
    view = case.vm.monitor
    is_dropped = _is_our_cdrom(_entry(case)) and case.slot not in (case.status.writes or {})
    if is_dropped and (not isinstance(view, QemuView) or case.slot in view.leftover):
        return "QEMU has dropped the placeholder, and may not have cleaned up after it"
    return None


def boot_order(case: Matter) -> str | None:
    """The placeholder's writes queue a change of the boot order, which we must be able to undo."""
    return placeholder.boot_obstacle(case.vm.config, _slot(case))


def backoff(case: Matter) -> str | None:
    """A delete of ours that went unanswered may yet land, and would undo the revert."""
    for attempt in case.ledger.attempts:
        is_open = attempt.outcome in (None, "unknown") and case.now < attempt.lands_by
        if is_open and attempt.disk.key == case.disk.key:
            return "a delete of this disk went unanswered, and may yet land"
    return "a fence for this disk still stands" if case.fences else guards.backoff(case)


def unconfirmed(case: Matter) -> str | None:
    """A write that went unanswered is waited for, unless its effect shows."""
    act, config = case.act, case.vm.config
    if act is None or placeholder.mending(config, _slot(case)) or _took_effect(act, config):
        return None
    return "its write went unanswered, and may yet land" if case.now < act.lands_by else None


_SHARED = (guards.storm, guards.paused, guards.ignored, guards.unverified_vm)
_VM = (guards.vm_locked, guards.vm_protected, guards.vm_stopped, guards.hotplug_disabled)
_LAST = (guards.not_permitted, backoff, guards.unconfirmed, guards.budget, guards.dry_run)
REVERT_GUARDS = (
    *_SHARED,
    not_from_driver,
    guards.vm_locked,
    guards.vm_stopped,
    *_LAST,
)
PLACE_GUARDS = (
    *_SHARED,
    not_from_driver,
    slot_in_use,
    *_VM,
    boot_order,
    *_LAST,
)
RELEASE_GUARDS = (
    *_SHARED,
    slot_in_use,
    slot_claimed,
    guards.qemu_unresponsive,
    guards.unknown,
    *_VM,
    slot_damaged,
    boot_order,
    *_LAST,
)
# These only finish what we began, so neither a pause nor the cap holds them.
SETTLE_GUARDS = (guards.unverified_vm, guards.vm_locked, guards.vm_stopped, unconfirmed)
MEND_GUARDS = (guards.unverified_vm, guards.vm_locked, guards.vm_stopped, guards.backoff)


def revert(turn: Turn, case: Matter) -> Act:
    case = turn.confirm(case)
    act = replace(turn.draft(case, _REVERTING), lands_by=turn.lands_by)
    turn.record(case, act)
    return _send(turn, case, act, revert=case.disk.slot)


def place(turn: Turn, case: Matter) -> Act:
    case = turn.confirm(case)
    act = placeholder.draft(turn, case)
    turn.record(case, act)
    return placeholder.place(turn, case, act, _slot(case))


def release(turn: Turn, case: Matter) -> Act:
    case = turn.confirm(case)
    act = replace(turn.draft(case, _RELEASING), lands_by=turn.lands_by)
    turn.record(case, act)
    return _send(turn, case, act, delete=case.disk.slot)


def settle(turn: Turn, case: Matter) -> Act:
    """After a crash, or a write that went unanswered."""
    case = turn.confirm(case)
    act = case.act or turn.draft(case, _MENDING, is_capped=False)
    turn.record(case, act)
    if turn.obstacle():
        return act
    return _judge(turn, case, act, Written(None, case.vm.config))


def _send(turn: Turn, case: Matter, act: Act, **params: str) -> Act:
    if obstacle := turn.obstacle():
        return turn.finish(case, act, Ending.REJECTED, obstacle)
    written = write(turn.tools.proxmox(case.disk.vm), case.vm.vm, case.vm.config.digest, **params)
    if written.is_rejected:
        return turn.finish(case, act, Ending.REJECTED, str(written.error))
    return _judge(turn, case, act, written)


def _judge(turn: Turn, case: Matter, act: Act, first: Written) -> Act:
    slot = _slot(case)
    written = placeholder.mend(turn, case, first, slot)
    config, why = written.config, str(first.error or written.error or "")
    if written.is_unanswered or isinstance(config, Unknown):
        return turn.reach(act, act.step, lands_by=turn.lands_by)
    if act.step in (PLACING, _MENDING):
        return placeholder.conclude(turn, case, act, config, slot, why)
    if not _took_effect(act, config):
        return turn.finish(case, act, Ending.FAILED, f"the {act.step} had no effect. {why}".strip())
    if act.step == _RELEASING:
        return turn.finish(case, act, Ending.DONE, "the slot is free again", "SlotReleased")
    return turn.finish(
        case, act, Ending.DONE, "the driver sees the slot as taken", "SlotQuarantined"
    )


def _took_effect(act: Act, config: VmConfig) -> bool:
    entry = config.entries.get(SLOTS[act.disk.slot])
    if act.step == _REVERTING:
        return entry is None or not entry.pending_delete
    return (entry is not None and entry.is_quarantined) != (act.step == _RELEASING)


def _is_our_cdrom(entry: Entry | None) -> bool:
    """A placeholder that is current, and no longer only pending."""
    return entry is not None and entry.drive.is_placeholder and not entry.pending_add


def _slot(case: Matter) -> Slot:
    return SLOTS[case.disk.slot]


def _entry(case: Matter) -> Entry | None:
    return case.vm.config.entries.get(_slot(case))


def _subjects(scene: Scene) -> Iterator[Subject]:
    vm, config = scene.vm, scene.vm.config
    is_listed = NAME in scene.policy.settings.actions
    busy = set()
    for act in scene.under_way(NAME):
        busy.add(SLOTS[act.disk.slot])
        yield Subject(act.disk, _SETTLE, "settled", act.why, act=act, is_unasked=True)
    if not is_listed:
        return
    for finding in scene.of_kind(Kind.QUARANTINED_SLOT):
        if finding.slot is not None and finding.slot not in busy:
            yield from _of_placeholder(scene, finding, config.entries[finding.slot])
    # An attempt that was given up may have left the boot order queued, and lost its placeholder.
    for act in _lately_placed(scene.records, scene.now):
        is_given_up = act.disk.vm == vm.vm.id and act.outcome is Ending.UNKNOWN
        entry = config.entries.get(SLOTS[act.disk.slot])
        if is_given_up and not (entry and entry.is_quarantined):
            for subject in _to_mend(scene, act.disk, None):
                busy.add(SLOTS[act.disk.slot])
                yield subject
    ghosts = {ghost.slot: ghost for ghost in scene.of_kind(Kind.GHOST)}
    for finding in scene.of_kind(Kind.DAMAGED_SLOT):
        slot = finding.slot
        # An entry that is no ghost belongs to a waiting pod, and is for `reattach`.
        if slot is None or slot in busy or (slot in config.entries and slot not in ghosts):
            continue
        is_hidden = slot in ghosts and config.entries[slot].pending_delete
        if vm.damage[slot] is Damage.LEAK and not (
            is_hidden and placeholder.boot_obstacle(config, slot)
        ):
            busy.add(slot)
            rights = needs.to_cover(vm.vm.id)
            disk, aim = scene.disk(finding), "given a placeholder"
            yield Subject(disk, _PLACE, aim, finding.detail, finding, needs=rights)
    backs_off = any(b.vm == vm.vm.id for b in scene.records.ledger.active_backoffs(scene.now))
    for slot, ghost in ghosts.items():
        if slot is None or slot in busy or ghost.volume is None:
            continue
        cannot_finish = vm.qemu_responsive is False or backs_off or slot in vm.damage
        if config.entries[slot].pending_delete and cannot_finish:
            why = (
                "Its removal is pending and cannot finish now, so the driver would reuse its slot."
            )
            rights = needs.to_set(vm.vm.id, ghost.volume)
            aim = "put back in the driver's view"
            yield Subject(scene.disk(ghost), _REVERT, aim, why, ghost, needs=rights)


def _of_placeholder(scene: Scene, finding: Finding, entry: Entry) -> Iterator[Subject]:
    vm, disk = scene.vm, scene.disk(finding)
    if placeholder.mending(vm.config, entry.slot):
        yield from _to_mend(scene, disk, finding)
    # Only a cold start makes a placeholder current, and it takes the leak with it.
    elif entry.slot not in vm.damage and (_is_our_cdrom(entry) or isinstance(vm.monitor, QemuView)):
        rights, aim = (
            [needs.privilege(vm.vm.id, p) for p in (DETACH, CDROM)],
            "freed of its placeholder",
        )
        yield Subject(disk, _RELEASE, aim, "Its leak is gone.", finding, None, True, rights)


def _to_mend(scene: Scene, disk: Disk, finding: Finding | None) -> Iterator[Subject]:
    if scene.policy.carries_out(NAME) and placeholder.mending(scene.vm.config, SLOTS[disk.slot]):
        why = "A write of the placeholder left a change pending."
        yield Subject(disk, _MEND, "mended", why, finding, is_unasked=True)


def _lately_placed(records: Records, now: float) -> list[Act]:
    """The last attempt on each slot, if it wrote or mended a placeholder."""
    latest = {(act.disk.vm, act.disk.slot): act for act in records.journal.acts_of(NAME)}
    recent = (act for act in latest.values() if now - act.started_at < TRIED_FOR)
    return [act for act in recent if act.step in (PLACING, _MENDING)]


def _standing(report: Report, records: Records, policy: Policy, now: float) -> Iterator[Scope]:
    if NAME not in policy.settings.actions:
        return
    yield from (Scope(k8s_node=f.node) for f in report.findings if f.kind is Kind.QUARANTINED_SLOT)
    # Another process's placeholder is not in our last read of its VM.
    yield from (act.disk.scope for act in _lately_placed(records, now))


_REVERT = plan(REVERT_GUARDS, revert)
_PLACE = plan(PLACE_GUARDS, place, needs_qemu=True)
_RELEASE = plan(RELEASE_GUARDS, release, needs_qemu=True)
_SETTLE = plan(SETTLE_GUARDS, settle)
_MEND = plan(MEND_GUARDS, settle)
ACTION = Action(NAME, frozenset({"CsiGhostDamagedSlot", GHOST_ALERT}), _subjects, _standing)
