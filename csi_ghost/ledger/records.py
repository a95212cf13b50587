"""The ledger and the journal as one: every action's requests, attempts, holds and budget."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

from msgspec import Struct, field
from msgspec.structs import replace

from csi_ghost.durations import format_duration
from csi_ghost.ledger.journal import Act, Ending, Held, Journal, Presence
from csi_ghost.ledger.ledger import Attempt, HeldDisk, Ledger, Request
from csi_ghost.ledger.scope import Scope
from csi_ghost.text import counted

DETACH = "detach"
GHOST_ALERT = "CsiGhostDisk"
# The service writes its presence this often, and at once when it changes.
PRESENCE_EVERY = 15 * 60

_FAILURE_SHOWN_FOR = 3600


class Mode(Struct, frozen=True):
    """What the service is doing, as far as the records tell.

    `state` is one of absent, not_ready, storm, paused, dry_run and live. `notes` are what holds
    only a part of the work.
    """

    state: str
    summary: str
    notes: Sequence[str]
    presence: Presence | None


class Records(Struct, frozen=True):
    ledger: Ledger = field(default_factory=Ledger)
    journal: Journal = field(default_factory=Journal)

    def requests(self, now: float) -> Mapping[str, Sequence[Request]]:
        """The open ones, by alert name."""
        stored = {GHOST_ALERT: self.ledger.requests, **self.journal.requests}
        return {alert: [r for r in kept if r.is_open(now)] for alert, kept in stored.items()}

    def attempts(self) -> list[Act]:
        """Of every action, oldest first."""
        acts = [*map(as_act, self.ledger.attempts), *self.journal.acts]
        return sorted(acts, key=lambda act: act.started_at)

    def history(self) -> list[Act]:
        """What was done, and what a dry run would have done, oldest first."""
        return sorted([*self.attempts(), *self.journal.rehearsals], key=lambda act: act.started_at)

    def holds(self) -> list[Held]:
        ghosts = (Held(DETACH, h.disk, h.reason, h.detail, h.since) for h in self.ledger.holds)
        return [*ghosts, *self.journal.holds]

    def failures(self, now: float) -> list[Act]:
        """The recent attempts that went wrong, and that no later one made good."""
        ended = (act for act in self.attempts() if act.outcome not in (None, Ending.REJECTED))
        latest = {(act.action, act.disk.key): act for act in ended}
        return [a for a in latest.values() if a.went_wrong and now - a.step_at < _FAILURE_SHOWN_FOR]

    def budget_left(self, action: str, cap: int, window: float, now: float) -> int:
        if action == DETACH:
            return self.ledger.budget_left(cap, window, now)
        return max(cap - sum(a.counts_at(now, window) for a in self.journal.acts_of(action)), 0)

    def mode(self, now: float) -> Mode:
        ledger, presence = self.ledger, self.journal.presence
        pauses = ledger.active_pauses(now)
        notes = [f"Paused for {p.scope}, by {p.by}: {p.reason}" for p in pauses]
        if backoffs := ledger.active_backoffs(now):
            notes.append(f"Backing off from {counted(len(backoffs), 'VM')} after a failed detach.")
        if presence is None:
            return Mode("absent", "No remediator has said that it runs.", notes, None)
        notes += [
            f"The cap on {action} is spent."
            for action in presence.actions
            if not self.budget_left(action, presence.max_detaches, presence.window, now)
        ]
        actions = ", ".join(presence.actions) or "no action"
        if (age := now - presence.seen_at) > 2 * PRESENCE_EVERY:
            state, summary = "absent", f"No remediator has run for {format_duration(age)}."
        elif presence.obstacle:
            state, summary = "not_ready", f"Not ready: {presence.obstacle}"
        elif left := ledger.storm_left(now):
            state, summary = "storm", f"Storm: all work is held for {format_duration(left)} more."
        elif any(pause.scope == Scope() for pause in pauses):
            state, summary = "paused", "Paused: it starts nothing until `ghostctl resume`."
        elif presence.dry_run:
            state, summary = "dry_run", f"Dry run of {actions}: it changes nothing."
        else:
            state, summary = "live", f"Live: it carries out {actions}."
        return Mode(state, summary, notes, presence)

    def with_alerts(
        self, alert: str, firing: Iterable[Scope], resolved: Collection[Scope], now: float
    ) -> Self:
        if alert == GHOST_ALERT:
            return replace(self, ledger=self.ledger.with_alerts(firing, resolved, now))
        return replace(self, journal=self.journal.with_alerts(alert, firing, resolved, now))

    def without_requests(self, alert: str, done: Collection[Request], now: float) -> Self:
        if alert == GHOST_ALERT:
            return replace(self, ledger=self.ledger.without_requests(done, now))
        return replace(self, journal=self.journal.without_requests(alert, done, now))

    def with_holds(self, holds: Sequence[Held]) -> Self:
        ghosts = (
            HeldDisk(h.disk, h.reason, h.detail, h.since) for h in holds if h.action == DETACH
        )
        others = (held for held in holds if held.action != DETACH)
        return replace(
            self, ledger=self.ledger.with_holds(ghosts), journal=self.journal.with_holds(others)
        )


def as_act(attempt: Attempt | Act) -> Act:
    if isinstance(attempt, Act):
        return attempt
    return Act(
        id=attempt.id,
        action=DETACH,
        by=attempt.by,
        disk=attempt.disk,
        started_at=attempt.started_at,
        why="It took a slot but had no VolumeAttachment.",
        outcome=Ending(attempt.outcome) if attempt.outcome else None,
        detail=attempt.detail,
        step_at=attempt.started_at,
        counts_until=attempt.counts_until,
        lands_by=attempt.lands_by,
        drive=attempt.drive,
    )
