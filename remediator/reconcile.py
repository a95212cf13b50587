"""One pass of the engine with no webhook: look, wait, detach."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from csi_ghost._records.ledger import Attempt, Disk, Outcome
from csi_ghost._records.scope import Scope
from csi_ghost.clock import Clock
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.report import Report
from remediator._deciding.case import Case
from remediator._deciding.guards import Hold, Reason
from remediator._remembering.lease import LEASE_SECONDS
from remediator.engine import Engine, Step

# How long past its wait a ghost is waited for: enough for a dead process's Lease to run out.
_OVERTIME = LEASE_SECONDS + 30
_GONE = Hold(Reason.UNCONFIRMED, "it stopped being a ghost by itself")
_NO_TURN = Hold(Reason.UNCONFIRMED, "it passed every guard, but the run ended before its turn")


class Reconciliation(Struct, frozen=True):
    """What became of each ghost that the first look found, and what could not be read."""

    report: Report
    results: Mapping[Disk, Attempt | Hold]
    unread: Sequence[str]

    def count(self, outcome: Outcome) -> int:
        return sum(isinstance(r, Attempt) and r.outcome is outcome for r in self.results.values())


def reconcile(
    engine: Engine,
    scope: Scope,
    clock: Clock,
    on_wait: Callable[[int, float], None],
    is_interrupted: Callable[[], bool],
) -> Reconciliation:
    """`on_wait` is told how many ghosts are still open, and for how many more seconds."""
    ledger = or_unknown(engine.store.read)
    step = engine.step([scope], ledger)
    report = step.look.report
    unread = [ledger.cause] if isinstance(ledger, Unknown) else []
    if blind_spot := step.blind_spots.get(scope):
        unread += report.unread or [blind_spot.cause]
    results: dict[Disk, Attempt | Hold] = dict.fromkeys(step.look.cases, _NO_TURN)
    deadline = clock.uptime() + _seconds_left(step) + _OVERTIME
    open_disks = list(results)
    while open_disks := _note(step, open_disks, results):
        if step.attempt:
            deadline = max(deadline, clock.uptime() + _seconds_left(step) + _OVERTIME)
        elif clock.uptime() > deadline:
            break
        else:
            on_wait(len(open_disks), _seconds_left(step))
            clock.sleep(engine.poll_interval)
        if is_interrupted():
            break
        step = engine.step([disk.scope for disk in open_disks], or_unknown(engine.store.read))
    while engine.announcer.flush():
        pass
    unknown = (r for r in results.values() if isinstance(r, Hold) and r.reason is Reason.UNKNOWN)
    unread += [hold.detail for hold in unknown]
    return Reconciliation(report, results, list(dict.fromkeys(unread)))


def _note(step: Step, disks: Sequence[Disk], results: dict[Disk, Attempt | Hold]) -> list[Disk]:
    """Record what the step did to these ghosts. Returns those that time may yet clear."""
    holds = {disk.key: hold for disk, hold in step.holds.items()}
    holds |= {disk.key: _NO_TURN for disk in step.waiting}
    still_open = []
    for disk in disks:
        if step.attempt and step.attempt.disk.key == disk.key:
            results[disk] = step.attempt
        elif hold := holds.get(disk.key):
            results[disk] = hold
            if hold.reason is Reason.UNCONFIRMED:
                still_open.append(disk)
        elif blind_spot := step.look.blind_spot(disk.scope):
            results[disk] = Hold(Reason.UNKNOWN, blind_spot.cause)
        else:
            results[disk] = _GONE
    return still_open


def _seconds_left(step: Step) -> float:
    unconfirmed = (d for d, hold in step.holds.items() if hold.reason is Reason.UNCONFIRMED)
    cases = (step.look.cases[disk] for disk in unconfirmed)
    waits = (c.wait - max(c.sighting.watched_for, 0) for c in cases if isinstance(c, Case))
    return max([0, *waits])
