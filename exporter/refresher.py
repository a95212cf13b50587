"""Refreshes in the background, so that scrapes cost Proxmox nothing and never wait for it."""

from dataclasses import dataclass, field

from csi_ghost.clock import Clock
from csi_ghost.diagnosis.report import BlindVm, NodeVm, Report
from csi_ghost.diagnosis.snapshot import Snapshot
from csi_ghost.durations import format_duration
from csi_ghost.errors import Unknown
from csi_ghost.logs import ProblemLog, log
from csi_ghost.reading import Reader
from csi_ghost.reading.reader import READ_DEADLINE
from csi_ghost.settings import Settings
from exporter.metrics import Ages, Texts, render


@dataclass(frozen=True)
class Publication:
    report: Report
    metrics: bytes
    is_stale: bool = False
    # The uptime at which the report's snapshot was taken.
    taken_at: float = 0
    ages: Ages = field(default_factory=Ages)


class Refresher:
    """Old data is withheld when the refresh has stopped moving, and not because it is long."""

    def __init__(self, settings: Settings, observer: Reader, clock: Clock) -> None:
        self.refreshed_at = 0.0
        self.progressed_at = 0.0
        self.duration = 0.0
        self._observer = observer
        self._clock = clock
        self._interval = settings.exporter.refresh_interval
        self._shelf_life = 3 * self._interval + READ_DEADLINE
        self._regions = [cluster.region for cluster in settings.clusters]
        self._problems = ProblemLog()
        self._texts = Texts()
        self._publication = self._withheld(None, "the first refresh has not finished")
        self._moved_at = clock.uptime()
        self._unfinished = 0
        observer.on_progress(self._note_progress)

    def spend(self, pause: float) -> float:
        """Make the reads that fit into the pause after a refresh. Returns what is left of it."""
        started = self._clock.uptime()
        self._observer.read_ahead(pause)
        spent = self._clock.uptime() - started
        log.debug("read ahead", seconds=round(spent, 3))
        return max(pause - spent, 0)

    def refresh(self) -> float:
        """Returns the seconds until the next refresh is due."""
        started = self._clock.uptime()
        self._unfinished += 1
        report = self._observer.refresh()
        taken_at = self._clock.uptime()
        metrics, ages = render(report, self._texts), Ages(report, self._texts)
        publication = Publication(report, metrics, taken_at=taken_at, ages=ages)
        self._unfinished = 0
        self._note_progress()
        self._publication = publication
        self.refreshed_at = self._clock.now()
        self.duration = self._clock.uptime() - started
        self._problems.update(report.unread)
        log.debug("refreshed", vms=len(report.vms), seconds=round(self.duration, 3))
        return max(self._interval - self.duration, self._interval / 10)

    def latest(self) -> Publication:
        publication = self._publication
        if publication.is_stale or self._clock.uptime() - self._moved_at <= self._shelf_life:
            return publication
        cause = f"the data is over {format_duration(self._shelf_life)} old, so it is withheld"
        return self._withheld(publication.report, cause)

    def exposition(self, publication: Publication) -> bytes:
        """Its metrics, with each VM's age as of now."""
        elapsed = self._clock.uptime() - publication.taken_at
        return publication.metrics + publication.ages.render(elapsed)

    def age_of(self, vm: NodeVm) -> float:
        """The seconds since this VM's config was read."""
        publication = self._publication
        return publication.report.age_of(vm) + self._clock.uptime() - publication.taken_at

    def _note_progress(self) -> None:
        # Refreshes that read well and then crash, one after another, are getting nowhere.
        if self._unfinished <= 1:
            self._moved_at, self.progressed_at = self._clock.uptime(), self._clock.now()

    def _withheld(self, last: Report | None, cause: str) -> Publication:
        unknown = Unknown(cause)
        snapshot = Snapshot(self.refreshed_at, dict.fromkeys(self._regions, unknown), {}, unknown)
        blind = []
        if last:
            blind += [BlindVm(v.vm.id.region, v.vm.id.vmid, v.node.name, cause) for v in last.vms]
            blind += last.blind
        report = Report(snapshot, [], blind, [])
        return Publication(report, render(report), is_stale=True)
