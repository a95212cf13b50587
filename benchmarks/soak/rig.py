"""The services under soak, and the threads that play the cluster, Prometheus and Alertmanager."""

import random
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample
from urllib3.exceptions import HTTPError

from benchmarks.alerts import notification
from benchmarks.soak.churn import REGIONS, Churn, Role
from benchmarks.soak.kubernetes import Kubernetes
from simulator import DETACH_TOKEN, Disk, Reply, Request, Simulator, World
from tests.e2e.stack.kube_api import ApiError
from tests.e2e.stack.monitoring import labels_of, write_yaml
from tests.e2e.stack.server import Server
from tests.e2e.stack.services import Exporter, Remediator

# Only a run that is failing waits this long.
PATIENCE = 120


@dataclass(frozen=True)
class Plan:
    """In seconds: `tick` is the refresh interval, and `fault_lasts` counts from when it shows."""

    kubernetes: Callable[[Simulator, Path], AbstractContextManager[Kubernetes]]
    seed: int
    vms_per_host: int
    tick: float
    timeout: float
    fault_lasts: float
    slow_client_stays: float


class Scrape:
    def __init__(self, server: Server) -> None:
        families = text_string_to_metric_families(server.metrics())
        self.samples = [sample for family in families for sample in family.samples]

    def find(self, name: str, **labels: str) -> list[Sample]:
        named = (sample for sample in self.samples if sample.name == f"csi_ghost_{name}")
        return [sample for sample in named if labels.items() <= sample.labels.items()]

    def values(self, name: str, **labels: str) -> list[float]:
        return [sample.value for sample in self.find(name, **labels)]

    def total(self, name: str, **labels: str) -> float:
        return sum(self.values(name, **labels))


class Rig:
    """`complaints` gathers what the threads saw go wrong."""

    def __init__(
        self, plan: Plan, simulator: Simulator, churn: Churn, kubernetes: Kubernetes, home: Path
    ) -> None:
        self.plan = plan
        self.simulator = simulator
        self.world = simulator.world
        self.churn = churn
        self.kubernetes = kubernetes
        self.refreshes = 0
        self.watches = 0
        self.is_churning = False
        self.complaints: set[str] = set()
        self.webhook_token = secrets.token_hex()
        self._home = home
        self._chance = random.Random(plan.seed)
        self._refreshed_at = 0.0
        self._ghosts: list[dict[str, str]] = []
        self._faultless = {w.volume.volid for w in churn.of(Role.STEADY, Role.BUSY)}
        self._stopping = threading.Event()
        simulator.kubernetes.after(self._count_watch)
        config = self._write_config()
        self.exporter = Exporter(home, config)
        self.remediator = Remediator(home, config)

    def token_file(self, region: str) -> Path:
        return self._home / f"{region}-token"

    def notify(self, *firing: dict[str, str]) -> int:
        headers = {"Authorization": f"Bearer {self.webhook_token}"}
        body = notification(firing)
        return self.remediator.request("POST", "/webhook", body=body, headers=headers).status

    def wait_until(self, probe: Callable[[], object], claim: str) -> None:
        try:
            self.remediator.wait_until(probe, claim, PATIENCE)
        except AssertionError as error:
            error.add_note(self.exporter.log_tail())
            raise

    @contextmanager
    def running(self) -> Iterator[None]:
        steady = self.churn.of(Role.STEADY)
        with ExitStack() as stack:
            stack.enter_context(self._repeating(self._work, self.plan.tick / 2))
            self.churn.start(self.kubernetes)
            stack.enter_context(self.exporter)
            stack.enter_context(self.remediator)
            self.wait_until(lambda: all(w.is_mounted for w in steady), "the steady disks mount")
            stack.enter_context(self._repeating(self._scrape, self.plan.tick))
            stack.enter_context(self._repeating(self._alert, self.plan.tick * 4))
            self.is_churning = True
            yield

    def _write_config(self) -> list[Path]:
        plan, home = self.plan, self._home
        (home / "webhook-token").write_text(self.webhook_token)
        for region in REGIONS:
            self.token_file(region).write_text(self.simulator.secret(region=region))
        base = self.simulator.write_config(
            home,
            kubernetes={"timeout": plan.timeout},
            exporter={"refresh_interval": plan.tick},
            remediator={
                "dry_run": False,
                "webhook_token_file": "webhook-token",
                "confirm_after": 1,
                "max_detaches": 10,
                "window": 10,
            },
        )
        clusters = [
            {
                "region": region,
                "url": self.simulator.regions[region].url,
                "token_id": DETACH_TOKEN,
                "token_secret_file": str(self.token_file(region)),
                "ca_file": "ca.pem",
                "timeout": plan.timeout,
            }
            for region in REGIONS
        ]
        return [base, write_yaml(home / "clusters.yaml", {"clusters": clusters})]

    def _count_watch(self, request: Request, reply: Reply) -> None:
        self.watches += "watch" in request.query and reply.status == 200

    def _work(self) -> None:
        # As for a real workload, the API server may be away.
        with suppress(ApiError, HTTPError):
            self.kubernetes.advance(self._chance)
            if self.is_churning:
                self.churn.move(self.kubernetes, self.refreshes)

    def _scrape(self) -> None:
        scrape = Scrape(self.exporter)
        refreshed_at = scrape.total("last_refresh_timestamp_seconds")
        self.refreshes += refreshed_at != self._refreshed_at
        self._refreshed_at = refreshed_at
        self._ghosts = [sample.labels for sample in scrape.find("disk")]
        if scrape.total("data_stale"):
            self.complaints.add("the exporter's data went stale")
        for sample in (*scrape.find("disk"), *scrape.find("finding")):
            if sample.labels["volume"] in self._faultless:
                self.complaints.add(f"a healthy disk was in a finding: {sample.labels}")

    def _alert(self) -> None:
        """Each notification also accuses a live disk, since an alert is only a hint."""
        live = self._chance.choice(self.churn.of(Role.STEADY, Role.BUSY))
        accused = labels_of(Disk(live.node, live.volume, "scsi1"))
        if (status := self.notify(*self._ghosts, accused)) not in (202, 503):
            self.complaints.add(f"the webhook answered {status}")

    @contextmanager
    def _repeating(self, action: Callable[[], None], period: float) -> Iterator[None]:
        def repeat() -> None:
            while not self._stopping.wait(period):
                try:
                    action()
                except Exception as error:
                    self.complaints.add(f"{action.__name__} raised {error!r}")

        thread = threading.Thread(target=repeat)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join()


@contextmanager
def running_rig(plan: Plan, directory: Path) -> Iterator[Rig]:
    world = World(seed=plan.seed)
    churn = Churn(world, plan.vms_per_host)
    with (
        Simulator(world, log_size=0) as simulator,
        plan.kubernetes(simulator, directory) as cluster,
    ):
        rig = Rig(plan, simulator, churn, cluster, directory)
        with rig.running():
            yield rig
