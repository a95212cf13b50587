"""One step of remediation: look, judge, and detach at most one ghost."""

import socket
import uuid
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from csi_ghost._records.ledger import Attempt, Disk, Ledger, Outcome
from csi_ghost._records.scope import Scope
from csi_ghost.clock import Clock
from csi_ghost.errors import ApiError, Unknown, or_unknown
from csi_ghost.kube.objects import Cluster
from csi_ghost.observer import Observer
from remediator._acting.detach import Detacher
from remediator._acting.fences import Fences
from remediator._deciding.case import Case, Policy
from remediator._deciding.guards import Hold, Reason, judge
from remediator._deciding.look import Look
from remediator._deciding.lookout import Watch
from remediator._remembering.lease import LEASE_SECONDS, Lease
from remediator._remembering.store import LedgerStore
from remediator.announcer import Announcer


class Step(Struct, frozen=True):
    """`waiting` are ghosts that passed every guard, and whose turn has not come yet."""

    look: Look
    holds: Mapping[Disk, Hold]
    waiting: Sequence[Disk]
    attempt: Attempt | None
    blind_spots: Mapping[Scope, Unknown]

    def finished(self, scopes: Sequence[Scope]) -> set[Scope]:
        """Those of the step's scopes that it proved to have no ghost."""
        return self.look.without_ghosts(scopes) - self.blind_spots.keys()


class Engine:
    def __init__(
        self,
        observer: Observer,
        policy: Policy,
        clock: Clock,
        on_outcome: Callable[[Outcome], object] = lambda _: None,
    ) -> None:
        kube = observer.kube
        self.store = LedgerStore(kube)
        self.announcer = Announcer(kube, clock, on_outcome)
        # Several looks to a wait, however short it is set.
        self.poll_interval = min(max(policy.settings.confirm_after / 6, 0.2), 5)
        self._policy = policy
        self._clock = clock
        self._watch = Watch(observer, policy, clock)
        self._fences = Fences(kube)
        self._lease = Lease(kube, f"{socket.gethostname()}/{uuid.uuid4().hex[:8]}", clock)
        self._detacher = Detacher(
            observer, self.store, self._lease, self._fences, self.announcer, clock
        )

    def step(self, scopes: Sequence[Scope], ledger: Ledger | Unknown) -> Step:
        look = self._watch.look(scopes, ledger)
        holds, cleared = {}, []
        for disk, case in look.cases.items():
            if hold := judge(case):
                holds[disk] = hold
            elif isinstance(case, Case):
                cleared.append(case)
        step = Step(look, holds, [case.disk for case in cleared], None, look.blind_spots(scopes))
        if self._policy.read_only:
            return step

        self._tidy(look, ledger)
        if cleared:
            step = self._take_turn(step, cleared[0], scopes)
        self.announcer.holding(step.holds)
        self.announcer.flush()
        return step

    def _take_turn(self, step: Step, case: Case, scopes: Sequence[Scope]) -> Step:
        has_lease = or_unknown(self._lease.acquire)
        if isinstance(has_lease, Unknown):
            held = dict.fromkeys(step.waiting, Hold(Reason.UNKNOWN, has_lease.cause))
            return replace(step, holds={**step.holds, **held}, waiting=[])
        if not has_lease:
            return step

        result = self._detach(case, scopes)
        # This ghost is confirmed anew before it is tried again. So are all those of a VM that
        # rejected it, which has no back-off and could otherwise keep other VMs from their turn.
        is_busy = isinstance(result, Attempt) and result.outcome is Outcome.REJECTED
        same_vm = [disk for disk in step.look.cases if disk.vm == case.disk.vm]
        self._watch.restart_waits(same_vm if is_busy else [case.disk])
        step = replace(step, waiting=step.waiting[1:])
        if isinstance(result, Hold):
            return replace(step, holds={**step.holds, case.disk: result})
        return replace(step, attempt=result)

    def _detach(self, case: Case, scopes: Sequence[Scope]) -> Attempt | Hold | None:
        disk = case.disk

        def look_again() -> Case | Unknown | None:
            look = self._watch.look_at({disk.vm}, scopes, or_unknown(self.store.read))
            return look.cases.get(disk) or look.blind_spot(disk.scope)

        try:
            # With the Lease in our hands, no other attempt can still be under way.
            self._close_abandoned(older_than=None)
            return self._detacher.detach(case, look_again)
        except ApiError as error:
            return Hold(Reason.UNKNOWN, str(error))
        finally:
            self._lease.release()

    def _tidy(self, look: Look, ledger: Ledger | Unknown) -> None:
        """What fails here is tried again at the next step."""
        if isinstance(cluster := look.report.snapshot.cluster, Cluster):
            self._fences.sweep(cluster.fences, self._clock.now())
        if isinstance(ledger, Unknown):
            return
        if (seen_at := self._watch.storm_seen_at) and seen_at > (ledger.storm_seen_at or 0):
            or_unknown(self.store.update, lambda current: current.with_storm(seen_at))
        if any(attempt.outcome is None for attempt in ledger.attempts):
            or_unknown(self._close_abandoned, older_than=2 * LEASE_SECONDS)

    def _close_abandoned(self, older_than: float | None) -> None:
        """A process that died in mid-attempt may have sent its PUT, so the outcome is unknown."""
        now = self._clock.now()
        closed: list[Attempt] = []

        def close(ledger: Ledger) -> Ledger:
            closed[:] = [
                replace(a, outcome=Outcome.UNKNOWN, detail=f"{a.by} never recorded an outcome")
                for a in ledger.attempts
                if a.outcome is None and (older_than is None or now - a.started_at > older_than)
            ]
            for attempt in closed:
                ledger = ledger.with_attempt(attempt, now)
            return ledger

        self.store.update(close)
        for attempt in closed:
            self.announcer.finished(attempt)
