"""Refreshes in the background, so that scrapes cost Proxmox nothing and never wait for it."""

from dataclasses import dataclass

from csi_ghost.clock import Clock
from csi_ghost.durations import format_duration
from csi_ghost.errors import Unknown
from csi_ghost.logs import ProblemLog, log
from csi_ghost.observer import Observer
from csi_ghost.region import READ_DEADLINE
from csi_ghost.report import BlindVm, Report
from csi_ghost.settings import Settings
from csi_ghost.snapshot import Snapshot
from exporter.metrics import render


@dataclass(frozen=True)
class Publication:
    report: Report
    metrics: bytes
    is_stale: bool = False


class Refresher:
    def __init__(self, settings: Settings, observer: Observer, clock: Clock) -> None:
        self.refreshed_at = 0.0
        self.duration = 0.0
        self._observer = observer
        self._clock = clock
        self._interval = settings.exporter.refresh_interval
        self._shelf_life = 3 * self._interval + READ_DEADLINE
        self._regions = [cluster.region for cluster in settings.clusters]
        self._problems = ProblemLog()
        self._publication = self._withheld(None, "the first refresh has not finished")
        self._read_at = clock.uptime()

    def refresh(self) -> float:
        """Returns the seconds until the next refresh is due."""
        started = self._clock.uptime()
        report = self._observer.refresh()
        publication = Publication(report, render(report))
        self._read_at, self._publication = started, publication
        self.refreshed_at = self._clock.now()
        self.duration = self._clock.uptime() - started
        self._problems.update(report.unread)
        log.debug("refreshed", vms=len(report.vms), seconds=round(self.duration, 3))
        return max(self._interval - self.duration, self._interval / 10)

    def latest(self) -> Publication:
        publication = self._publication
        if publication.is_stale or self._clock.uptime() - self._read_at <= self._shelf_life:
            return publication
        cause = f"the data is over {format_duration(self._shelf_life)} old, so it is withheld"
        return self._withheld(publication.report, cause)

    def _withheld(self, last: Report | None, cause: str) -> Publication:
        unknown = Unknown(cause)
        snapshot = Snapshot(self.refreshed_at, dict.fromkeys(self._regions, unknown), {}, unknown)
        blind = []
        if last:
            blind += [BlindVm(v.vm.id.region, v.vm.id.vmid, v.node.name, cause) for v in last.vms]
            blind += last.blind
        report = Report(snapshot, [], blind, [])
        return Publication(report, render(report), is_stale=True)
