"""What the monitoring stack and our two services have in common: HTTP, /-/ready and /metrics."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import urllib3
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from tests.e2e.stack.process import Command, Process, free_port


class Server(Process):
    """A program that takes --web.listen-address, and keeps its port when it is restarted."""

    ready_path = "/-/ready"

    def __init__(
        self, command: Command, log_file: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        super().__init__([*command, f"--web.listen-address={self.address}"], log_file, env)

    def ready(self) -> bool:
        return self.answers(self.ready_path)

    def answers(self, path: str) -> bool:
        try:
            return self.request("GET", path).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def request(self, method: str, path: str, **content: Any) -> urllib3.BaseHTTPResponse:
        return urllib3.request(method, self.url + path, timeout=10, retries=False, **content)

    def get(self, path: str, **query: object) -> urllib3.BaseHTTPResponse:
        response = self.request("GET", path, fields=query)
        if response.status != 200:
            raise AssertionError(f"{self.url}{path} answered {response.status}: {response.data!r}")
        return response

    def metrics(self) -> str:
        return self.get("/metrics").data.decode()

    def samples(self, name: str, **labels: str) -> list[Sample]:
        return [
            sample
            for family in text_string_to_metric_families(self.metrics())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def value(self, name: str, **labels: str) -> float | None:
        """The sum of the matching samples, or None if there are none: absent is not zero."""
        samples = self.samples(name, **labels)
        return sum(sample.value for sample in samples) if samples else None
