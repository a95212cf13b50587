"""`ghostctl reconcile`."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace
from rich.progress import BarColumn, Progress, TextColumn

from csi_ghost.clock import SystemClock
from csi_ghost.diagnosis.findings import Kind
from csi_ghost.diagnosis.report import Report
from csi_ghost.durations import format_duration
from csi_ghost.errors import SettingsError, Unknown, or_unknown
from csi_ghost.hazards.undoing import revert_hazards
from csi_ghost.kube.lists import read_fences
from csi_ghost.kube.objects import Cluster
from csi_ghost.ledger.entries import DETACH, Exposure
from csi_ghost.ledger.scope import Scope
from csi_ghost.proxmox.vms import VmId
from csi_ghost.settings import Settings
from csi_ghost.settings.environment import variable
from csi_ghost.text import counted
from ghostctl.exits import Exit
from ghostctl.interrupts import interruption
from ghostctl.lookup import read_ledger_or_warn, unknown_node, unknown_volume
from ghostctl.push import push_results
from ghostctl.results import Revert, Run, run_json, show_run, summarise
from ghostctl.terminal import Terminal, warn
from remediator.case import Policy
from remediator.engine import Engine
from remediator.observer import Observer
from remediator.reconcile import reconcile


def run(
    settings: Settings,
    node: str | None,
    volume: str | None,
    apply: bool,
    confirm_after: float | None,
    ignore_storm: bool,
    *,
    actions: Sequence[str] = (),
    as_json: bool = False,
) -> Exit:
    is_live, actions = _is_live(apply), tuple(actions) or settings.remediator.actions
    rules = dataclasses.replace(settings.remediator, dry_run=not is_live, actions=actions)
    if confirm_after is not None:
        rules = dataclasses.replace(rules, confirm_after=confirm_after)
    clock, scope = SystemClock(), Scope(k8s_node=node, volume=volume)

    with Observer(settings, clock) as observer:
        engine = Engine(observer, Policy(rules, ignore_storm, read_only=not is_live), clock)
        or_unknown(read_ledger_or_warn, observer.kube)  # The engine reports an unreadable one.
        with _progress() as on_wait, interruption() as stop:
            # What QEMU holds shows which VMs to look at, and what else there is to report.
            engine.lookout.survey.begin()
            before = observer.examine([node]) if node else observer.refresh()
            _check_node(before, node)
            results = reconcile(engine, actions, scope, clock, on_wait, stop.is_set)
        ledger = or_unknown(engine.store.read)
        before = _without_lifted_fences(before, observer)
        run = summarise(results, before, ledger, scope, settings, engine.clock.now(), is_live)
        fixes = _reverts(observer, run.exposed)

    _check_names(run, before)
    if as_json:
        Terminal().json(run_json(run, fixes))
    else:
        show_run(Terminal(), run, fixes)
    if stop.is_set():
        warn("the run was interrupted")
    if DETACH in results and (gateway := os.environ.get("PUSHGATEWAY", "").strip()):
        push_results(gateway, results[DETACH], clock.now())
    if run.went_wrong:
        return Exit.TROUBLE
    if stop.is_set():
        return Exit.INTERRUPTED
    return Exit.UNREADABLE if run.unread else Exit.OK


def _is_live(apply: bool) -> bool:
    dry_run = variable(os.environ, "DRY_RUN")
    asks_for_dry_run = None if dry_run.content is None else dry_run.flag()
    if apply and asks_for_dry_run:
        warn("--apply wins over DRY_RUN=true, so this run is live")
    return apply or asks_for_dry_run is False


def _reverts(observer: Observer, exposed: Sequence[Exposure]) -> dict[VmId, Revert]:
    """From a fresh read, for a digest that Proxmox will take."""
    vms = {exposure.disk.vm for exposure in exposed}
    if not vms:
        return {}
    report = observer.look(vms, whole_region=True)
    settled = {(e.disk.vm, e.disk.slot) for e in exposed if not e.lands_by}
    return {
        vm.vm.id: Revert(
            vm,
            [
                str(slot)
                for slot, entry in vm.config.entries.items()
                if (vm.vm.id, str(slot)) in settled and entry.pending_delete
                if not revert_hazards(vm, entry, report)
            ],
        )
        for vm in report.vms
        if vm.vm.id in vms
    }


def _without_lifted_fences(report: Report, observer: Observer) -> Report:
    stale = [finding for finding in report.findings if finding.kind is Kind.STALE_FENCE]
    if not stale or isinstance(fences := or_unknown(read_fences, observer.kube), Unknown):
        return report
    standing = {(fence.node, fence.volume) for fence in fences}
    kept = [f for f in report.findings if f not in stale or (f.node, f.volume) in standing]
    return replace(report, findings=kept)


def _check_node(report: Report, node: str | None) -> None:
    cluster = report.snapshot.cluster
    if node and isinstance(cluster, Cluster) and (problem := unknown_node(node, cluster)):
        raise SettingsError(problem)


def _check_names(run: Run, report: Report) -> None:
    cluster, node, volume = report.snapshot.cluster, run.scope.k8s_node, run.scope.volume
    if not isinstance(cluster, Cluster):
        return
    if volume and not run.rows and not cluster.volumes_called(volume):
        warn(unknown_volume(volume))
    for lost in () if node else report.lost_nodes:
        warn(f"{lost.node} was not looked at. {lost.detail}")


@contextmanager
def _progress() -> Iterator[Callable[[int, float], None]]:
    """A bar on a terminal, and a single line anywhere else."""
    terminal = Terminal(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn()
    has_bar = terminal.console.is_terminal
    longest = 0.0
    with Progress(*columns, console=terminal.console, transient=True, disable=not has_bar) as bar:
        task = bar.add_task("Reading Proxmox and Kubernetes", total=None)

        def on_wait(count: int, seconds_left: float) -> None:
            nonlocal longest
            text = f"Watching {counted(count, 'finding')}, {format_duration(seconds_left)} to go"
            if not has_bar and seconds_left > longest:
                terminal.line(text)
            longest = max(longest, seconds_left)
            bar.update(task, description=text, total=longest, completed=longest - seconds_left)

        yield on_wait
