"""`ghostctl reconcile`."""

import dataclasses
import os
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby

from rich.progress import BarColumn, Progress, TextColumn

from csi_ghost.clock import SystemClock
from csi_ghost.durations import format_duration
from csi_ghost.errors import SettingsError, or_unknown
from csi_ghost.kube.objects import Cluster
from csi_ghost.observer import Observer
from csi_ghost.settings import Settings
from csi_ghost.settings.environment import variable
from csi_ghost.text import counted
from ghostctl.exits import Exit
from ghostctl.lookup import read_ledger_or_warn, unknown_node, unknown_volume
from ghostctl.push import push_results
from ghostctl.terminal import Terminal, warn
from remediator.case import Policy
from remediator.engine import Engine
from remediator.guards import Hold
from remediator.ledger import Attempt, Outcome
from remediator.reconcile import Reconciliation, reconcile
from remediator.scope import Scope

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_STYLES = {"detached": "green", "failed": "red", "unknown": "red", "dry_run": "cyan"}


def run(
    settings: Settings,
    node: str | None,
    volume: str | None,
    apply: bool,
    confirm_after: float | None,
    ignore_storm: bool,
) -> Exit:
    dry_run = variable(os.environ, "DRY_RUN")
    asks_for_dry_run = None if dry_run.content is None else dry_run.flag()
    is_live = apply or asks_for_dry_run is False
    if apply and asks_for_dry_run:
        warn("--apply wins over DRY_RUN=true, so this run detaches")
    rules = dataclasses.replace(settings.remediator, dry_run=not is_live)
    if confirm_after is not None:
        rules = dataclasses.replace(rules, confirm_after=confirm_after)
    clock, scope = SystemClock(), Scope(k8s_node=node, volume=volume)

    with Observer(settings, clock) as observer:
        engine = Engine(observer, Policy(rules, ignore_storm, read_only=not is_live), clock)
        or_unknown(read_ledger_or_warn, observer.kube)  # The engine reports an unreadable one.
        with _progress() as on_wait, _interruption() as stop:
            result = reconcile(engine, scope, clock, on_wait, stop.is_set)

    _check_names(result, scope)
    _show(Terminal(), result, scope, is_live)
    if stop.is_set():
        warn("the run was interrupted")
    if gateway := os.environ.get("PUSHGATEWAY", "").strip():
        push_results(gateway, result, clock.now())
    if result.count(Outcome.FAILED) or result.count(Outcome.UNKNOWN):
        return Exit.TROUBLE
    if stop.is_set():
        return Exit.INTERRUPTED
    return Exit.UNREADABLE if result.unread else Exit.OK


def _check_names(result: Reconciliation, scope: Scope) -> None:
    cluster, node, volume = result.report.snapshot.cluster, scope.k8s_node, scope.volume
    if not isinstance(cluster, Cluster):
        return
    if node and (problem := unknown_node(node, cluster)):
        raise SettingsError(problem)
    if volume and not result.results and not cluster.volumes_called(volume):
        warn(unknown_volume(volume))
    for lost in () if node else result.report.lost_nodes:
        warn(f"{lost.node} was not looked at. {lost.detail}")


@contextmanager
def _interruption() -> Iterator[threading.Event]:
    """The first signal lets a detach under way finish and lift its fence. A second one kills."""
    stop = threading.Event()

    def request_stop(signum: int, _frame: object) -> None:
        stop.set()
        signal.signal(signum, signal.SIG_DFL)

    before = {s: signal.signal(s, request_stop) for s in _SIGNALS}
    try:
        yield stop
    finally:
        for signum, handler in before.items():
            signal.signal(signum, handler)


@contextmanager
def _progress() -> Iterator[Callable[[int, float], None]]:
    """A bar on a terminal, and a single line anywhere else."""
    terminal = Terminal(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn()
    has_bar = terminal.console.is_terminal
    longest = 0.0
    with Progress(*columns, console=terminal.console, transient=True, disable=not has_bar) as bar:
        task = bar.add_task("Reading Proxmox and Kubernetes", total=None)

        def on_wait(ghosts: int, seconds_left: float) -> None:
            nonlocal longest
            text = f"Watching {counted(ghosts, 'ghost')}, {format_duration(seconds_left)} to go"
            if not has_bar and seconds_left > longest:
                terminal.line(text)
            longest = max(longest, seconds_left)
            bar.update(task, description=text, total=longest, completed=longest - seconds_left)

        yield on_wait


def _word(result: Attempt | Hold) -> str:
    return str(result.outcome if isinstance(result, Attempt) else result.reason)


def _show(terminal: Terminal, result: Reconciliation, scope: Scope, is_live: bool) -> None:
    by_vm = groupby(result.results.items(), lambda item: (item[0].k8s_node, item[0].vm))
    for (node, vm), rows in by_vm:
        terminal.line((node, "bold"), (f"  {vm}", "dim"))
        terminal.line((f"  {'SLOT':<8}{'RESULT':<20}CLAIM", "dim"))
        for disk, row in rows:
            word, claim = _word(row), f"{disk.claim_namespace}/{disk.claim}" if disk.claim else "-"
            terminal.line(f"  {disk.slot:<8}", (f"{word:<20}", _STYLES.get(word, "yellow")), claim)
            terminal.paragraph(disk.volume, 10, "dim")
            terminal.paragraph(row.detail, 10)
            if isinstance(row, Attempt) and row.outcome is not Outcome.REJECTED:
                terminal.line(" " * 10, ("undo: ", "cyan"), row.undo)
    if result.unread:
        terminal.unread(result.unread)

    tally = Counter(map(_word, result.results.values()))
    if tally:
        counts = ", ".join(f"{count} {word}" for word, count in tally.most_common())
        terminal.heading(f"{counted(tally.total(), 'ghost')}: {counts}.")
    elif not result.unread:
        terminal.line((f"No ghosts{'' if scope == Scope() else f' for {scope}'}.", "bold green"))
    if tally and not is_live:
        terminal.paragraph(
            "This was a dry run, and changed nothing. --apply detaches, up to the cap."
        )
