"""A report on the terminal: the slot map, the findings and the verdict."""

from csi_ghost.findings import ADVICE, STORM_WARNING, Kind
from csi_ghost.report import Report
from csi_ghost.slotmap import Use, slot_maps
from csi_ghost.text import counted
from csi_ghost.volumes import SLOTS
from ghostctl.terminal import Terminal

_STYLES = {
    Use.LIVE: "green",
    Use.GHOST: "bold magenta",
    Use.PROBLEM: "bold red",
    Use.CHANGING: "yellow",
    Use.OTHER: "blue",
    Use.FREE: "dim",
}
_MARGIN = 7


def show_slots(terminal: Terminal, report: Report) -> None:
    maps = slot_maps(report)
    is_wide = terminal.console.width >= 72
    width = 2 if is_wide else 1
    if maps:
        keys = [((use.symbol, _STYLES[use]), f" {use.meaning}  ") for use in Use]
        for row in [keys] if is_wide else [keys[:3], keys[3:]]:
            terminal.line(*(part for key in row for part in key))
        ruler = "".join(str(number).ljust(5 * width) for number in range(0, len(SLOTS), 5))
        terminal.line()
        terminal.line((f"  scsi {ruler.rstrip()}", "dim"))
    for slot_map in maps:
        vm = slot_map.vm
        terminal.line((vm.node.name, "bold"), (f"  {vm.vm.id}, on {vm.vm.host}", "dim"))
        cells = ((cell.use.symbol.rjust(width), _STYLES[cell.use]) for cell in slot_map.cells)
        terminal.line(" " * (_MARGIN + 1 - width), *cells)
        terminal.paragraph(slot_map.summary, _MARGIN)
        for caveat in slot_map.caveats:
            terminal.paragraph(caveat, _MARGIN, "yellow")
    for blind in report.blind:
        terminal.line((blind.node, "bold"), (f"  {blind.id}" if blind.id else "", "dim"))
        terminal.paragraph(f"Unknown: {blind.cause}", _MARGIN, "yellow")


def show_findings(terminal: Terminal, report: Report) -> None:
    for kind, findings in report.findings_by_kind().items():
        use = Use.GHOST if kind is Kind.GHOST else Use.PROBLEM
        terminal.heading(f"{kind} ({len(findings)})", _STYLES[use])
        for finding in findings:
            claim = f", claim {finding.claim}" if finding.claim else ""
            terminal.paragraph(f"{finding.place}{claim}", 2, "bold")
            if finding.volume:
                terminal.paragraph(str(finding.volume), 4, "dim")
            terminal.paragraph(finding.detail, 4)
        terminal.paragraph(ADVICE[kind], 8, "cyan", label="  Next:")


def show_verdict(terminal: Terminal, report: Report, *, is_storm: bool) -> None:
    vms = counted(len(report.vms), "VM")
    if unread := report.unread:
        terminal.unread(unread)
    if report.findings:
        findings, ghosts = (
            counted(len(report.findings), "finding"),
            counted(len(report.ghosts), "ghost"),
        )
        terminal.heading(f"{findings}, with {ghosts}. {vms} judged.", "bold red")
    elif unread:
        terminal.heading(f"Incomplete: {vms} judged.", "bold yellow")
    else:
        terminal.heading(f"No findings on {vms}.", "bold green")
    if is_storm:
        terminal.paragraph(STORM_WARNING, style="bold red")
