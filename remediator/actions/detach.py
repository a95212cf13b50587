"""`detach`: takes a ghost out of its VM, behind a fence. The data stays."""

import uuid
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from csi_ghost.clock import rfc3339
from csi_ghost.diagnosis.findings import Damage, Kind
from csi_ghost.durations import format_duration
from csi_ghost.errors import ApiError, Unknown
from csi_ghost.kube.objects import Fence
from csi_ghost.ledger.journal import QUIET_FOR
from csi_ghost.ledger.ledger import Attempt, Outcome
from csi_ghost.ledger.records import DETACH, GHOST_ALERT, Records
from csi_ghost.volumes import SLOTS
from remediator import guards
from remediator.action import Action, Plan, Scene, Subject
from remediator.actions import aftermath
from remediator.case import Case, Hold, Matter, Reason
from remediator.turn import StandDownError, Tools, Turn
from remediator.writes.unplug import Unplug, may_not_revert

_DAMAGE = {
    Damage.LEAK: "QEMU has a leaked block node in this slot",
    Damage.EJECT: "QEMU has dropped the disk, but the guest has yet to release its controller",
    Damage.UNSEEN: "QEMU has dropped the disk, and may not have cleaned up after it",
}


def not_from_driver(case: Case) -> str | None:
    """A disk that a person attached never had a VolumeAttachment, and may well be mounted."""
    return guards.foreign(case.vm, case.entry)


def pod_wants_volume(case: Case) -> str | None:
    """The pod has it mounted still, or the driver is about to adopt it."""
    for pod in case.pods:
        if any(pv.claim and pod.uses(pv.claim) for pv in case.pvs):
            return f"pod {pod.namespace}/{pod.name} on this node uses its claim"
    return None


def slot_claimed(case: Case) -> str | None:
    """A pod finds its disk by the slot alone, so it may be using this one under another name."""
    for va in case.vm.attachments:
        if va.volume is None:
            return f"VolumeAttachment {va.name} on this node cannot be resolved to a volume"
        if va.slot == case.entry.slot:
            return f"the VolumeAttachment of {va.volume} names this slot"
        # The driver adopts any entry that merely contains the disk's name, on whatever storage.
        if va.slot is None and va.volume.disk in case.entry.drive.text:
            return f"the driver may take this disk for {va.volume}, which it is attaching"
    for va in case.nodeless_attachments:
        if va.volume == case.volume and va.slot == case.entry.slot:
            return f"it is attached in this slot to {va.node}, which may be this node's former name"
    return None


def guest_mounted(case: Case) -> str | None:
    """The guest's own word. It misses raw use and other namespaces, so it can only veto."""
    mounts = case.vm.mounts
    if mounts and not isinstance(mounts, Unknown) and (paths := mounts.get(case.entry.slot)):
        return f"the guest has it mounted at {paths[0]}"
    return None


def guest_writing(case: Case) -> str | None:
    """QEMU's own counter does not depend on Kubernetes. A database can be idle for long."""
    stored = case.now - case.journal.last_guest_write(case.disk)
    if min(case.sighting.since_write, stored) <= max(QUIET_FOR, case.wait):
        return f"the guest wrote to it within the last {format_duration(max(QUIET_FOR, case.wait))}"
    return None


def config_out_of_step(case: Case) -> str | None:
    """Deleting a pending entry unplugs nothing, so the disk would stay in the guest, unlisted."""
    if case.entry.pending_add and case.entry.slot in (case.status.writes or {}):
        return "the entry is only pending, yet QEMU holds a disk in this slot"
    return None


def unknown(case: Case) -> str | None:
    """An agent that we may ask, and that gave no answer, might have vetoed."""
    mounts = case.vm.mounts
    return guards.unknown(case) or (mounts.cause if isinstance(mounts, Unknown) else None)


def slot_damaged(case: Case) -> str | None:
    """A delete would clean only the config: the evidence would go, and the damage stay."""
    if damage := case.vm.damage.get(case.entry.slot):
        return f"{_DAMAGE[damage]}, so its next disk could fail or be ejected"
    return None


def backoff(case: Case) -> str | None:
    """Unplugs that are repeated into a wedged VM make it worse."""
    for entry in case.ledger.active_backoffs(case.now):
        if entry.vm == case.vm.vm.id:
            return f"the VM's last attempt did not succeed; next try after {rfc3339(entry.until)}"
    # One disk that will not go must not starve the others. Two mean that the VM is at fault.
    exposed = {SLOTS[e.disk.slot] for e in case.journal.exposures if e.disk.vm == case.disk.vm}
    entries = case.vm.config.entries.values()
    stuck = (exposed & {entry.slot for entry in entries if entry.pending_delete}) - {
        *case.vm.damage
    }
    if len(stuck) > 1 and not case.entry.pending_delete:
        return f"our unplugs have hidden {len(stuck)} slots of this VM, and only those are retried"
    if case.fences:
        return (
            f"another attempt's fence stands, and expires at {rfc3339(case.fences[0].expires_at)}"
        )
    return None


# Those that a person must see come first, and those that time alone ends come last.
GUARDS: tuple[Callable[[Case], str | None], ...] = (
    guards.storm,
    guards.paused,
    guards.ignored,
    guards.unverified_vm,
    not_from_driver,
    pod_wants_volume,
    slot_claimed,
    guest_mounted,
    guest_writing,
    config_out_of_step,
    guards.qemu_unresponsive,
    unknown,
    slot_damaged,
    guards.node_not_ready,
    guards.vm_locked,
    guards.vm_protected,
    guards.vm_stopped,
    guards.hotplug_disabled,
    backoff,
    guards.unconfirmed,
    guards.budget,
    guards.dry_run,
)


