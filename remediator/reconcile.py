"""A run of the engine with no webhook: look, wait, act."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from csi_ghost.clock import Clock
from csi_ghost.diagnosis.findings import Kind
from csi_ghost.diagnosis.report import Report
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.hazards.reasons import Reason
from csi_ghost.ledger.entries import Attempt, Disk, Outcome
from csi_ghost.ledger.scope import Scope
from remediator.case import Hold
from remediator.engine import Engine, Progress
from remediator.state.lease import LEASE_SECONDS

# How long past its wait a subject is waited for: enough for a dead process's Lease to run out.
_OVERTIME = LEASE_SECONDS + 30
# An attempt that is under way ends by itself within this, unless a write went unanswered.
_UNDER_WAY = 11 * 60
_GONE = Hold(Reason.UNCONFIRMED, "it needs nothing any more")
_NO_TURN = Hold(Reason.UNCONFIRMED, "it passed every guard, but the run ended before its turn")


class Reconciliation(Struct, frozen=True):
    """What became of each subject that the first look found, and what could not be read."""

    report: Report
    results: Mapping[Disk, Attempt | Hold]
    unread: Sequence[str]

    def count(self, outcome: Outcome) -> int:
        attempts = (r for r in self.results.values() if not isinstance(r, Hold))
        return sum(attempt.outcome is outcome for attempt in attempts)


def reconcile(
    engine: Engine,
    actions: Sequence[str],
    scope: Scope,
    clock: Clock,
    on_wait: Callable[[int, float], None],
    is_interrupted: Callable[[], bool],
) -> dict[str, Reconciliation]:
    """`on_wait` is told how many subjects are still open, and for how many more seconds."""
    survey = engine.lookout.survey
    survey.complete()
    findings = survey.report.findings if survey.report else ()
    if fenced := {f.vm for f in findings if f.kind is Kind.STALE_FENCE and f.vm}:
        # A pass judges before it tidies, and would hold a ghost for a fence that it then lifts.
        engine.tidy_up(fenced)
    ledger = or_unknown(engine.store.read)
    first = steps = engine.work({action: [scope] for action in actions}, ledger)
    results: dict[str, dict[Disk, Attempt | Hold]] = {
        action: dict.fromkeys(first[action].look.cases, _NO_TURN) for action in actions
    }
    open_disks = {action: list(results[action]) for action in actions}
    deadline = clock.uptime() + _seconds_left(steps) + _OVERTIME
    while True:
        open_disks = {a: _note(steps[a], open_disks[a], results[a]) for a in actions}
        if not (count := sum(map(len, open_disks.values()))):
            break
        if attempt := next((step.attempt for step in steps.values() if step.attempt), None):
            patience = _OVERTIME if attempt.outcome else _UNDER_WAY
            deadline = max(deadline, clock.uptime() + _seconds_left(steps) + patience)
        elif clock.uptime() > deadline:
            break
        else:
            on_wait(count, _seconds_left(steps))
            clock.sleep(engine.poll_interval)
        if is_interrupted():
            # Half a reattach leaves its pod unable to mount, so what is under way is finished.
            open_disks = {
                action: [disk for disk in disks if isinstance(results[action][disk], Attempt)]
                for action, disks in open_disks.items()
            }
            if not any(open_disks.values()):
                break
        asked = {action: [disk.scope for disk in disks] for action, disks in open_disks.items()}
        steps = engine.work(asked, or_unknown(engine.store.read))
    while engine.announcer.flush():
        pass
    unread = [ledger.cause] if isinstance(ledger, Unknown) else []
    return {a: _summed_up(first[a], scope, results[a], unread) for a in actions}


def _summed_up(
    first: Progress, scope: Scope, results: Mapping[Disk, Attempt | Hold], unread: Sequence[str]
) -> Reconciliation:
    report, causes = first.look.report, list(unread)
    if blind_spot := first.blind_spots.get(scope):
        causes += report.unread or [blind_spot.cause]
    causes += (r.detail for r in results.values() if isinstance(r, Hold) and r.reason == "unknown")
    return Reconciliation(report, results, list(dict.fromkeys(causes)))


def _note(step: Progress, disks: Sequence[Disk], results: dict[Disk, Attempt | Hold]) -> list[Disk]:
    """Record what the pass did to these subjects. Returns those that time may yet clear."""
    holds = {disk.key: hold for disk, hold in step.holds.items()}
    holds |= {disk.key: _NO_TURN for disk in step.waiting}
    under_way = {disk.key: s.attempt for disk, s in step.look.subjects.items() if s.attempt}
    still_open = []
    for disk in disks:
        hold = holds.get(disk.key)
        if step.attempt and step.attempt.disk.key == disk.key:
            results[disk] = step.attempt
            is_open = step.attempt.outcome is None
        elif attempt := under_way.get(disk.key):
            results[disk], is_open = attempt, True
        elif disk.vm in step.look.missed:
            is_open = True
        elif hold:
            results[disk], is_open = hold, hold.reason is Reason.UNCONFIRMED
        else:
            blind_spot = step.look.blind_spot(disk.scope)
            results[disk] = Hold(Reason.UNKNOWN, blind_spot.cause) if blind_spot else _GONE
            is_open = False
        if is_open:
            still_open.append(disk)
    return still_open


def _seconds_left(steps: Mapping[str, Progress]) -> float:
    cases = (
        step.look.cases[disk]
        for step in steps.values()
        for disk, hold in step.holds.items()
        if hold.reason is Reason.UNCONFIRMED and step.look.subjects[disk].attempt is None
    )
    waits = (c.wait - max(c.sighting.watched_for, 0) for c in cases if not isinstance(c, Unknown))
    return max([0, *waits])
