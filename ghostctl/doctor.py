"""`ghostctl doctor`."""

from collections import Counter
from collections.abc import Iterable

from csi_ghost.clock import SystemClock
from csi_ghost.observer import Observer
from csi_ghost.settings import Settings
from csi_ghost.text import counted
from ghostctl.checks import (
    Check,
    Level,
    check_kubernetes,
    check_nodes,
    check_proxmox,
    check_settings,
)
from ghostctl.exits import Exit
from ghostctl.terminal import Terminal

_STYLES = {Level.OK: "green", Level.WARN: "yellow", Level.FAIL: "bold red"}
_MARGIN = 8


def run(settings: Settings, role: str | None) -> Exit:
    must_detach = role == "remediator" or not settings.remediator.dry_run
    for_remediator = None if role == "exporter" else Level.FAIL if must_detach else Level.WARN
    terminal = Terminal()
    tally: Counter[Level] = Counter()

    def show(title: str, checks: Iterable[Check]) -> None:
        terminal.line((title, "bold"))
        for check in checks:
            tally[check.level] += 1
            _show_check(terminal, check)

    with Observer(settings, SystemClock()) as observer:
        show("Settings", check_settings(settings, for_remediator))
        report = observer.refresh(with_statuses=False)
        for cluster in settings.clusters:
            proxmox = observer.proxmox(cluster.region)
            show(
                f"Proxmox {cluster.region}", check_proxmox(cluster, proxmox, report, for_remediator)
            )
        show("Kubernetes", check_kubernetes(observer.kube, for_remediator))
        show("Nodes", check_nodes(report))
    failures, warnings = tally[Level.FAIL], tally[Level.WARN]
    terminal.heading(f"{counted(failures, 'failure')}, {counted(warnings, 'warning')}.")
    return Exit.TROUBLE if failures else Exit.OK


def _show_check(terminal: Terminal, check: Check) -> None:
    problem, _, fix = check.text.partition(" Fix: ")
    terminal.paragraph(problem, _MARGIN, _STYLES[check.level], label=f"  {check.level.value}")
    if fix.startswith(("pveum ", "qm ")):
        terminal.paragraph("Fix, on a Proxmox host:", _MARGIN)
        for command in fix.split("; "):
            terminal.line(" " * (_MARGIN + 2), (command, "cyan"))
    elif fix:
        terminal.paragraph(f"Fix: {fix}", _MARGIN)
