"""What a run of `ghostctl reconcile` did and what it leaves, as text and as JSON."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

import msgspec
from msgspec import Struct

from csi_ghost.advice import Context
from csi_ghost.diagnosis.findings import Finding, Kind
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.errors import Unknown
from csi_ghost.hazards.reasons import Reason
from csi_ghost.ledger.entries import DETACH, Attempt, Disk, Exposure, Outcome
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.ledger.scope import Scope
from csi_ghost.proxmox.vms import VmId
from csi_ghost.settings import Settings
from csi_ghost.text import counted
from ghostctl.terminal import Terminal
from remediator.case import Hold
from remediator.reconcile import Reconciliation

_STYLES = {
    "detached": "green",
    "done": "green",
    "failed": "red",
    "unknown": "red",
    "dry_run": "cyan",
}
_UNDER_WAY = "under_way"


class Row(Struct, frozen=True):
    action: str
    disk: Disk
    result: Attempt | Hold

    @property
    def word(self) -> str:
        result = self.result
        return str(result.reason if isinstance(result, Hold) else result.outcome or _UNDER_WAY)

    @property
    def detail(self) -> str:
        if isinstance(self.result, Attempt) and self.result.outcome is None:
            return f"it has reached `{self.result.step}`; run this again to finish it"
        return self.result.detail


class Revert(Struct, frozen=True):
    """The exposed slots of a VM that may be made plain again."""

    vm: NodeVm
    slots: Sequence[str]


class Run(Struct, frozen=True):
    """`left` are the findings that none of its actions answers."""

    actions: Sequence[str]
    scope: Scope
    is_live: bool
    rows: Sequence[Row]
    left: Sequence[Finding]
    exposed: Sequence[Exposure]
    unread: Sequence[str]
    context: Context

    @property
    def went_wrong(self) -> bool:
        attempts = (row.result for row in self.rows if not isinstance(row.result, Hold))
        is_barred = self.is_live and any(row.word == Reason.NOT_PERMITTED for row in self.rows)
        return is_barred or any(one.outcome is None or one.went_wrong for one in attempts)


def summarise(
    results: Mapping[str, Reconciliation],
    before: Report,
    ledger: Ledger | Unknown,
    scope: Scope,
    settings: Settings,
    now: float,
    is_live: bool,
) -> Run:
    rows = [Row(a, disk, r) for a, its in results.items() for disk, r in its.results.items()]
    rows.sort(key=lambda row: (row.disk.k8s_node, row.disk.vm))
    taken_up = {(row.disk.vm, row.disk.slot) for row in rows}
    cured = {(row.disk.vm, row.disk.slot) for row in rows if row.word in ("detached", "done")}
    freed = {vm for vm, _ in cured}
    left = [
        finding
        for finding in before.findings
        if (scope.volume is None or finding.answers_to(scope.volume))
        and (finding.vm, str(finding.slot)) not in (cured if _outlasts(finding) else taken_up)
        and not (finding.kind is Kind.NO_FREE_SLOTS and finding.vm in freed)
    ]
    exposures = ledger.exposed(now) if isinstance(ledger, Ledger) else []
    exposed = [e for e in exposures if scope.k8s_node in (None, e.disk.k8s_node)]
    unread = list(dict.fromkeys(cause for its in results.values() for cause in its.unread))
    return Run(list(results), scope, is_live, rows, left, exposed, unread, Context.of(settings))


def show_run(terminal: Terminal, run: Run, vms: Mapping[VmId, Revert]) -> None:
    is_detach = run.actions == [DETACH]
    for (node, vm), rows in groupby(run.rows, lambda row: (row.disk.k8s_node, row.disk.vm)):
        terminal.line((node, "bold"), (f"  {vm}", "dim"))
        heading = f"  {'SLOT':<8}{'' if is_detach else 'ACTION'.ljust(12)}{'RESULT':<20}CLAIM"
        terminal.line((heading, "dim"))
        for row in rows:
            disk, action = row.disk, "" if is_detach else row.action.ljust(12)
            word = f"{row.word:<20}", _STYLES.get(row.word, "yellow")
            claim = f"{disk.claim_namespace}/{disk.claim}" if disk.claim else "-"
            terminal.line(f"  {disk.slot or '-':<8}{action}", word, claim)
            terminal.paragraph(disk.volume, 10, "dim")
            terminal.paragraph(row.detail, 10)
            if undo := _undo(run, row):
                terminal.line(" " * 10, ("undo: ", "cyan"), undo)
    for vm in dict.fromkeys(exposure.disk.vm for exposure in run.exposed):
        exposures = [exposure for exposure in run.exposed if exposure.disk.vm == vm]
        slots, node = ", ".join(e.disk.slot for e in exposures), exposures[0].disk.k8s_node
        terminal.heading(f"Exposed on {node}: {slots}", "bold red")
        found = vms.get(vm)
        for exposure in exposures:
            terminal.paragraph(f"{exposure.disk.slot}: {exposure.danger}.", 2)
        where = f"; `qm` as root on {found.vm.vm.host}" if found and found.slots else ""
        terminal.paragraph(f"Run this now{where}:", 2)
        for command in _commands(run, exposures[0].disk, found):
            terminal.line("    ", (command, "cyan"))
    if run.left:
        _show_left(terminal, run)
    if run.unread:
        terminal.unread(run.unread)
    _show_verdict(terminal, run, "ghost" if is_detach else "finding")


def run_json(run: Run, vms: Mapping[VmId, Revert]) -> dict[str, object]:
    return {
        "complete": not run.unread,
        "unread": run.unread,
        "dry_run": not run.is_live,
        "actions": run.actions,
        "results": [
            {
                "action": row.action,
                **_disk_json(row.disk),
                "result": row.word,
                "held": isinstance(row.result, Hold),
                "detail": row.detail,
                "id": None if isinstance(row.result, Hold) else row.result.id,
                "undo": _undo(run, row),
            }
            for row in run.rows
        ],
        "exposed": [
            _disk_json(e.disk) | {"commands": _commands(run, e.disk, vms.get(e.disk.vm))}
            for e in run.exposed
        ],
        "left": [{"kind": f.kind, "place": f.place, "detail": f.detail} for f in run.left],
    }


def _outlasts(finding: Finding) -> bool:
    """Still list these findings when their slot's action was held."""
    return finding.kind in (Kind.DAMAGED_SLOT, Kind.DUPLICATE_SLOT)


