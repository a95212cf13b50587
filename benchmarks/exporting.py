"""Measures the exporter process at its default settings: refreshes, load, scrapes and memory."""

import asyncio
import json
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import aiohttp

from benchmarks.fleet import GHOSTS, Fleet
from benchmarks.vitals import peak_megabytes
from benchmarks.yardsticks import download_lists, proxmox_floor, timed
from tests.e2e.stack.kube_api import Json
from tests.e2e.stack.server import Server

SCRAPERS = 20
# Within the 5 s that the exporter waits for Proxmox. After that a scrape is shorter, and quicker.
_SCRAPE_FOR = 3


@dataclass(frozen=True)
class Load:
    """What one refresh asked of Proxmox, `after` that many seconds from the one before."""

    after: float
    listings: int
    configs: int
    statuses: int
    calls: int
    at_once: int
    connections: int


@dataclass(frozen=True)
class Refresh:
    seconds: float
    load: Load


@dataclass(frozen=True)
class Steady:
    refreshes: Sequence[Refresh]
    floor: float
    list_bytes: int
    megabytes: float

    @property
    def seconds(self) -> float:
        return statistics.median(refresh.seconds for refresh in self.refreshes)


class MeasuredExporter(Server):
    """It is followed through its log, since polling it would disturb what is being timed."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        name = f"exporter-{len(fleet)}"
        flags = [f"--config.file={fleet.config(name)}", "--log.level=debug", "--log.format=json"]
        super().__init__(["csi-ghost-exporter", *flags], fleet.directory / f"{name}.log")

    def steady(self, runs: int) -> Steady:
        """The lists are downloaded between refreshes, so both figures meet the same machine."""
        self.wait_until(self._refreshes, "the first refresh is logged")
        refreshes, downloads = [], []
        for _ in range(runs):
            refreshes.append(self._next_refresh())
            downloads.append(timed(lambda: download_lists(self._fleet)))
        if self.value("csi_ghost_vm_up") != len(self._fleet) or len(self._ghosts()) != GHOSTS:
            raise RuntimeError(f"the exporter did not see the fleet as it is\n{self.log_tail()}")
        floor = proxmox_floor(len(self._fleet)) + statistics.median(downloads)
        return Steady(refreshes, floor, download_lists(self._fleet), self._peak_megabytes())

    def load_under_scrapers(self) -> Load:
        """One refresh, and the wait before it, with every scraper asking without a pause."""
        self._fleet.proxmox.clear_log()
        known = len(self._durations())
        while len(self._durations()) == known:
            asyncio.run(self._scrape(seconds=1))
        return self._load()

    def scrapes_while_proxmox_hangs(self) -> list[float]:
        with self._fleet.proxmox.hang() as hanging:
            self.wait_until(hanging.reached.is_set, "a refresh is waiting for Proxmox")
            return asyncio.run(self._scrape(_SCRAPE_FOR))

    def _peak_megabytes(self) -> float:
        """After its two costliest jobs: confirming a new finding, and the status page."""
        ghost = self._fleet.world.leave_ghost("worker-1", orphan=True)
        self._next_refresh()
        self.wait_until(lambda: len(self._ghosts()) > GHOSTS, "a new ghost shows", timeout=120)
        ghost.vm.remove_disk(ghost.slot)
        self.get("/")
        return peak_megabytes(self.pid)

    def _next_refresh(self) -> Refresh:
        self._fleet.proxmox.clear_log()
        known = len(self._durations())
        ended = self.wait_until(lambda: self._durations()[known:], "a refresh ends", timeout=120)
        return Refresh(ended[0], self._load())

    def _durations(self) -> list[float]:
        return [record["seconds"] for record in self._refreshes()]

    def _refreshes(self) -> list[Json]:
        records = map(json.loads, self.log().split("\n")[:-1])
        return [record for record in records if record["event"] == "refreshed"]

    def _ghosts(self) -> Sequence[object]:
        return self.samples("csi_ghost_disk")

    def _load(self) -> Load:
        proxmox = self._fleet.proxmox
        before, latest = self._refreshes()[-2:]
        return Load(
            after=_started(latest) - _started(before),
            listings=len(proxmox.requests(path="/cluster/resources$")),
            configs=len(proxmox.requests(path="/pending$")),
            statuses=len(proxmox.requests(path="/status/current$")),
            calls=proxmox.request_count,
            at_once=proxmox.peak_concurrency,
            connections=proxmox.connection_count,
        )

    async def _scrape(self, seconds: float) -> list[float]:
        latencies: list[float] = []
        until = time.perf_counter() + seconds

        async def scraper(session: aiohttp.ClientSession) -> None:
            while (started := time.perf_counter()) < until:
                async with session.get(f"{self.url}/metrics") as response:
                    page = await response.read()
                latencies.append(time.perf_counter() - started)
                if b"csi_ghost_disk{" not in page:
                    raise RuntimeError("a scrape came without the data")

        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await asyncio.gather(*(scraper(session) for _ in range(SCRAPERS)))
        return latencies


def _started(refresh: Json) -> float:
    return datetime.fromisoformat(refresh["time"]).timestamp() - float(refresh["seconds"])
