"""`ghostctl orphans`. It deletes nothing, and prints no line that would."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from rich.filesize import decimal

from csi_ghost.clock import SystemClock
from csi_ghost.diagnosis.report import Report
from csi_ghost.durations import format_duration
from csi_ghost.errors import ApiError, Unknown
from csi_ghost.hazards.driver import driver_hazard
from csi_ghost.hazards.storm import storm_hazard
from csi_ghost.reading import Reader
from csi_ghost.settings import Settings
from csi_ghost.text import counted
from csi_ghost.volumes import VolumeId
from ghostctl.exits import Exit
from ghostctl.orphans.search import Orphan, Search
from ghostctl.terminal import Terminal

_MEANINGS = {
    "no_volume": "The PV's volume is not on its storage. Its pod cannot start again.",
    "released": "The claim is gone, and the PV keeps the data.",
    "no_pv": "No PV of this cluster names the volume.",
    "copy": "By its name, a copy or snapshot that the driver did not make. A backup may need it.",
}
_WARNING = (
    "Another Kubernetes cluster on the same Proxmox may own these: all name their volumes alike. "
    "Check each cluster before you delete one. Nothing was deleted."
)

Holders = Mapping[tuple[str, VolumeId], Sequence[str]]


def run(settings: Settings, *, as_json: bool) -> Exit:
    holders: Holders = {}
    with Reader(settings, SystemClock()) as reader:
        search = Search(settings, reader.kube)
        try:
            search.run()
        except ApiError as error:
            search.unread.append(str(error))
        if search.orphans:
            report = reader.refresh(with_statuses=False)
            holders = _holders(report)
            search.unread += [f"which VMs use them: {cause}" for cause in report.unread]
            if doubt := driver_hazard(report) or (report.is_storm and storm_hazard(report)):
                search.orphans = [orphan for orphan in search.orphans if orphan.kind == "released"]
                search.unread.append(f"which volumes have no PV ({doubt.reason}): {doubt.detail}")
        now = reader.kube.clock.now()

    order = list(_MEANINGS)
    orphans = sorted(search.orphans, key=lambda o: (order.index(o.kind), o.region, o.volume))
    if as_json:
        rows = [_as_json(orphan, holders, now) for orphan in orphans]
        commands = [line for _, lines in search.remedies for line in lines]
        unread = {"complete": not search.unread, "unread": search.unread, "commands": commands}
        Terminal().json({**unread, "orphans": rows, "warning": _WARNING})
    else:
        _show(Terminal(), orphans, holders, search, now)
    if search.unread:
        return Exit.UNREADABLE
    return Exit.TROUBLE if orphans else Exit.OK


def _holders(report: Report) -> Holders:
    holders = defaultdict(list)
    for vm, state in sorted(report.snapshot.vms.items()):
        for entry in () if isinstance(state.config, Unknown) else state.config.entries.values():
            for volume in (drive.volume for drive in entry.drives if drive.volume):
                holders[vm.region, volume].append(f"{entry.slot} of VM {vm.vmid} ({state.vm.name})")
    return holders


def _as_json(orphan: Orphan, holders: Holders, now: float) -> dict[str, object]:
    return {
        "kind": orphan.kind,
        "volume": str(orphan.volume),
        "pve_cluster": orphan.region,
        "pve_node": orphan.host or None,
        "pv": orphan.pv,
        "claim": orphan.claim,
        "size_bytes": orphan.size,
        "age_seconds": None if orphan.since is None else max(round(now - orphan.since), 0),
        "copy_of": orphan.copy_of,
        "in_vms": holders.get((orphan.region, orphan.volume), []),
    }


def _show(
    terminal: Terminal, orphans: Sequence[Orphan], holders: Holders, search: Search, now: float
) -> None:
    unread = search.unread
    for kind, meaning in _MEANINGS.items():
        if alike := [orphan for orphan in orphans if orphan.kind == kind]:
            terminal.heading(f"{kind} ({len(alike)})", "bold red")
            terminal.paragraph(meaning, 2, "dim")
        for orphan in alike:
            terminal.line("  ", (str(orphan.volume), "bold"))
            terminal.paragraph(", ".join(_facts(orphan, now)), 4)
            for place in holders.get((orphan.region, orphan.volume), ()):
                terminal.paragraph(f"It is in {place}, and may be mounted.", 4, "yellow")
    if unread:
        terminal.unread(unread)
    for (words, lines), regions in search.remedies.items():
        hosts = " and ".join(f"on a host of {region}" for region in regions)
        note = f"To see more, {words}." + (f" As root {hosts}:" if lines else "")
        terminal.paragraph(note, 8, "cyan", label="  Next:")
        for line in lines:
            terminal.line(" " * 10, (line, "bold"))
    if orphans:
        size = sum(orphan.size or 0 for orphan in orphans)
        count = ("At least " if unread else "") + counted(len(orphans), "orphan")
        terminal.heading(f"{count}, of {decimal(size)}." if size else f"{count}.", "bold red")
        terminal.paragraph(_WARNING, style="yellow")
    elif unread:
        terminal.heading("Unknown: there may be orphans that could not be seen.", "bold yellow")
    else:
        terminal.heading("No orphans.", "bold green")


def _facts(orphan: Orphan, now: float) -> list[str]:
    facts = [f"in {orphan.region}" + (f" on {orphan.host}" if orphan.host else "")]
    facts += [f"a copy of {orphan.copy_of}"] if orphan.copy_of else []
    facts += [f"PV {orphan.pv}"] if orphan.pv else []
    facts += [f"claim {orphan.claim}"] if orphan.claim else []
    if orphan.kind != "no_volume":
        facts.append("size unknown" if orphan.size is None else decimal(orphan.size))
        age = None if orphan.since is None else format_duration(now - orphan.since)
        verb = "released" if orphan.kind == "released" else "made"
        facts.append(f"{verb} {age} ago" if age else "age unknown")
    return facts
