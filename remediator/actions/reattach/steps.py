"""The steps of a reattach. Each rests on a consistent read, and is recorded before it is taken."""

from msgspec.structs import replace

from csi_ghost.errors import ApiError
from csi_ghost.ledger.journal import Act, Ending
from csi_ghost.ledger.ledger import Outcome
from csi_ghost.permissions import ATTACHMENTS
from remediator.action import Result
from remediator.actions.reattach.state import State, Step
from remediator.case import Hold, Matter, Reason
from remediator.turn import Turn
from remediator.writes import placeholder
from remediator.writes.unplug import Unplug, may_not_revert


def start(turn: Turn, case: Matter) -> Result:
    case = turn.confirm(case)
    has_entry = State.of(case.vm, case.disk.volume).entries
    return _patch(turn, case, _new(turn, case, Step.CLEAR if has_entry else Step.HAND_BACK))


def clear(turn: Turn, case: Matter) -> Result:
    """With no metadata, the kubelet cannot mount the slot's next disk."""
    case = turn.confirm(case)
    return _patch(turn, case, _at(case, Step.CLEAR))


def remove(turn: Turn, case: Matter) -> Result:
    """The driver would adopt the entry as it is, so it goes, or is covered if its slot leaks."""
    may_not_revert(turn.tools, case.vm, State.of(case.vm, case.disk.volume).entries[0])
    case = turn.confirm(case)
    state = State.of(case.vm, case.disk.volume)
    entry, act = state.entries[0], replace(_at(case, Step.REMOVE), lands_by=turn.lands_by)
    if state.is_poisoned:
        cover = replace(
            placeholder.draft(turn, case), disk=replace(case.disk, slot=str(entry.slot))
        )
        turn.record(case, act, cover)
        cover = placeholder.place(turn, case, cover, entry.slot)
        is_open, is_rejected = cover.outcome is None, cover.outcome is Ending.REJECTED
        detail = cover.detail
    else:
        unplug = Unplug(turn, act.id, replace(case.disk, slot=str(entry.slot)), case.vm, entry)
        turn.record(case, act, also=unplug.record)
        outcome, detail = unplug.run()
        is_open, is_rejected = outcome is Outcome.UNKNOWN, outcome is Outcome.REJECTED
    if is_open:
        return turn.reach(act, Step.REMOVE, detail=detail)
    return turn.reach(
        act, Step.SETTLE if is_rejected else Step.HAND_BACK, lands_by=0, detail=detail
    )


def hand_back(turn: Turn, case: Matter) -> Result:
    """The driver publishes again. If the entry is still there, that only restores the metadata."""
    case = turn.confirm(case)
    act = _at(case, Step.HAND_BACK) if case.act else _new(turn, case, Step.HAND_BACK, False)
    return _patch(turn, case, act)


def conclude(turn: Turn, case: Matter) -> Result:
    case = turn.confirm(case)
    state, act = State.of(case.vm, case.disk.volume), case.act
    assert act is not None
    turn.record(case, act)
    va = state.attachment
    if va and state.is_cured:
        return turn.finish(case, act, Ending.DONE, f"the disk is in {va.slot}", "Reattached")
    if va is None or va.uid != act.attachment_uid or va.deleted_at is not None:
        detail = "its attachment has gone, so the driver starts afresh"
        return turn.finish(case, act, Ending.DONE, detail, "Reattached")
    if not va.attached:
        trouble = f"the driver has not attached it: {va.error or 'it gave no error'}"
    elif va.has_metadata:
        trouble = "the guest still has no disk"
    else:
        trouble = "it was not safe to hand the attachment back, so it has no metadata"
    return turn.finish(case, act, Ending.FAILED, "; ".join(filter(None, (trouble, act.detail))))


def _new(turn: Turn, case: Matter, step: Step, is_capped: bool = True) -> Act:
    state, act = State.of(case.vm, case.disk.volume), turn.draft(case, step, is_capped=is_capped)
    assert state.attachment is not None
    drive = state.entries[0].drive.text if state.entries else ""
    return replace(act, attachment_uid=state.attachment.uid, drive=drive)


def _at(case: Matter, step: Step) -> Act:
    assert case.act is not None
    return replace(case.act, step=step, step_at=case.now)


def _patch(turn: Turn, case: Matter, act: Act) -> Result:
    va = State.of(case.vm, case.disk.volume).attachment
    assert va is not None
    is_clearing = act.step == Step.CLEAR
    status: dict[str, object] = {"attached": is_clearing, "attachmentMetadata": None}
    body = {"metadata": {"uid": va.uid, "resourceVersion": va.resource_version}, "status": status}
    turn.record(case, act)
    trouble, is_certain = turn.obstacle(), True
    try:
        if not trouble:
            turn.tools.observer.kube.patch(ATTACHMENTS, va.name, body, subresource="status")
            return turn.reach(act, Step.SETTLE if is_clearing else Step.ATTACH)
    except ApiError as error:
        trouble, is_certain = str(error), not error.was_sent or 0 < (error.status or 0) < 500
        if case.act is None and is_certain and error.status not in (None, 404, 409, 429):
            return turn.finish(case, act, Ending.FAILED, trouble)
    if case.act is None and is_certain:
        return turn.finish(case, act, Ending.REJECTED, trouble)
    return Hold(Reason.UNKNOWN, trouble)  # A later look takes the step again, if it must.