def judge(case: Case | Unknown) -> Hold | None:
    """The first hold, or None if the ghost may go."""
    return guards.first_hold(GUARDS, case)


def detach(turn: Turn, case: Case) -> Attempt:
    """Fence, read again, record, delete, put back on failure, record, lift."""
    tools, fences = turn.tools, list[Fence]()
    may_not_revert(tools, case.vm, case.entry)
    try:
        # With the Lease in our hands, no other attempt can still be under way.
        aftermath.close_abandoned(tools, older_than=None)
        _raise_fences(turn, case, fences)
        case = turn.confirm(case, _behind(fences, case))
        attempt = _attempt(turn, case)
        unplug = Unplug(turn, attempt.id, case.disk, case.vm, case.entry)
        turn.admit(case, lambda records: unplug.record(_with(attempt, tools, records)))
    except (StandDownError, ApiError):
        _lift(tools, fences)
        raise
    tools.announcer.starting(attempt)

    outcome, detail = unplug.run()

    counts_until = tools.clock.now() + case.policy.settings.window
    ended = replace(attempt, outcome=outcome, detail=detail, counts_until=counts_until)
    tools.store.insist(lambda records: _with(ended, tools, records))
    tools.announcer.finished(ended)
    # After `unknown` the PUT may yet land.
    is_unfinished = outcome is Outcome.FAILED and _may_go_on(tools, case, unplug)
    if outcome is not Outcome.UNKNOWN and not is_unfinished:
        _lift(tools, fences)
    return ended


def _may_go_on(tools: Tools, case: Case, unplug: Unplug) -> bool:
    """A silent QEMU may yet carry out a failed unplug, and a slow guest its eject.

    A pod would meanwhile adopt the entry, and the driver would free the slot when that pod goes.
    """
    if unplug.qemu_holds_it is not False:
        return unplug.qemu_holds_it is None
    vms = tools.observer.look({case.disk.vm}, consistent=False).vms
    vm = next((vm for vm in vms if vm.vm.id == case.disk.vm), None)
    if vm is None or vm.qemu_responsive is False:
        return True
    # With no right to the monitor, nothing could ever show that the guest has answered.
    return vm.monitor is not None and vm.may_eject(case.volume)


def _raise_fences(turn: Turn, case: Case, raised: list[Fence]) -> None:
    for handle in sorted({pv.handle for pv in case.pvs}):
        fence = turn.tools.fences.raise_one(case.volume, handle, case.disk.k8s_node, turn.lands_by)
        if fence is None:
            taken = "a VolumeAttachment or an earlier fence took the fence's name"
            raise StandDownError(Hold(Reason.UNCONFIRMED, taken))
        raised.append(fence)


def _behind(ours: Sequence[Fence], before: Case) -> Callable[[Case], Case]:
    def without_ours(case: Case) -> Case:
        is_fenced = {pv.handle for pv in case.pvs} == {pv.handle for pv in before.pvs}
        if not is_fenced or any(fence not in case.fences for fence in ours):
            changed = "its PVs or its fences have just changed"
            raise StandDownError(Hold(Reason.UNCONFIRMED, changed))
        return replace(case, fences=[fence for fence in case.fences if fence not in ours])

    return without_ours


def _attempt(turn: Turn, case: Case) -> Attempt:
    return Attempt(
        id=uuid.uuid4().hex,
        by=turn.tools.lease.holder,
        disk=case.disk,
        drive=case.entry.drive.text,
        started_at=turn.tools.clock.now(),
        counts_until=turn.send_by + case.policy.settings.window,
        lands_by=turn.lands_by,
    )


def _with(attempt: Attempt, tools: Tools, records: Records) -> Records:
    return replace(records, ledger=records.ledger.with_attempt(attempt, tools.clock.now()))


def _lift(tools: Tools, fences: Sequence[Fence]) -> None:
    for fence in fences:
        tools.fences.lift(fence)


def _subjects(scene: Scene) -> Iterator[Subject]:
    for ghost in scene.of_kind(Kind.GHOST):
        yield Subject(scene.disk(ghost), PLAN, Case.aim, ghost.detail, ghost)


def _case(matter: Matter) -> Case:
    ghost, slot, volume = matter.finding, matter.slot, matter.volume
    assert ghost is not None
    assert slot is not None
    assert volume is not None
    return Case(
        ghost=ghost,
        disk=matter.disk,
        vm=matter.vm,
        status=matter.status,
        entry=matter.vm.config.entries[slot],
        volume=volume,
        pvs=matter.pvs,
        pods=matter.pods,
        nodeless_attachments=matter.cluster.nodeless_attachments,
        fences=matter.fences,
        sighting=matter.sighting,
        storm_seen_at=matter.storm_seen_at,
        ledger=matter.ledger,
        policy=matter.policy,
        now=matter.now,
        journal=matter.journal,
        is_surveyed=matter.is_surveyed,
    )


PLAN = Plan(GUARDS, detach, _case, needs_qemu=True)
ACTION = Action(DETACH, frozenset({GHOST_ALERT}), _subjects, aftermath.standing, aftermath.tidy)