def _undo(run: Run, row: Row) -> str | None:
    if isinstance(row.result, Attempt) and row.result.outcome is Outcome.DETACHED:
        return run.context.ghostctl("undo", row.result.id, "--apply")
    return None


def _commands(run: Run, disk: Disk, fix: Revert | None) -> list[str]:
    """One revert for the whole VM, since the first would spoil the digest of a second."""
    commands = [run.context.kubectl("cordon", disk.k8s_node)]
    here = [exposure for exposure in run.exposed if exposure.disk.vm == disk.vm]
    slots = fix.slots if fix else ()
    if fix and slots:
        revert = ["--revert", ",".join(slots), "--digest", fix.vm.config.digest]
        commands.append(shlex.join(["qm", "set", str(disk.vmid), *revert]))
    if len(slots) < len(here):
        commands.append(run.context.ghostctl("explain", disk.k8s_node))
    return commands


def _disk_json(disk: Disk) -> dict[str, object]:
    fields = msgspec.structs.asdict(disk)
    return {key: value or None for key, value in fields.items() if not key.endswith("_uid")}


def _show_left(terminal: Terminal, run: Run) -> None:
    terminal.heading(f"Left as it is: {counted(len(run.left), 'finding')}", "bold yellow")
    for finding in run.left:
        terminal.paragraph(f"{finding.kind}: {finding.place or finding.detail}", 4, label="  -")
    node = run.scope.k8s_node
    command = run.context.ghostctl(*(("explain", node) if node else ("scan",)))
    terminal.line("  Their fixes: ", (command, "cyan"))


def _show_verdict(terminal: Terminal, run: Run, noun: str) -> None:
    tally = Counter(row.word for row in run.rows)
    if tally:
        counts = ", ".join(f"{count} {word}" for word, count in tally.most_common())
        terminal.heading(f"{counted(tally.total(), noun)}: {counts}.")
    elif not (run.unread or any(f.kind is Kind.UNSUPPORTED_DRIVER for f in run.left)):
        nothing = "No ghosts" if noun == "ghost" else f"Nothing to {' or '.join(run.actions)}"
        where = "" if run.scope == Scope() else f" for {run.scope}"
        terminal.line((f"{nothing}{where}.", "bold" if run.left else "bold green"))
    if tally and not run.is_live:
        hint = " --apply goes ahead, up to the cap." if "dry_run" in tally else ""
        terminal.paragraph(f"This was a dry run, and changed nothing.{hint}")
