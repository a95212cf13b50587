"""One detach, in six steps. The webhook and the command line both come through here."""

import uuid
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from csi_ghost._records.ledger import Attempt, Ledger, Outcome
from csi_ghost.clock import Clock
from csi_ghost.errors import ApiError, Unknown, or_unknown
from csi_ghost.kube.objects import Fence
from csi_ghost.logs import log
from csi_ghost.observer import Observer
from remediator._acting.fences import Fences
from remediator._acting.unplug import unplug
from remediator._deciding.case import Case
from remediator._deciding.guards import Hold, Reason, judge
from remediator._remembering.lease import Lease
from remediator._remembering.store import LedgerStore
from remediator.announcer import Announcer

# The PUT goes out only while the read behind it is this young,
_FRESH_FOR = 10
# and only this soon after the fence went up.
_SEND_WITHIN = 30
# We assume that no PUT takes effect later than this after it was sent.
_LANDS_WITHIN = 15 * 60


class _StandDownError(Exception):
    """Nothing was recorded or sent. `hold` is None if the disk is no longer a ghost."""

    def __init__(self, hold: Hold | None) -> None:
        self.hold = hold


class Detacher:
    def __init__(
        self,
        observer: Observer,
        store: LedgerStore,
        lease: Lease,
        fences: Fences,
        announcer: Announcer,
        clock: Clock,
    ) -> None:
        self._observer = observer
        self._store = store
        self._lease = lease
        self._fences = fences
        self._announcer = announcer
        self._clock = clock

    def detach(
        self, case: Case, look_again: Callable[[], Case | Unknown | None]
    ) -> Attempt | Hold | None:
        """The caller holds the Lease, and `case` has passed every guard."""
        send_by = self._clock.now() + _SEND_WITHIN
        fences: list[Fence] = []
        try:
            self._raise_fences(case, send_by + _LANDS_WITHIN, fences)
            read_at = self._clock.uptime()
            case = _cleared_again(case, look_again(), fences)
            attempt = self._record(case, send_by)
        except (_StandDownError, ApiError) as stop:
            self._lift(fences)
            return Hold(Reason.UNKNOWN, str(stop)) if isinstance(stop, ApiError) else stop.hold

        if obstacle := self._obstacle(read_at, send_by):
            outcome, detail = Outcome.REJECTED, f"nothing was sent: {obstacle}"
        else:
            outcome, detail = unplug(self._observer.proxmox(case.disk.pve_cluster), case)

        counts_until = self._clock.now() + case.policy.settings.window
        attempt = replace(attempt, outcome=outcome, detail=detail, counts_until=counts_until)
        self._record_outcome(attempt)
        # After `unknown` the PUT may yet land, so the fence stays even if the disk is gone.
        if outcome is not Outcome.UNKNOWN:
            self._lift(fences)
        return attempt

    def _raise_fences(self, case: Case, until: float, raised: list[Fence]) -> None:
        for handle in sorted({pv.handle for pv in case.pvs}):
            fence = self._fences.raise_one(case.volume, handle, case.disk.k8s_node, until)
            if fence is None:
                taken = "a VolumeAttachment or an earlier fence took the fence's name"
                raise _StandDownError(Hold(Reason.UNCONFIRMED, taken))
            raised.append(fence)

    def _record(self, case: Case, send_by: float) -> Attempt:
        now = self._clock.now()
        attempt = Attempt(
            id=uuid.uuid4().hex,
            by=self._lease.holder,
            disk=case.disk,
            drive=case.entry.drive.text,
            started_at=now,
            counts_until=send_by + case.policy.settings.window,
            lands_by=send_by + _LANDS_WITHIN,
        )

        def admit(ledger: Ledger) -> Ledger:
            # Inside the compare-and-swap, so that no pause or other attempt can slip past.
            if hold := judge(replace(case, ledger=ledger)):
                raise _StandDownError(hold)
            return ledger.with_attempt(attempt, now)

        self._store.update(admit)
        self._announcer.starting(attempt)
        return attempt

    def _obstacle(self, read_at: float, send_by: float) -> str | None:
        is_ours = or_unknown(self._lease.renew)
        if isinstance(is_ours, Unknown):
            return is_ours.cause
        if not is_ours:
            return "another process has taken the Lease"
        if self._clock.uptime() - read_at >= _FRESH_FOR or self._clock.now() >= send_by:
            return f"the last read of the VM and Kubernetes is over {_FRESH_FOR}s old"
        return None

    def _record_outcome(self, attempt: Attempt) -> None:
        try:
            self._store.update(lambda ledger: ledger.with_attempt(attempt, self._clock.now()))
        except ApiError as error:
            log.error("cannot record the outcome; the ledger will call it unknown", cause=error)
        self._announcer.finished(attempt)

    def _lift(self, fences: Sequence[Fence]) -> None:
        for fence in fences:
            self._fences.lift(fence)


def _cleared_again(before: Case, case: Case | Unknown | None, ours: Sequence[Fence]) -> Case:
    if case is None:
        raise _StandDownError(None)
    if isinstance(case, Unknown):
        raise _StandDownError(judge(case))
    is_fenced = {pv.handle for pv in case.pvs} == {pv.handle for pv in before.pvs}
    if not is_fenced or any(fence not in case.fences for fence in ours):
        raise _StandDownError(Hold(Reason.UNCONFIRMED, "its PVs or its fences have just changed"))
    case = replace(case, fences=[fence for fence in case.fences if fence not in ours])
    if hold := judge(case):
        raise _StandDownError(hold)
    return case
