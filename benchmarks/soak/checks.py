"""What must hold after each fault, and at the end. Each check raises AssertionError."""

import json
import time
from dataclasses import dataclass

from benchmarks.soak.churn import Role
from benchmarks.soak.faults import FAULTS
from benchmarks.soak.rig import Rig, Scrape


@dataclass(frozen=True)
class Episode:
    """In seconds. `longest_refresh` is the exporter's, from when the fault showed to its end."""

    fault: str
    shown_after: float
    longest_refresh: float
    cleared_after: float


def endure(rig: Rig, fault: str) -> Episode:
    began = time.monotonic()
    with FAULTS[fault](rig) as shows:
        rig.wait_until(shows, f"the metrics show this: {fault}")
        shown = time.monotonic()
        refreshes = [0.0]
        while time.monotonic() < shown + rig.plan.fault_lasts:
            time.sleep(rig.plan.tick)
            refreshes.append(Scrape(rig.exporter).total("refresh_duration_seconds"))
        ended = time.monotonic()
    await_health(rig, f"this has cleared: {fault}")
    return Episode(fault, shown - began, max(refreshes), time.monotonic() - ended)


def await_health(rig: Rig, claim: str = "both services see everything") -> None:
    def is_healthy() -> bool:
        exporter, remediator = Scrape(rig.exporter), Scrape(rig.remediator)
        sources = exporter.values("source_up") + remediator.values("remediator_source_up")
        return (
            all(sources)
            and exporter.total("vm_up") == len(rig.world.nodes)
            and exporter.total("vm_qemu_responsive") == len(rig.world.nodes)
            and not remediator.total("held_disks", reason="unknown")
            and rig.exporter.ready()
            and rig.remediator.ready()
        )

    rig.wait_until(is_healthy, claim)


def settle(rig: Rig) -> None:
    """Stop the churn. Every ghost must go, but for those that a fault left in a back-off."""
    rig.is_churning = False
    decoys = {decoy.volid for decoy in rig.churn.decoys}

    def is_settled() -> bool:
        haunting = rig.churn.of(Role.HAUNTING)
        left = {w.volume.volid for w in haunting if w.is_in_vm and not w.has_pod}
        holds = json.loads(rig.kubernetes.ledger())["holds"]
        reasons = {held["disk"]["volume"]: held["reason"] for held in holds}
        expected = dict.fromkeys(left, "backoff") | dict.fromkeys(decoys, "guest_writing")
        return (
            reasons
            == expected
            == {ghost["volume"]: expected.get(ghost["volume"]) for ghost in rig.exporter.ghosts()}
        )

    try:
        rig.wait_until(is_settled, "only the decoys, and ghosts in a back-off, are left")
    except AssertionError as error:
        error.add_note(f"held: {json.loads(rig.kubernetes.ledger())['holds']}")
        raise


def wrongs(rig: Rig) -> list[str]:
    logs = rig.exporter.log() + rig.remediator.log()
    bugs = [line for line in logs.splitlines() if "Traceback" in line]
    return [*rig.world.harm(), *sorted(rig.complaints), *bugs]
