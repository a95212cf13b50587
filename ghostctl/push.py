"""Hands a run's figures to a Pushgateway, under the names that the CronJob script used."""

from http.client import HTTPException

from prometheus_client import CollectorRegistry, Gauge, push_to_gateway

from csi_ghost.ledger.entries import Outcome
from csi_ghost.text import one_line
from ghostctl.terminal import warn
from remediator.reconcile import Reconciliation

_JOB = "csi-ghost-reconcile"


def push_results(gateway: str, result: Reconciliation, now: float) -> None:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, value: float) -> None:
        Gauge(name, meaning, registry=registry).set(value)

    # After a failed read, none found does not mean none. The push then removes the series.
    if result.results or not result.unread:
        gauge("csi_ghosts_detected", "Ghosts that the run found.", len(result.results))
    gauge("csi_ghosts_detached", "Ghosts that the run detached.", result.count(Outcome.DETACHED))
    gauge("csi_ghost_reconcile_complete", "Whether it could read everything.", not result.unread)
    gauge("csi_ghost_reconcile_last_run", "When the run ended, in Unix time.", now)
    if "@" in gateway:
        warn("PUSHGATEWAY: nothing was pushed, as a login in the URL is not supported")
        return
    try:
        push_to_gateway(gateway, _JOB, registry, timeout=10)
    except (OSError, ValueError, HTTPException) as error:
        warn(f"PUSHGATEWAY: the push failed: {one_line(str(error))}")
