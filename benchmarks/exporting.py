"""Measures the exporter process at its default settings: refreshes, scrapes and memory."""

import asyncio
import json
import time

import aiohttp

from benchmarks.fleet import GHOSTS
from benchmarks.services import Exporter
from benchmarks.vitals import peak_megabytes

SCRAPERS = 20
# Within the 5 s that the exporter waits for Proxmox. After that a scrape is shorter, and quicker.
_SCRAPE_FOR = 3
_PATIENCE = 180


class MeasuredExporter(Exporter):
    """It is followed through its log, since polling it would disturb what is being timed."""

    def refreshes(self, runs: int) -> list[float]:
        """Their seconds, leaving out the first, which also lists Kubernetes and every status."""
        self.wait_until(lambda: self._durations()[runs:], "enough refreshes end", _PATIENCE)
        if self.value("csi_ghost_vm_up") != len(self.fleet) or self._ghosts() != GHOSTS:
            raise RuntimeError(f"the exporter did not see the fleet as it is\n{self.log_tail()}")
        return self._durations()[1 : runs + 1]

    def reads_ahead(self) -> list[float]:
        """The seconds that went on statuses in each pause."""
        return self._durations("read ahead")

    def scrapes_while_proxmox_hangs(self) -> list[float]:
        with self.proxmox.hang() as hanging:
            self.wait_until(hanging.reached.is_set, "a refresh is waiting for Proxmox")
            return asyncio.run(self._scrape(_SCRAPE_FOR))

    def peak_megabytes(self) -> float:
        """After its costliest jobs: a relist, confirming a new finding, and the status page."""
        ghost = self.fleet.world.leave_ghost("worker-1", orphan=True)
        self.relay.cut()
        known = len(self._durations())

        def shows() -> bool:
            return len(self._durations()) > known and self._ghosts() > GHOSTS

        self.wait_until(shows, "a new ghost shows", _PATIENCE)
        ghost.vm.remove_disk(ghost.slot)
        self.get("/")
        return peak_megabytes(self.pid)

    def _durations(self, event: str = "refreshed") -> list[float]:
        records = map(json.loads, self.log().split("\n")[:-1])
        return [record["seconds"] for record in records if record["event"] == event]

    def _ghosts(self) -> int:
        return self.metrics().count("\ncsi_ghost_disk{")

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
