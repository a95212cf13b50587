"""`ghostctl undo`."""

import dataclasses
import difflib

from csi_ghost.advice import Context
from csi_ghost.clock import SystemClock
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.errors import ApiError, SettingsError, Unknown
from csi_ghost.hazards.reasons import Reason
from csi_ghost.ledger.entries import DETACH, UNDO, Attempt, Outcome, Pause
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.ledger.scope import Scope
from csi_ghost.settings import Settings
from ghostctl.exits import Exit
from ghostctl.interrupts import interruption
from ghostctl.pauses import who
from ghostctl.terminal import Terminal
from remediator.actions import undo
from remediator.case import Case, Hold, Policy
from remediator.engine import Engine
from remediator.observer import Observer
from remediator.reconcile import reconcile
from remediator.state.store import LedgerStore


def run(settings: Settings, attempt_id: str, apply: bool) -> Exit:
    terminal, context = Terminal(), Context.of(settings)
    with Observer(settings, SystemClock()) as observer:
        store, clock = LedgerStore(observer.kube), observer.kube.clock
        detach = _find(store.read(), attempt_id, store.name)
        disk = detach.disk
        place = f"{disk.volume} in {disk.slot} of {disk.vm} ({disk.k8s_node})"
        policy = Policy(dataclasses.replace(settings.remediator, dry_run=False))
        engine = Engine(observer, policy, clock, actions=[undo.action(detach)])
        case, result = _judge(engine, detach)
        if result is None and not apply:
            terminal.paragraph(f"It would pause the volume and put back {place}. To do so:")
            terminal.line("  ", (context.ghostctl("undo", detach.id, "--apply"), "cyan"))
            _show_by_hand(terminal, context, detach, case.vm)
            return Exit.OK
        if result is None:
            # First, since the disk will be a ghost again.
            pause = Pause(Scope(volume=disk.volume), f"undo of {detach.id}", who(), case.now, None)
            store.change(lambda ledger: _paused(ledger, pause))
            terminal.paragraph(
                "The volume is paused, so that it is not detached again. To end that:"
            )
            terminal.line("  ", (context.ghostctl("resume", "--volume", disk.volume), "cyan"))
            with interruption() as stop:
                done = reconcile(engine, [UNDO], disk.scope, clock, lambda *_: None, stop.is_set)
            unseen = Hold(Reason.UNKNOWN, "; ".join(done[UNDO].unread) or "its VM was not seen")
            result = done[UNDO].results.get(disk, unseen)
    if isinstance(result, Hold):
        terminal.paragraph(f"Not putting back {place}: {result.detail}.", style="bold red")
        if result.reason is Reason.NOT_PERMITTED:
            _show_by_hand(terminal, context, detach, case.vm)
        else:
            terminal.paragraph("If a pod needs the volume, the driver attaches it by itself.")
        return Exit.TROUBLE
    if result.outcome is not Outcome.DONE:
        terminal.paragraph(f"Could not put back {place}: {result.detail}", style="bold red")
        terminal.line("See how it stands: ", (context.ghostctl("explain", disk.k8s_node), "cyan"))
        return Exit.TROUBLE
    terminal.paragraph(f"Put back {place}, and QEMU has it.", style="bold green")
    return Exit.OK


def _find(ledger: Ledger, typed: str, where: str) -> Attempt:
    attempts = {a.id: a for a in ledger.attempts_of(DETACH) if a.outcome is not Outcome.REJECTED}
    if len(matches := [a for known, a in attempts.items() if known.startswith(typed)]) == 1:
        return matches[0]
    close = [a.id for a in matches] or difflib.get_close_matches(typed, attempts, n=1)
    fix = (
        f"did you mean {' or '.join(close[:3])}?"
        if close
        else "take the id from `ghostctl history`"
    )
    raise SettingsError(f"ID: {typed} is not the id of one detach in the ledger {where}", fix=fix)


def _judge(engine: Engine, detach: Attempt) -> tuple[Case, Attempt | Hold | None]:
    """By the read that comes before a write, since the line for doing it by hand is one."""
    disk = detach.disk
    look = engine.lookout.look_again(disk.vm, {UNDO: [disk.scope]}, engine.store.read(), True)[UNDO]
    case = look.cases.get(disk) or look.blind_spot(disk.scope) or Unknown("it is no node's VM now")
    if isinstance(case, Unknown):
        raise ApiError(f"cannot check {disk.vm}: {case.cause}")
    if (hold := look.hold(disk)) and hold.reason is Reason.UNKNOWN:
        raise ApiError(f"cannot check {disk.vm}: {hold.detail}")
    return case, hold


def _paused(ledger: Ledger, pause: Pause) -> Ledger:
    is_there = any(p.scope == pause.scope and p.until is None for p in ledger.pauses)
    return ledger if is_there else ledger.with_pause(pause)


def _show_by_hand(terminal: Terminal, context: Context, attempt: Attempt, vm: NodeVm) -> None:
    pause = context.ghostctl("pause", "--volume", attempt.disk.volume, "--reason", "undo")
    terminal.paragraph(f"Or by hand, with the second line as root on {vm.vm.host}:")
    terminal.line("  ", (pause, "cyan"))
    terminal.line("  ", (undo.command(attempt, vm), "cyan"))
