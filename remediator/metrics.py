"""The remediator's metrics. Every series that can be known in advance starts at 0."""

from collections import Counter as Tally
from collections.abc import Iterable

from prometheus_client import Counter, Gauge, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from csi_ghost._records.ledger import Ledger, Outcome
from csi_ghost.errors import Unknown
from csi_ghost.report import Report
from csi_ghost.service import base_registry
from csi_ghost.settings import RemediatorSettings
from remediator._deciding.guards import Reason

WEBHOOK_CODES = (200, 202, 400, 401, 413, 503)


class _LedgerGauges(Collector):
    """Absent while the ledger cannot be read."""

    def __init__(self) -> None:
        self.families: list[Metric] = []

    def collect(self) -> Iterable[Metric]:
        return self.families


class Metrics:
    def __init__(self, settings: RemediatorSettings) -> None:
        self._settings = settings
        self._registry = base_registry("remediator")
        self._from_ledger = _LedgerGauges()
        self._registry.register(self._from_ledger)
        self._detaches = self._counter("detaches", "Attempts, by outcome.", "outcome", Outcome)
        self.webhooks = self._counter("webhook_requests", "Webhook calls.", "code", WEBHOOK_CODES)
        self.last_pass = self._gauge(
            "remediator_last_pass_timestamp_seconds", "When the last pass ended."
        )
        self._held = self._gauge("held_disks", "Requested ghosts that a guard holds.", "reason")
        self._source_up = self._gauge(
            "remediator_source_up", "Whether the source was read.", "source", "pve_cluster"
        )
        self._gauge("dry_run", "Whether this is a dry run.").set(settings.dry_run)
        self._gauge("budget_limit", "The cap: attempts per window.").set(settings.max_detaches)
        self.show_holds([])

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def count_attempt(self, outcome: Outcome) -> None:
        self._detaches.labels(outcome).inc()

    def show_holds(self, reasons: Iterable[Reason]) -> None:
        tally = Tally(reasons)
        for reason in Reason:
            self._held.labels(reason).set(tally[reason])

    def show_sources(self, report: Report) -> None:
        for labels, failure in report.sources.items():
            self._source_up.labels(*labels).set(failure is None)

    def show_ledger(self, ledger: Ledger | Unknown, now: float) -> None:
        self._source_up.labels("ledger", "").set(isinstance(ledger, Ledger))
        if isinstance(ledger, Unknown):
            self._from_ledger.families = []
            return
        left = ledger.budget_left(self._settings.max_detaches, self._settings.window, now)
        self._from_ledger.families = [
            GaugeMetricFamily("csi_ghost_budget_remaining", "Attempts left under the cap.", left),
            GaugeMetricFamily(
                "csi_ghost_requests", "Open requests.", len(ledger.open_requests(now))
            ),
        ]

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"csi_ghost_{name}", meaning, labels, registry=self._registry)

    def _counter(self, name: str, meaning: str, label: str, values: Iterable[object]) -> Counter:
        counter = Counter(f"csi_ghost_{name}", meaning, [label], registry=self._registry)
        for value in values:
            counter.labels(value)
        return counter
