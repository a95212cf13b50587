"""`make soak`: rounds of every fault, on a real control plane. Exit status 1 if a check fails."""

import argparse
import logging
import random
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from statistics import median

from benchmarks import vitals
from benchmarks.soak import kubernetes
from benchmarks.soak.checks import Episode, await_health, endure, settle, wrongs
from benchmarks.soak.faults import FAULTS
from benchmarks.soak.rig import Plan, Rig, Scrape, running_rig
from benchmarks.verdicts import Verdict, print_table, print_verdicts

# How much each may rise. A ledger fills up to its 50 latest attempts, and is judged on its own.
_SLACK = {"memory (MB)": 3, "threads": 2, "descriptors": 3, "series": 0}
_LEDGER_BYTES = 64_000
_OF_A_DISK = tuple(
    f"csi_ghost_{name}" for name in ("disk", "finding", "action_failed", "slot_exposed")
)

Reading = Mapping[tuple[str, str], float]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="each fault comes at least once")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--vms-per-host", type=int, default=3, help="there are 4 hosts")
    parser.add_argument("--simulated", action="store_true", help="simulate Kubernetes too")
    flags = parser.parse_args()
    plan = Plan(
        kubernetes=kubernetes.simulated if flags.simulated else kubernetes.real,
        seed=flags.seed,
        vms_per_host=flags.vms_per_host,
        tick=0.25,
        timeout=2,
        fault_lasts=3,
        slow_client_stays=600,
    )
    # The stand-in attacher and kubelet would report each restart of the API server.
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as directory, running_rig(plan, Path(directory)) as rig:
        verdicts = _soak(rig, flags.minutes * 60)
    print_verdicts(verdicts)
    return 0 if all(verdict.is_met for verdict in verdicts) else 1


def _soak(rig: Rig, seconds: float) -> list[Verdict]:
    started = time.monotonic()
    episodes: list[Episode] = []
    readings, ledgers = [], []
    await_health(rig)
    for fault in _rounds(rig.plan.seed):
        if len(episodes) >= len(FAULTS) and time.monotonic() - started > seconds:
            break
        print(f"{time.monotonic() - started:4.0f} s  {fault}", file=sys.stderr, flush=True)
        episodes.append(endure(rig, fault))
        time.sleep(rig.plan.fault_lasts)
        readings.append(_read(rig))
        ledgers.append(len(rig.kubernetes.ledger()))
    settle(rig)

    attempts = Scrape(rig.remediator).find("detaches_total")
    outcomes = ", ".join(f"{s.value:.0f} {s.labels['outcome']}" for s in attempts)
    print(f"{time.monotonic() - started:.0f} s, {len(episodes)} faults, {len(rig.world.nodes)} VMs")
    print(f"{rig.churn.moves} moves of pods and disks. Attempts: {outcomes}")
    _print_episodes(episodes)
    found, removed = wrongs(rig), len(rig.world.removals)
    for wrong in found:
        print(wrong)
    early, late = _thirds(ledgers)
    is_small = max(ledgers) <= _LEDGER_BYTES
    return [
        Verdict("Harm, false findings, stale data, crashes", str(len(found)), "0", not found),
        Verdict("Ghosts detached", str(removed), "some", removed > 0),
        Verdict("Watches opened", str(rig.watches), "some", rig.watches > 0),
        *_flatness(readings),
        Verdict("ledger (bytes)", f"{early:.0f} to {late:.0f}", f"{_LEDGER_BYTES}", is_small),
    ]


def _rounds(seed: int) -> Iterator[str]:
    for number in count():
        yield from random.Random(f"{seed}/{number}").sample(list(FAULTS), len(FAULTS))


def _read(rig: Rig) -> Reading:
    """Series of single disks come and go with the ghosts and the attempts on them."""
    reading: dict[tuple[str, str], float] = {}
    for service in (rig.exporter, rig.remediator):
        lasting = [s for s in Scrape(service).samples if s.name not in _OF_A_DISK]
        reading |= {
            (service.component, "memory (MB)"): vitals.megabytes(service.pid),
            (service.component, "threads"): vitals.threads(service.pid),
            (service.component, "descriptors"): vitals.descriptors(service.pid),
            (service.component, "series"): len(lasting),
        }
    return reading


def _thirds(values: Sequence[float]) -> tuple[float, float]:
    """The medians of the second and the last third. Pools fill during the first."""
    third = len(values) // 3
    return median(values[third:-third]), median(values[-third:])


def _flatness(readings: Sequence[Reading]) -> Iterator[Verdict]:
    for component, what in readings[0]:
        early, late = _thirds([reading[component, what] for reading in readings])
        figure, slack = f"{round(early, 1):g} to {round(late, 1):g}", _SLACK[what]
        yield Verdict(f"{component} {what}", figure, f"+{slack}", late - early <= slack)


def _print_episodes(episodes: Sequence[Episode]) -> None:
    rows = []
    for fault in FAULTS:
        these = [episode for episode in episodes if episode.fault == fault]
        times = zip(
            *((e.shown_after, e.longest_refresh, e.cleared_after) for e in these), strict=True
        )
        rows.append((fault, str(len(these)), *(f"{max(column):.1f} s" for column in times)))
    print_table(("Fault", "Times", "Shown within", "Longest refresh", "Cleared within"), rows)


if __name__ == "__main__":
    sys.exit(main())
