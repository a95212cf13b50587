"""`csi-ghost-remediator`."""

from aiohttp import web
from prometheus_client import disable_created_metrics

from csi_ghost import __version__, service
from csi_ghost.clock import Clock, SystemClock
from csi_ghost.logs import log
from csi_ghost.loop import Loop
from csi_ghost.observer import Observer
from csi_ghost.settings import Settings
from remediator._receiving.webhook import Webhook
from remediator.metrics import Metrics
from remediator.worker import Worker

PORT = 19622
# Long enough for a detach that is under way to learn its outcome and lift its fence.
_PATIENCE = 75

_LANDING = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>csi-ghost remediator</title>
<h1>csi-ghost remediator</h1>
<p>Version {version}. {mode}</p>
<p>Alertmanager posts to <code>/webhook</code>. <code>ghostctl status</code> shows the work.</p>
<p><a href="metrics">Metrics</a>, <a href="-/ready">readiness</a>.</p>
</html>
"""


class Remediator:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._dry_run = settings.remediator.dry_run
        self._observer = Observer(settings, clock)
        self._metrics = Metrics(settings.remediator)
        self.worker = Worker(settings, self._observer, self._metrics, clock)
        self.loop = Loop(self.worker.run_once)
        self._webhook = Webhook(
            settings.remediator, self.worker.engine.store, self._metrics, clock, self.loop.wake
        )
        log.info("starting", dry_run=self._dry_run, ledger=self.worker.engine.store.name)

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/", self._landing), web.post("/webhook", self._webhook.handle)]

    def metrics(self) -> bytes:
        return self._metrics.render()

    def why_unready(self) -> str | None:
        return self.worker.why_unready

    def stop(self) -> None:
        self.loop.stop(_PATIENCE)
        self._observer.close()

    async def _landing(self, _: web.Request) -> web.Response:
        mode = "Dry run: it detaches nothing." if self._dry_run else "Live: it detaches ghosts."
        page = _LANDING.format(version=__version__, mode=mode)
        return web.Response(text=page, content_type="text/html")


def main() -> None:
    about = "Takes CsiGhostDisk alerts, confirms each ghost itself, and detaches it under a cap."
    service.run("csi-ghost-remediator", about, PORT, lambda s: Remediator(s, SystemClock()))


if __name__ == "__main__":
    main()
