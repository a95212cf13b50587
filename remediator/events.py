"""Tells people what was done and what is held: in the log, and as Events on Node and claim."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from itertools import islice

from msgspec import Struct

from csi_ghost.clock import Clock, rfc3339
from csi_ghost.errors import ApiError
from csi_ghost.hazards.reasons import Reason
from csi_ghost.kube.objects import Pod
from csi_ghost.kube.writer import Kube
from csi_ghost.ledger.entries import DETACH, Attempt, Disk, Exposure, Outcome
from csi_ghost.logs import log
from csi_ghost.permissions import EVENTS
from csi_ghost.text import one_line
from remediator.case import Hold

_BATCH = 40
_BACKLOG = 4000
_ROUTINE = (Reason.UNCONFIRMED, Reason.BUDGET, Reason.PAUSED, Reason.IGNORED, Reason.DRY_RUN)
# An Event's reason for a success, by action or by step. Any other is `<Action>Done`.
_SUCCESSES = {
    "reattach": "Reattached",
    "quarantine": "SlotQuarantined",
    "release": "SlotReleased",
    "lower": "AttachLimitLowered",
    "raise": "AttachLimitRestored",
}
_OF_A_DETACH = {
    Outcome.DETACHED: ("GhostDetached", "Detached"),
    Outcome.FAILED: ("GhostDetachFailed", "Failed to detach"),
    Outcome.REJECTED: ("GhostDetachRejected", "Did not detach"),
    Outcome.UNKNOWN: ("GhostDetachUnknown", "May have detached"),
}


class _Event(Struct, frozen=True):
    about: Mapping[str, str]
    reason: str
    message: str
    is_warning: bool
    at: float


class Announcer:
    """Events wait in a queue for `flush`, so that a slow API server cannot delay an action."""

    def __init__(self, kube: Kube, clock: Clock, on_end: Callable[[Attempt], object]) -> None:
        self._on_end = on_end
        self._kube = kube
        self._clock = clock
        self._reasons: dict[str, dict[Disk, Reason]] = {}
        self._queue: dict[str, _Event] = {}

    def holding(self, holds: Mapping[Disk, Hold], action: str) -> None:
        """Announce those whose reason has changed."""
        known = self._reasons.get(action, {})
        for disk, hold in holds.items():
            if known.get(disk) is hold.reason:
                continue
            log.info("held", action=action, reason=hold.reason, detail=hold.detail, **_fields(disk))
            topic = hold.reason if action == DETACH else f"{action}/{hold.reason}"
            reason, message = _held(action, disk, hold)
            self._queue |= self._events(disk, topic, reason, message, hold.reason not in _ROUTINE)
        self._reasons[action] = {disk: hold.reason for disk, hold in holds.items()}
        self._queue = dict(islice(self._queue.items(), _BACKLOG))

    def starting(self, attempt: Attempt) -> None:
        fields = {"drive": attempt.drive or None, **_fields(attempt.disk)}
        if attempt.action == DETACH:
            log.info("detaching", id=attempt.id, **fields)
        else:
            log.info(attempt.action, step=attempt.step or None, **fields)

    def ended(self, attempt: Attempt) -> None:
        self._on_end(attempt)
        say = log.error if attempt.went_wrong else log.info
        fields = {"action": attempt.action, "outcome": attempt.outcome, "detail": attempt.detail}
        undo = _undo(attempt) if attempt.outcome is Outcome.DETACHED else None
        say("attempt finished", undo=undo, **fields, **_fields(attempt.disk))
        is_rejected = attempt.outcome is Outcome.REJECTED
        if attempt.action == DETACH or not is_rejected:
            # Rejections can go on for long, so they share one Event.
            topic = "rejected" if is_rejected else attempt.id
            events = self._events(attempt.disk, topic, *_ending(attempt), attempt.went_wrong)
            self._queue = events | self._queue  # Ahead of the holds: it says how to undo.

    def exposed(self, exposure: Exposure) -> None:
        disk = exposure.disk
        log.error("a slot is exposed; cordon the node", detail=exposure.danger, **_fields(disk))
        message = (
            f"Our delete has left {disk.slot} of {disk.vm} exposed: {exposure.danger}. "
            f"Cordon {disk.k8s_node}, then run `ghostctl explain` on it."
        )
        events = self._events(disk, f"{exposure.attempt}/exposed", "SlotExposed", message, True)
        self._queue = events | self._queue

    def refused(self, refusal: Attempt, pods: Iterable[Pod]) -> None:
        disk, is_live = refusal.disk, refusal.outcome is Outcome.REFUSED
        log.warning("attach refused", dry_run=not is_live, detail=refusal.detail, **_fields(disk))
        reason = "AttachRefused" if is_live else "AttachWouldRefuse"
        verb = "Refused" if is_live else "In a live run, csi-ghost would have refused"
        message = f"{verb} the attach of {disk.volume} to {disk.vm}: {refusal.detail}."
        topic = f"{refusal.attachment_uid}/{refusal.detail}"
        self._queue = self._events(disk, topic, reason, message, True, pods) | self._queue

    def flush(self) -> bool:
        """Send a batch. True if more are waiting and the API server is taking them."""
        for name, event in list(islice(self._queue.items(), _BATCH)):
            try:
                self._send(name, event)
            except ApiError as error:
                log.warning("cannot emit an Event", cause=error)
                if error.status not in (400, 403, 404, 422):
                    return False
            del self._queue[name]
        return bool(self._queue)

    def _events(
        self,
        disk: Disk,
        topic: str,
        reason: str,
        message: str,
        is_warning: bool,
        pods: Iterable[Pod] = (),
    ) -> dict[str, _Event]:
        """Named after their topic, so that replicas and repeats share one Event."""
        objects = [{"kind": "Node", "name": disk.k8s_node, "uid": disk.node_uid}]
        if disk.claim:
            claim = {"name": disk.claim, "namespace": disk.claim_namespace, "uid": disk.claim_uid}
            objects.append({"kind": "PersistentVolumeClaim", **claim})
        objects += (
            {"kind": "Pod", "name": p.name, "namespace": p.namespace, "uid": p.uid} for p in pods
        )
        events = {}
        for about in objects:
            digest = hashlib.sha256(
                f"{disk}{topic}{about['kind']}{about['uid']}".encode()
            ).hexdigest()
            event = _Event(about, reason, message, is_warning, self._clock.now())
            events[f"csi-ghost.{digest[:20]}"] = event
        return events

    def _send(self, name: str, event: _Event) -> None:
        namespace = event.about.get("namespace", "default")
        latest = {"message": event.message, "lastTimestamp": rfc3339(event.at)}
        body = {
            "metadata": {"name": name},
            "involvedObject": {"apiVersion": "v1", **event.about},
            "reason": event.reason,
            "type": "Warning" if event.is_warning else "Normal",
            "source": {"component": "csi-ghost"},
            "firstTimestamp": rfc3339(event.at),
            "count": 1,
            **latest,
        }
        try:
            self._kube.create(EVENTS, body, namespace)
        except ApiError as error:
            if error.status != 409:
                raise
            self._kube.patch(EVENTS, name, latest, namespace)


def _place(disk: Disk) -> str:
    where = f"{disk.slot} of {disk.vm}" if disk.slot else str(disk.vm)
    return f"{disk.volume} in {where}" if disk.volume else where


def _ending(attempt: Attempt) -> tuple[str, str]:
    """The reason and the message of its Event."""
    action, detail = attempt.action, one_line(attempt.detail)
    if action != DETACH:
        success = _SUCCESSES.get(attempt.step) or _SUCCESSES.get(action, f"{action.title()}Done")
        reason = f"{action.title()}Failed" if attempt.went_wrong else success
        return reason, f"{action} of {_place(attempt.disk)}: {detail}. {attempt.why}"
    reason, verb = _OF_A_DETACH[attempt.outcome or Outcome.UNKNOWN]
    message = f"{verb} {_name(attempt.disk)}: {detail}."
    if attempt.outcome is not Outcome.REJECTED:
        message += f" It was {attempt.drive}."
    if attempt.outcome in (Outcome.DETACHED, Outcome.UNKNOWN):
        message += f" To undo: {_undo(attempt)}"
    return reason, message


def _undo(attempt: Attempt) -> str:
    """Not a bare `qm set`, which would unplug whatever has taken the slot since."""
    return f"ghostctl undo {attempt.id} --apply"


def _held(action: str, disk: Disk, hold: Hold) -> tuple[str, str]:
    """The reason and the message of its Event."""
    if action != DETACH:
        reason = "ActionWouldRun" if hold.reason is Reason.DRY_RUN else "ActionHeld"
        return reason, f"Holding {action} of {_place(disk)} ({hold.reason}): {hold.detail}."
    if hold.reason is Reason.DRY_RUN:
        return "GhostWouldDetach", f"Would detach {_name(disk)} (dry_run)."
    return "GhostHeld", f"Holding {_name(disk)} ({hold.reason}): {hold.detail}."


def _name(disk: Disk) -> str:
    return f"ghost {_place(disk)}"


def _fields(disk: Disk) -> dict[str, object]:
    return {
        "pve_cluster": disk.pve_cluster,
        "vmid": disk.vmid,
        "k8s_node": disk.k8s_node,
        "slot": disk.slot or None,
        "volume": disk.volume or None,
    }
