"""The writes of a reattach, one for each turn."""

from msgspec.structs import replace

from csi_ghost.errors import ApiError
from csi_ghost.hazards.reasons import Reason
from csi_ghost.ledger.entries import Attempt, Outcome
from csi_ghost.permissions import ATTACHMENTS
from remediator.action import Write
from remediator.actions.reattach.stages import Stage
from remediator.case import Case, Hold
from remediator.tools import Tools
from remediator.writes import placeholder
from remediator.writes.unplug import Unplug


def start(tools: Tools, case: Case, new: Attempt) -> Write:
    step = Stage.CLEAR if case.volume_in_vm.entries else Stage.HAND_BACK
    return _patch(tools, case, _first(case, new, step))


def clear(tools: Tools, case: Case, _: Attempt) -> Write:
    """With no metadata, the kubelet cannot mount the slot's next disk."""
    return _patch(tools, case, _at(case, Stage.CLEAR))


def remove(tools: Tools, case: Case, new: Attempt) -> Write:
    """The driver would adopt the entry as it is, so it goes, or is covered if its slot leaks."""
    state = case.volume_in_vm
    entry = state.entries[0]
    attempt = replace(_at(case, Stage.REMOVE), lands_by=new.lands_by, drive=entry.drive.text)

    def after(outcome: Outcome | None, detail: str) -> Attempt:
        if outcome in (None, Outcome.UNKNOWN):
            return replace(attempt, detail=detail)
        if outcome is Outcome.REJECTED:
            return replace(attempt, step=Stage.SETTLE, lands_by=0, detail=detail, drive="")
        return replace(attempt, step=Stage.HAND_BACK, lands_by=0, detail=detail)

    if not state.is_poisoned:
        unplug = Unplug(tools, attempt, case.vm, entry)
        return Write(attempt, lambda: after(*unplug.run()), exposure=unplug.exposure)
    cover = placeholder.draft(new, entry.slot)

    def send() -> Attempt:
        placed = tools.record(placeholder.place(tools, case.vm, cover))
        # With only the boot order left to mend, the driver already skips the slot.
        return after(placed.outcome if placed.lands_by else Outcome.DONE, placed.detail)

    return Write(attempt, send, companion=cover)


def hand_back(tools: Tools, case: Case, new: Attempt) -> Write:
    """The driver publishes again. If the entry is still there, that only restores the metadata."""
    if case.attempt:
        return _patch(tools, case, _at(case, Stage.HAND_BACK))
    return _patch(tools, case, _first(case, replace(new, counts_until=0), Stage.HAND_BACK))


def conclude(_: Tools, case: Case, _new: Attempt) -> Attempt:
    state, attempt = case.volume_in_vm, case.attempt
    assert attempt is not None
    va = state.attachment
    if va and state.is_cured:
        return attempt.ended(Outcome.DONE, f"the disk is in {va.slot}")
    if va is None or va.uid != attempt.attachment_uid or va.deleted_at is not None:
        return attempt.ended(Outcome.DONE, "its attachment has gone, so the driver starts afresh")
    if va.is_refused:
        return attempt.ended(Outcome.DONE, "the driver has it again, and the attach check holds it")
    if not va.attached:
        trouble = f"the driver has not attached it: {va.error or 'it gave no error'}"
    elif va.has_metadata:
        trouble = "the guest still has no disk"
    else:
        trouble = "it was not safe to hand the attachment back, so it has no metadata"
    return attempt.ended(Outcome.FAILED, "; ".join(filter(None, (trouble, attempt.detail))))


def _first(case: Case, new: Attempt, step: Stage) -> Attempt:
    state = case.volume_in_vm
    assert state.attachment is not None
    return replace(new, step=step, attachment_uid=state.attachment.uid, lands_by=0)


def _at(case: Case, step: Stage) -> Attempt:
    assert case.attempt is not None
    return replace(case.attempt, step=step, step_at=case.now)


def _patch(tools: Tools, case: Case, attempt: Attempt) -> Write:
    va = case.volume_in_vm.attachment
    assert va is not None
    is_clearing = attempt.step == Stage.CLEAR
    status: dict[str, object] = {"attached": is_clearing, "attachmentMetadata": None}
    body = {"metadata": {"uid": va.uid, "resourceVersion": va.resource_version}, "status": status}

    def send() -> Attempt | Hold:
        try:
            tools.observer.kube.patch(ATTACHMENTS, va.name, body, subresource="status")
        except ApiError as error:
            is_certain = not error.was_sent or 0 < (error.status or 0) < 500
            if case.attempt or not is_certain:
                return Hold(Reason.UNKNOWN, str(error))  # A later look takes the step again.
            is_passing = error.status in (None, 404, 409, 429)
            return attempt.ended(Outcome.REJECTED if is_passing else Outcome.FAILED, str(error))
        return replace(attempt, step=Stage.SETTLE if is_clearing else Stage.ATTACH)

    return Write(attempt, send)
