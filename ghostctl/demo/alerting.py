"""Carries alerts from the exporter to the webhook: by the real pair, or by a small relay."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import resources
from pathlib import Path
from typing import Any

import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from ghostctl.demo.processes import Server, serving

# What the relay has in place of the rules: an alert fires for each sample that has this value,
# and this `kind`.
_ALERTS: dict[tuple[str, float, str | None], str] = {
    ("csi_ghost_disk", 1, None): "CsiGhostDisk",
    ("csi_ghost_finding", 1, "missing_disk"): "CsiGhostMissingDisk",
    ("csi_ghost_finding", 1, "damaged_slot"): "CsiGhostDamagedSlot",
    ("csi_ghost_vm_qemu_responsive", 0, None): "CsiGhostQemuUnresponsive",
}


def _firing(exporter: Server) -> list[dict[str, str]]:
    text = urllib3.request("GET", f"{exporter.url}/metrics", timeout=5).data.decode()
    return [
        {"alertname": name, **sample.labels}
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if (name := _ALERTS.get((sample.name, sample.value, sample.labels.get("kind"))))
    ]


def exported_ghosts(exporter: Server) -> list[dict[str, str]]:
    return [labels for labels in _firing(exporter) if labels.pop("alertname") == "CsiGhostDisk"]


@contextmanager
def alerting(
    exporter: Server, remediator: Server, token_file: Path, directory: Path
) -> Iterator[list[Server]]:
    """Yields Prometheus and Alertmanager, or no server if the relay stands in for them."""
    prometheus = shutil.which("prometheus")
    alertmanager = shutil.which("alertmanager") or shutil.which("prometheus-alertmanager")
    if not (prometheus and alertmanager):
        with _relay(exporter, remediator, token_file.read_text()):
            yield []
        return

    routes = _write(directory / "alertmanager.yml", _routes(remediator, token_file))
    flags = [f"--config.file={routes}", "--storage.path=alerts", "--cluster.listen-address="]
    with serving("alertmanager", [alertmanager, *flags], directory) as notifier:
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(_write(directory / "rules.yml", _rules()))],
            "alerting": {"alertmanagers": [_targets(notifier)]},
            "scrape_configs": [{"job_name": s.name, **_targets(s)} for s in (exporter, remediator)],
        }
        flags = [
            f"--config.file={_write(directory / 'prometheus.yml', config)}",
            "--storage.tsdb.path=metrics",
            "--rules.alert.resend-delay=1s",
        ]
        with serving("prometheus", [prometheus, *flags], directory) as scraper:
            yield [scraper, notifier]


def _shipped(name: str) -> Any:
    return yaml.safe_load(resources.files("ghostctl.demo").joinpath(name).read_text())


def _rules() -> object:
    rules = _shipped("rules.yml")
    for rule in (rule for group in rules["groups"] for rule in group["rules"]):
        if rule.get("alert") in _ALERTS.values():
            rule["for"] = "1s"
    return rules


def _routes(remediator: Server, token_file: Path) -> object:
    config = _shipped("alertmanager.yml")
    config["route"]["routes"][0] |= {"group_wait": "1s", "group_interval": "1s"}
    webhook = config["receivers"][0]["webhook_configs"][0]
    webhook["url"] = f"{remediator.url}/webhook"
    webhook["http_config"]["authorization"]["credentials_file"] = str(token_file)
    return config


def _targets(server: Server) -> dict[str, object]:
    return {"static_configs": [{"targets": [server.url.removeprefix("http://")]}]}


def _write(path: Path, document: object) -> Path:
    path.write_text(yaml.safe_dump(document))
    return path


@contextmanager
def _relay(exporter: Server, remediator: Server, token: str) -> Iterator[None]:
    stop = threading.Event()

    def notify(firing: list[dict[str, str]], resolved: list[dict[str, str]]) -> bool:
        alerts = [
            {"status": status, "labels": labels}
            for status, group in (("firing", firing), ("resolved", resolved))
            for labels in group
        ]
        reply = urllib3.request(
            "POST",
            f"{remediator.url}/webhook",
            json={"version": "4", "alerts": alerts},
            headers={"Authorization": f"Bearer {token}"},
            timeout=5,
        )
        return reply.status < 300

    def run() -> None:
        told: list[dict[str, str]] = []
        while not stop.wait(1):
            with suppress(urllib3.exceptions.HTTPError):
                firing = _firing(exporter)
                if firing != told and notify(firing, [one for one in told if one not in firing]):
                    told = firing

    thread = threading.Thread(target=run, name="relay")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
