"""What the remediator is doing, as far as the ledger tells."""

from collections.abc import Sequence

from msgspec import Struct

from csi_ghost.durations import format_duration
from csi_ghost.ledger.entries import Presence
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.ledger.scope import Scope
from csi_ghost.text import counted

# The service writes its presence this often, and at once when it changes.
PRESENCE_EVERY = 15 * 60


class Mode(Struct, frozen=True):
    """`state` is absent, not_ready, storm, paused, dry_run or live.

    `notes` are what holds only a part of the work.
    """

    state: str
    summary: str
    notes: Sequence[str]
    presence: Presence | None


def mode_of(ledger: Ledger, now: float) -> Mode:
    presence, pauses = ledger.presence, ledger.active_pauses(now)
    notes = [f"Paused for {p.scope}, by {p.by}: {p.reason}" for p in pauses]
    if backoffs := ledger.active_backoffs(now):
        notes.append(f"Backing off from {counted(len(backoffs), 'VM')} after a failed detach.")
    if presence is None:
        return Mode("absent", "No remediator has said that it runs.", notes, None)
    notes += [
        f"The cap on {action} is spent."
        for action in presence.actions
        if not ledger.budget_left(action, presence.max_detaches, presence.window, now)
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
