"""Measures the attach check as the attacher meets it: by its report to a real API server."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice

import trustme
import yaml

from benchmarks.fleet import Fleet
from benchmarks.objects import volume_manifest
from benchmarks.services import Remediator
from benchmarks.yardsticks import timed
from simulator import Node, attach_disk, attachment_metadata
from tests.e2e.stack import manifests
from tests.e2e.stack.kube_api import ATTACHMENTS, WEBHOOKS, ApiError, Json
from tests.e2e.stack.process import ROOT, free_port, run

AT_ONCE = 100
NODES = 20
_ONE_BY_ONE = 40


@dataclass(frozen=True)
class Burst:
    seconds: float
    allowed: int
    unchecked: int


class CheckingRemediator(Remediator):
    def __init__(self, fleet: Fleet) -> None:
        self._authority = trustme.CA()
        pair = fleet.directory / "attach-check.pem"
        self._authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
        tls = {"tls_cert_file": str(pair), "tls_key_file": str(pair)}
        super().__init__(fleet, "checking", dry_run=False, attach_check=tls)
        self._attach_address = f"127.0.0.1:{free_port()}"
        self.command.append(f"--attach.listen-address={self._attach_address}")

    def one_by_one(self) -> list[float]:
        """Seconds for each report, with a node for each."""
        nodes = islice(reversed(self.fleet.world.nodes.values()), _ONE_BY_ONE)
        return [timed(report) for report in self._plugged(nodes)]

    def burst(self) -> Burst:
        nodes = list(islice(self.fleet.world.nodes.values(), NODES))
        reports, before = self._plugged(nodes * (AT_ONCE // NODES)), self.verdicts()
        start = threading.Barrier(len(reports))

        def send(report: partial[Json]) -> float:
            start.wait()
            return timed(report)

        with ThreadPoolExecutor(len(reports)) as attachers:
            slowest = max(attachers.map(send, reports))
        allowed, unchecked = (now - then for now, then in zip(self.verdicts(), before, strict=True))
        return Burst(slowest, allowed, unchecked)

    def verdicts(self) -> tuple[int, int]:
        """How many were allowed, and how many unchecked."""
        count = partial(self.value, "csi_ghost_attach_checks_total")
        return int(count(verdict="allowed") or 0), int(count(verdict="unchecked") or 0)

    @contextmanager
    def asked(self) -> Iterator[None]:
        """Install the chart's webhooks, with this process in place of the Service."""
        authority = self.fleet.directory / "attach-check-ca.pem"
        self._authority.cert_pem.write_to_path(authority)
        flags = (
            "--show-only=templates/attach-check.yaml",
            "--set=existingSecret=proxmox,attachCheck.tls.existingSecret=own",
            f"--set-file=attachCheck.tls.caBundle={authority}",
        )
        rendered = run(["helm", "template", ROOT / "deploy/helm/csi-ghost", *flags]).stdout
        configuration = yaml.safe_load(rendered)
        for entry in configuration["webhooks"]:
            del entry["clientConfig"]["service"]
            entry["clientConfig"]["url"] = f"https://{self._attach_address}/attach"
        self.fleet.api.create(WEBHOOKS, configuration)
        try:
            self.wait_until(self._hears_the_probe, "the API server asks the check")
            yield
        finally:
            self.fleet.api.delete(f"{WEBHOOKS}/{configuration['metadata']['name']}")

    def _hears_the_probe(self) -> bool:
        probe = manifests.attachment("csi-ghost-probe", "none", "none")
        try:
            self.fleet.api.create(f"{ATTACHMENTS}?dryRun=All", probe)
        except ApiError as error:
            return error.code == 403
        return False

    def _plugged(self, nodes: Iterable[Node]) -> list[partial[Json]]:
        """The driver plugs a new volume into each. Returns the reports that it has yet to send."""
        api, world, reports = self.fleet.api, self.fleet.world, []
        for node in nodes:
            volume = world.create_volume()
            volume_manifest(world, volume).create(api)
            name = node.attachment_name(volume)
            api.create(ATTACHMENTS, manifests.attachment(name, volume.pv, node.name))
            metadata = attachment_metadata(attach_disk(node.vm, volume.volid))
            status = {"attached": True, "attachmentMetadata": metadata}
            reports.append(partial(api.patch, f"{ATTACHMENTS}/{name}/status", {"status": status}))
        return reports
