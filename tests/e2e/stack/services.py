"""The exporter and the remediator, run by their installed commands."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.e2e.stack.server import Server


class Service(Server):
    """Later config files override earlier ones. `name` tells replicas' logs apart."""

    component: str

    def __init__(
        self,
        directory: Path,
        config_files: Sequence[Path],
        *,
        env: Mapping[str, str] | None = None,
        name: str | None = None,
    ) -> None:
        command = [
            f"csi-ghost-{self.component}",
            *(f"--config.file={path}" for path in config_files),
        ]
        if self.component == "remediator":
            command.append("--attach.listen-address=127.0.0.1:0")
        super().__init__(command, directory / f"{name or self.component}.log", env)


class Exporter(Service):
    component = "exporter"

    def ghosts(self) -> list[dict[str, str]]:
        return [sample.labels for sample in self.samples("csi_ghost_disk")]


class Remediator(Service):
    component = "remediator"

    def notify(self, token: str, **labels: str) -> int:
        """Send one firing CsiGhostDisk alert as Alertmanager would. Returns the HTTP status."""
        alert = {"status": "firing", "labels": {"alertname": "CsiGhostDisk", **labels}}
        payload = {"version": "4", "status": "firing", "alerts": [alert]}
        headers = {"Authorization": f"Bearer {token}"}
        return self.request("POST", "/webhook", json=payload, headers=headers).status

    def held(self, reason: str) -> float | None:
        return self.value("csi_ghost_held_disks", reason=reason)
