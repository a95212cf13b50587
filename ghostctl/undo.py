"""`ghostctl undo`."""

import difflib

from csi_ghost.advice import Context
from csi_ghost.clock import SystemClock
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.errors import ApiError, SettingsError, Unknown
from csi_ghost.ledger.entries import DETACH, Attempt, Outcome, Pause
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.ledger.scope import Scope
from csi_ghost.settings import Settings
from ghostctl.exits import Exit
from ghostctl.pauses import who
from ghostctl.terminal import Terminal
from remediator.actions import undo
from remediator.observer import Observer
from remediator.state.store import LedgerStore


def run(settings: Settings, attempt_id: str, apply: bool) -> Exit:
    terminal, context = Terminal(), Context.of(settings)
    with Observer(settings, SystemClock()) as observer:
        store, clock = LedgerStore(observer.kube), observer.kube.clock
        attempt = _find(store.read(), attempt_id, store.name)
        disk = attempt.disk
        place = f"{disk.volume} in {disk.slot} of {disk.vm} ({disk.k8s_node})"
        observer.refresh(with_statuses=False)  # Another VM may hold the disk by now.
        vm, report = _look(observer, attempt)
        obstacle = undo.obstacle(attempt, vm, report, clock.now())
        if not obstacle and (refusal := undo.missing_right(observer, attempt)):
            terminal.paragraph(f"This token cannot put back {place}: {refusal.problem}.")
            terminal.paragraph("`ghostctl doctor` shows how to grant it.")
            _show_by_hand(terminal, context, attempt, vm)
            return Exit.TROUBLE
        if apply and not obstacle:
            # First, since the disk will be a ghost again.
            pause = Pause(
                Scope(volume=disk.volume), f"undo of {attempt.id}", who(), clock.now(), None
            )
            store.change(lambda ledger: _paused(ledger, pause))
            terminal.paragraph(
                "The volume is paused, so that it is not detached again. To end that:"
            )
            terminal.line("  ", (context.ghostctl("resume", "--volume", disk.volume), "cyan"))
            vm, report = _look(observer, attempt)
            obstacle = undo.obstacle(attempt, vm, report, clock.now())
        if obstacle:
            terminal.paragraph(f"Not putting back {place}: {obstacle}.", style="bold red")
            terminal.paragraph("If a pod needs the volume, the driver attaches it by itself.")
            return Exit.TROUBLE
        if not apply:
            terminal.paragraph(f"It would pause the volume and put back {place}. To do so:")
            terminal.line("  ", (context.ghostctl("undo", attempt.id, "--apply"), "cyan"))
            _show_by_hand(terminal, context, attempt, vm)
            return Exit.OK
        trouble = undo.plug(observer.proxmox(disk.pve_cluster), attempt, vm)
    if trouble:
        terminal.paragraph(f"Could not put back {place}: {trouble}", style="bold red")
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


def _look(observer: Observer, attempt: Attempt) -> tuple[NodeVm, Report]:
    report = observer.look({attempt.disk.vm})
    vm = next((vm for vm in report.vms if vm.vm.id == attempt.disk.vm), None)
    if vm is None:
        causes = report.unread or ["it is no node's VM any more"]
        raise ApiError(f"cannot check {attempt.disk.vm}: {causes[0]}")
    for read in (vm.status or Unknown("its status was not read"), vm.monitor):
        if isinstance(read, Unknown):
            raise ApiError(f"cannot check {attempt.disk.vm}: {read.cause}")
    return vm, report


def _paused(ledger: Ledger, pause: Pause) -> Ledger:
    is_there = any(p.scope == pause.scope and p.until is None for p in ledger.pauses)
    return ledger if is_there else ledger.with_pause(pause)


def _show_by_hand(terminal: Terminal, context: Context, attempt: Attempt, vm: NodeVm) -> None:
    pause = context.ghostctl("pause", "--volume", attempt.disk.volume, "--reason", "undo")
    terminal.paragraph(f"Or by hand, with the second line as root on {vm.vm.host}:")
    terminal.line("  ", (pause, "cyan"))
    terminal.line("  ", (undo.command(attempt, vm), "cyan"))
