"""The service's loop: takes requests from the ledger to the engine, and sets the pace."""

from collections.abc import Sequence

from csi_ghost._records.ledger import HeldDisk, Ledger, Request
from csi_ghost.clock import Clock
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.logs import ProblemLog, log
from csi_ghost.observer import Observer
from csi_ghost.settings import Settings
from remediator._deciding.case import Policy
from remediator._deciding.guards import Reason
from remediator.engine import Engine, Step
from remediator.metrics import Metrics
from remediator.preflight import missing_permissions

# With no work, a look only sweeps fences and keeps the health metrics true.
_IDLE_LOOK_EVERY = 60
_LONGEST_PAUSE = 60


class Worker:
    def __init__(
        self, settings: Settings, observer: Observer, metrics: Metrics, clock: Clock
    ) -> None:
        self.engine = Engine(observer, Policy(settings.remediator), clock, metrics.count_attempt)
        self.why_unready: str | None = "the first read has not finished"
        self._settings = settings
        self._observer = observer
        self._metrics = metrics
        self._clock = clock
        self._problems = ProblemLog()
        self._requests: Sequence[Request] = ()
        self._shown_holds: object = None
        self._is_permitted = False
        self._idle_until = 0.0
        self._failures = 0

    def run_once(self) -> float:
        """Returns the seconds until the next pass is due."""
        store, relaxed = self.engine.store, 3 * self.engine.poll_interval
        # An empty update creates the ledger, so that `ghostctl` can tell where the service lives.
        ledger = or_unknown(store.update, lambda current: current)
        if isinstance(ledger, Ledger):
            self._requests = ledger.open_requests(self._clock.now())
            if not self._requests and self._clock.uptime() < self._idle_until:
                self._end_pass(ledger)
                return relaxed

        step = self.engine.step([request.scope for request in self._requests], ledger)
        self._show(step)
        if isinstance(ledger, Ledger):
            ledger = self._write_back(step, ledger)
        self._check_health(step, ledger)
        self._end_pass(ledger)

        is_idle = not (self._requests or self.why_unready)
        self._idle_until = self._clock.uptime() + _IDLE_LOOK_EVERY if is_idle else 0
        if isinstance(ledger, Unknown) or step.look.report.outage:
            self._failures += 1
            return min(self.engine.poll_interval * 2.0 ** min(self._failures, 10), _LONGEST_PAUSE)
        self._failures = 0
        if step.attempt:
            return 0
        is_busy = step.waiting or any(h.reason is Reason.UNCONFIRMED for h in step.holds.values())
        return self.engine.poll_interval if is_busy else relaxed

    def _show(self, step: Step) -> None:
        unseen = [Reason.UNKNOWN for _ in step.blind_spots]
        self._metrics.show_holds([*(hold.reason for hold in step.holds.values()), *unseen])
        self._metrics.show_sources(step.look.report)

    def _write_back(self, step: Step, ledger: Ledger) -> Ledger | Unknown:
        """Retire finished requests and publish holds, if there is anything new to say."""
        now = self._clock.now()
        finished = step.finished([request.scope for request in self._requests])
        done = {request for request in self._requests if request.scope in finished}
        holds = [HeldDisk(disk, h.reason, h.detail, now) for disk, h in step.holds.items()]
        # Compared with our own last word, or two replicas that disagree would write in turns.
        shown = {(held.disk, held.reason) for held in holds}
        is_new = shown != self._shown_holds or bool(ledger.holds) != bool(holds)
        if not (done or is_new or step.attempt):
            return ledger
        written = or_unknown(
            self.engine.store.update,
            lambda current: current.without_requests(done, now).with_holds(holds),
        )
        if isinstance(written, Ledger):
            self._shown_holds = shown
            for request in done:
                log.info("request finished: it has no ghosts", request=request.scope)
        return written

    def _check_health(self, step: Step, ledger: Ledger | Unknown) -> None:
        report = step.look.report
        obstacles = [ledger.cause] if isinstance(ledger, Unknown) else []
        if report.outage:
            obstacles.append(report.outage)
        elif not self._is_permitted:
            missing = missing_permissions(self._observer, self._settings)
            self._is_permitted = missing == []
            obstacles += [] if isinstance(missing, Unknown) else missing
        self.why_unready = "; ".join(dict.fromkeys(obstacles)) or None
        unseen = (blind_spot.cause for blind_spot in step.blind_spots.values())
        self._problems.update({*obstacles, *report.unread, *unseen})

    def _end_pass(self, ledger: Ledger | Unknown) -> None:
        self._metrics.show_ledger(ledger, self._clock.now())
        self._metrics.last_pass.set(self._clock.now())
