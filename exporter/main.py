"""`csi-ghost-exporter`."""

from aiohttp import web
from prometheus_client import Gauge, generate_latest

from csi_ghost.clock import Clock, SystemClock
from csi_ghost.reading import Reader
from csi_ghost.serving import app
from csi_ghost.serving.loop import Loop
from csi_ghost.settings import Settings
from exporter.refresher import Refresher
from exporter.site import Site

PORT = 19621


class Exporter:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._observer = Reader(settings, clock, watch=True)
        self.refresher = Refresher(settings, self._observer, clock)
        self._site = Site(settings, self.refresher, self._observer.kube, clock)
        self.loop = Loop(self.step, clock=clock)
        self._observer.on_progress(self.loop.beat)
        self._registry = app.base_registry("exporter")
        self._stale = self._gauge("data_stale", "Whether the data is withheld as too old.")
        self._gauge("last_refresh_timestamp_seconds", "When the last refresh ended.").set_function(
            lambda: self.refresher.refreshed_at
        )
        self._gauge("refresh_duration_seconds", "How long the last refresh took.").set_function(
            lambda: self.refresher.duration
        )
        self._gauge(
            "refresh_progress_timestamp_seconds", "When a read of Proxmox last ended."
        ).set_function(lambda: self.refresher.progressed_at)

    def step(self) -> float:
        """Returns the seconds until the next one is due."""
        pause = self.refresher.refresh()
        self._site.catch_up()
        return self.refresher.spend(pause)

    def routes(self) -> list[web.RouteDef]:
        return self._site.routes()

    def other_sites(self) -> list[app.Site]:
        return []

    def metrics(self) -> bytes:
        publication = self.refresher.latest()
        self._stale.set(publication.is_stale)
        return self.refresher.exposition(publication) + generate_latest(self._registry)

    def why_unready(self) -> str | None:
        return self.refresher.latest().report.outage

    def stop(self) -> None:
        self.loop.stop(patience=0)
        self._observer.close()

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"csi_ghost_{name}", meaning, registry=self._registry)


def main() -> None:
    about = "Exports the ghost disks and other slot problems of Kubernetes nodes on Proxmox."
    app.run("csi-ghost-exporter", about, {app.WEB_FLAG: PORT}, lambda s: Exporter(s, SystemClock()))


if __name__ == "__main__":
    main()
