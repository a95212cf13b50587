"""`make bench`: the floor, prometheus-pve-exporter and csi-ghost in one run, at each fleet size.

A missed target is printed, and is no error: the figures depend on the machine.
"""

import argparse
import math
import os
import platform
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

from benchmarks.exporting import SCRAPERS, Load, MeasuredExporter, Steady
from benchmarks.fleet import GHOSTS, WORKERS, Fleet, empty_fleet
from benchmarks.remediating import ALERTS, MeasuredRemediator
from benchmarks.verdicts import Verdict, print_table, print_verdicts
from benchmarks.vitals import peak_megabytes
from benchmarks.yardsticks import PveExporter, timed
from tests.e2e.stack.process import run

_SCRAPED_AT = 100
_MEGABYTES = {100: 110, 1000: 200}
_STATUS_PERIOD = 120
_CALLS_PER_CONNECTION = 100


@dataclass(frozen=True)
class Size:
    ours: Steady
    theirs: float


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.bench", description=__doc__)
    parser.add_argument("--vms", type=int, nargs="+", default=[10, 100, 1000], metavar="N")
    parser.add_argument("--runs", type=int, default=3, help="per median (default: %(default)s)")
    flags = parser.parse_args()
    if min(flags.vms) < GHOSTS or flags.runs < 1:
        parser.error(f"it takes at least {GHOSTS} VMs and one run")

    sizes: dict[int, Size] = {}
    verdicts: list[Verdict] = []
    with tempfile.TemporaryDirectory() as directory, empty_fleet(Path(directory)) as fleet:
        for vms in sorted(set(flags.vms)):
            _say(f"{vms} VMs: loading the API server")
            fleet.grow_to(vms)
            _say(f"{vms} VMs: prometheus-pve-exporter")
            with PveExporter(fleet) as rival:
                theirs = median(timed(rival.collect) for _ in range(flags.runs))
            _say(f"{vms} VMs: the exporter")
            with MeasuredExporter(fleet) as exporter:
                sizes[vms] = Size(exporter.steady(flags.runs), theirs)
                verdicts += _refresh_verdicts(vms, sizes[vms])
                if vms == _SCRAPED_AT:
                    verdicts += _scrape_verdicts(vms, exporter)
        verdicts += _growth_verdicts(sizes)
        _say(f"{len(fleet)} VMs: the remediator")
        verdicts += _remediator_verdicts(fleet, flags.runs)
    verdicts.append(_help_verdict())

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    _print_sizes(sizes)
    print_verdicts(verdicts)


def _say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def _print_sizes(sizes: Mapping[int, Size]) -> None:
    head = ("VMs", "Lists", "Floor", "csi-ghost (range)", "prometheus-pve-exporter", "Peak memory")
    rows = [
        (
            f"{vms:,}",
            f"{size.ours.list_bytes / 1e6:.1f} MB",
            f"{size.ours.floor:.2f} s",
            _spread([refresh.seconds for refresh in size.ours.refreshes]),
            f"{size.theirs:.2f} s",
            f"{size.ours.megabytes:.0f} MB",
        )
        for vms, size in sizes.items()
    ]
    print_table(head, rows)


def _spread(seconds: Sequence[float]) -> str:
    return f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def _refresh_verdicts(vms: int, size: Size) -> Iterator[Verdict]:
    if vms not in _MEGABYTES:
        return
    ours, at = size.ours, f"{vms:,} VMs"
    ratio, lead = ours.seconds / ours.floor, size.theirs / ours.seconds
    yield Verdict(f"Refresh / floor, {at}", f"{ratio:.2f}", "at most 1.25", ratio <= 1.25)
    yield Verdict(
        f"prometheus-pve-exporter / refresh, {at}", f"{lead:.2f}", "at least 2", lead >= 2
    )
    used, limit = ours.megabytes, _MEGABYTES[vms]
    yield Verdict(f"Exporter peak memory, {at}", f"{used:.0f} MB", f"{limit} MB", used <= limit)

    loads = [refresh.load for refresh in ours.refreshes]
    worst = max(loads, key=lambda load: load.calls)
    yield _calls_verdict(f"Proxmox calls per refresh, {at}", vms, worst)
    at_once = max(load.at_once for load in loads)
    yield Verdict(f"Proxmox calls at once, {at}", str(at_once), "3", at_once <= WORKERS)
    opened = max(load.connections for load in loads)
    # Proxmox closes a connection that was idle for 5 s, or that has served its share.
    needed = WORKERS + worst.calls // _CALLS_PER_CONNECTION
    yield Verdict(f"Connections per refresh, {at}", str(opened), str(needed), opened <= needed)


def _calls_verdict(measure: str, vms: int, load: Load) -> Verdict:
    """Each VM with a finding is read a second time, and timers may add one status."""
    allowed = 1 + vms + GHOSTS + math.ceil(vms * load.after / _STATUS_PERIOD) + 1
    figure = (
        f"{load.calls}: {load.listings} listing, {load.configs} configs, {load.statuses} statuses"
    )
    return Verdict(measure, figure, str(allowed), load.calls <= allowed)


def _scrape_verdicts(vms: int, exporter: MeasuredExporter) -> Iterator[Verdict]:
    crowd = f"{vms} VMs, {SCRAPERS} scrapers"
    yield _calls_verdict(f"Proxmox calls per refresh, {crowd}", vms, exporter.load_under_scrapers())
    latencies = exporter.scrapes_while_proxmox_hangs()
    p99 = quantiles(latencies, n=100)[-1] * 1000
    figure = f"{p99:.0f} ms, of {len(latencies):,} scrapes"
    yield Verdict(f"Scrape p99, {crowd}, Proxmox hanging", figure, "50 ms", p99 < 50)


def _growth_verdicts(sizes: Mapping[int, Size]) -> Iterator[Verdict]:
    if {100, 1000} <= sizes.keys():
        growth = sizes[1000].ours.seconds / sizes[100].ours.seconds
        yield Verdict("Refresh, 1,000 VMs / 100 VMs", f"{growth:.1f}", "at most 11", growth <= 11)


def _remediator_verdicts(fleet: Fleet, runs: int) -> Iterator[Verdict]:
    with MeasuredRemediator(fleet) as remediator:
        detaches = remediator.detaches()
        webhook = remediator.webhook(runs)
        _say(f"the remediator's peak memory was {peak_megabytes(remediator.pid):.0f} MB")
    if harm := fleet.world.harm():
        raise RuntimeError(f"the remediator did harm: {harm}")

    at, seconds = f"{len(fleet):,} VMs", [detach.seconds for detach in detaches]
    yield Verdict(f"Fence to read-back, {at}", _spread(seconds), "2 s", median(seconds) <= 2)
    read = max(detach.vms_read for detach in detaches)
    figure = f"{read}, in {max(detach.proxmox_calls for detach in detaches)} Proxmox calls"
    yield Verdict("VMs read for one detach", figure, "1", read == 1)
    is_quick = median(webhook.seconds) <= 1
    yield Verdict(f"Webhook, {ALERTS:,} alerts", _spread(webhook.seconds), "1 s", is_quick)
    writes = webhook.ledger_writes / runs
    yield Verdict("Ledger writes per webhook", f"{writes:g}", "1", writes == 1)


def _help_verdict() -> Verdict:
    seconds = [timed(lambda: run(["ghostctl", "--help"])) for _ in range(9)]
    return Verdict("`ghostctl --help`", _spread(seconds), "0.3 s", median(seconds) <= 0.3)


if __name__ == "__main__":
    main()
