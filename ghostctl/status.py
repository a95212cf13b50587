"""`ghostctl status`: the ledger and the fences. It needs Kubernetes alone."""

from collections.abc import Iterable, Sequence
from contextlib import closing

import msgspec

from csi_ghost.clock import SystemClock, rfc3339
from csi_ghost.durations import format_duration
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.kube.api import Kube
from csi_ghost.kube.objects import Fence
from csi_ghost.kube.reading import read_fences
from csi_ghost.settings import RemediatorSettings, Settings
from csi_ghost.text import counted
from ghostctl.exits import Exit
from ghostctl.lookup import read_ledger_or_warn
from ghostctl.pauses import describe_pause
from ghostctl.terminal import Terminal
from remediator.guards import CALM_AFTER
from remediator.ledger import Attempt, Disk, HeldDisk, Ledger, Outcome


def run(settings: Settings, *, as_json: bool) -> Exit:
    with closing(Kube(settings.kubernetes)) as kube:
        # Fences first: they block pods, so they must show even if the ledger is corrupt.
        fences = read_fences(kube)
        ledger = or_unknown(read_ledger_or_warn, kube)
    now = SystemClock().now()
    if as_json:
        Terminal().json(_as_json(ledger, fences, settings.remediator, now))
    else:
        terminal = Terminal()
        terminal.line(("Namespace: ", "bold"), settings.kubernetes.namespace)
        if isinstance(ledger, Unknown):
            terminal.paragraph(f"All work is held: {ledger.cause}", style="bold red")
        else:
            _show_ledger(terminal, ledger, settings.remediator, now)
        _section(terminal, "Fences", (_fence(fence, now) for fence in fences))
        if isinstance(ledger, Ledger):
            _show_attempts(terminal, ledger.attempts)
    return Exit.UNREADABLE if isinstance(ledger, Unknown) else Exit.OK


def _as_json(
    ledger: Ledger | Unknown, fences: Sequence[Fence], rules: RemediatorSettings, now: float
) -> object:
    standing = [
        {
            "name": fence.name,
            "k8s_node": fence.node,
            "volume": str(fence.volume) if fence.volume else None,
            "expires_at": fence.expires_at,
        }
        for fence in fences
    ]
    if isinstance(ledger, Unknown):
        return {"complete": False, "unread": [ledger.cause], "fences": standing}
    return msgspec.to_builtins(
        {
            "complete": True,
            "budget_remaining": ledger.budget_left(rules.max_detaches, rules.window, now),
            "storm_seen_at": ledger.storm_seen_at,
            "requests": ledger.open_requests(now),
            "holds": ledger.holds,
            "backoffs": ledger.active_backoffs(now),
            "pauses": ledger.active_pauses(now),
            "fences": standing,
            "attempts": [msgspec.to_builtins(a) | {"undo": a.undo} for a in ledger.attempts],
        }
    )


def _show_ledger(terminal: Terminal, ledger: Ledger, rules: RemediatorSettings, now: float) -> None:
    left = ledger.budget_left(rules.max_detaches, rules.window, now)
    window = format_duration(rules.window)
    terminal.line(
        ("Budget: ", "bold"), f"{left} of {rules.max_detaches} attempts left per {window}"
    )
    if (calm_in := (ledger.storm_seen_at or 0) + CALM_AFTER - now) > 0:
        terminal.line((f"Storm: all work is held for {format_duration(calm_in)} more", "bold red"))
    requests = (
        f"{request.scope}; alerted {format_duration(now - request.alerted_at)} ago"
        for request in ledger.open_requests(now)
    )
    backoffs = (
        f"{b.vm}: {format_duration(b.until - now)} more, after {counted(b.failures, 'failure')}"
        for b in ledger.active_backoffs(now)
    )
    _section(terminal, "Requests", requests)
    _section(terminal, "Holds of those requests", (_hold(held, now) for held in ledger.holds))
    _section(terminal, "Back-offs", backoffs)
    _section(terminal, "Pauses", (describe_pause(p, now) for p in ledger.active_pauses(now)))


def _show_attempts(terminal: Terminal, attempts: Sequence[Attempt]) -> None:
    terminal.heading("Recent attempts" if attempts else "Recent attempts: none")
    for attempt in reversed(attempts):
        headline = f"{rfc3339(attempt.started_at)} {attempt.outcome or 'under way'}"
        terminal.paragraph(f"{headline}: {_place(attempt.disk)}", 4, label="  -")
        terminal.paragraph(f"{attempt.detail or 'no outcome yet'} (by {attempt.by})", 4, "dim")
        if attempt.outcome is not Outcome.REJECTED:
            terminal.line("    ", ("undo: ", "cyan"), attempt.undo)


def _section(terminal: Terminal, title: str, lines: Iterable[str]) -> None:
    lines = list(lines)
    terminal.heading(f"{title} ({len(lines)})" if lines else f"{title}: none")
    for line in lines:
        terminal.paragraph(line, 4, label="  -")


def _place(disk: Disk) -> str:
    return f"{disk.k8s_node}, {disk.vm}, {disk.slot}"


def _hold(held: HeldDisk, now: float) -> str:
    age = format_duration(now - held.since)
    return f"{held.reason} for {age}: {_place(held.disk)}, {held.disk.volume}; {held.detail}"


def _fence(fence: Fence, now: float) -> str:
    left = fence.expires_at - now
    expiry = f"expires in {format_duration(left)}" if left > 0 else "has expired"
    return f"{fence.name} keeps {fence.volume or 'a volume'} off {fence.node}, and {expiry}"
