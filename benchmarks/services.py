"""A service with a Proxmox endpoint and a relay of its own."""

import secrets
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any, Self

from benchmarks.alerts import notification
from benchmarks.fleet import Fleet, paced
from benchmarks.relay import Relay
from simulator import Request
from tests.e2e.stack.process import ROOT
from tests.e2e.stack.server import Server


class Service(Server):
    """Its traffic is counted apart from the other service's, and never waits for it."""

    ready_path = "/-/healthy"
    component: str

    def __init__(self, fleet: Fleet, name: str, **sections: Any) -> None:
        self.fleet = fleet
        self.relay = Relay(fleet.api.url)
        self._resources = ExitStack()
        self._resources.enter_context(self.relay)
        simulator = self._resources.enter_context(paced(fleet.world))
        self.proxmox = simulator.proxmox
        name = f"{name}-{self.component}-{len(fleet)}"
        config = fleet.config(name, simulator, self.relay.url, **sections)
        flags = [f"--config.file={config}", "--log.level=debug", "--log.format=json"]
        command = [sys.executable, "-m", f"{self.component}.main", *flags]
        super().__init__(command, fleet.directory / f"{name}.log", {"PYTHONPATH": str(ROOT)})

    def calls_a_minute(self, marks: list[Request]) -> float:
        """Over whole rounds, from the first of these calls to the last."""
        began, ended = marks[0].time, marks[-1].time
        calls = sum(began < call.time <= ended for call in self.proxmox.requests())
        return calls * 60 / (ended - began)

    def __enter__(self) -> Self:
        self.start()
        self._resources.callback(self.stop)
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()


class Exporter(Service):
    component = "exporter"

    def listings(self) -> list[Request]:
        """One starts each refresh."""
        return self.proxmox.requests(path="/cluster/resources$")


class Remediator(Service):
    component = "remediator"

    def __init__(self, fleet: Fleet, name: str, *, dry_run: bool, **sections: Any) -> None:
        """`name` is also the namespace of its ledger."""
        self.namespace = fleet.new_namespace(f"{name}-{len(fleet)}")
        self._token = secrets.token_hex()
        token_file = fleet.directory / f"{self.namespace}-token"
        token_file.write_text(self._token)
        # From 30 s up, the wait makes no difference to how often a remediator looks.
        wait = "30s" if dry_run else "1s"
        rules = {"dry_run": dry_run, "confirm_after": wait, "webhook_token_file": str(token_file)}
        kubernetes = {"namespace": self.namespace}
        super().__init__(fleet, name, remediator=rules, kubernetes=kubernetes, **sections)

    def accepts(self, body: bytes) -> bool:
        headers = {"Authorization": f"Bearer {self._token}"}
        return self.request("POST", "/webhook", body=body, headers=headers).status == 202

    def notify(self, firing: Iterable[Mapping[str, str]]) -> None:
        body = notification(firing)
        self.wait_until(lambda: self.accepts(body), "the webhook takes the alerts")

    def surveys(self) -> list[Request]:
        """Only a survey reads the last VM, which has no ghost."""
        return self.proxmox.requests(path=f"/{200 + len(self.fleet)}/pending$")
