"""The optional Kubernetes rights, and what `ghostctl doctor` says each would add."""

from collections.abc import Iterator

from csi_ghost.diagnosis.report import Report
from csi_ghost.durations import format_duration
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.kube.objects import Cluster
from csi_ghost.kube.reader import KubeReader
from csi_ghost.permissions import CONFIG_MAPS, LEDGER_NAME, PODS, WATCH_RIGHTS, Right
from csi_ghost.settings import Settings
from ghostctl.checks import Check, Level


def check_rights(
    kube: KubeReader, settings: Settings, report: Report, *, for_exporter: bool
) -> Iterator[Check]:
    cluster = report.snapshot.cluster
    if not isinstance(cluster, Cluster):
        return
    attachments = sum(map(len, cluster.attachments.values()))
    objects = 2 * len(cluster.nodes) + sum(map(len, cluster.volumes.values())) + attachments
    period = format_duration(settings.exporter.refresh_interval)
    offers: dict[tuple[Right, ...], tuple[str, str]] = {
        WATCH_RIGHTS: (
            "save",
            f"listing about {objects:,} objects every {period}: at rest, a service that watches "
            "reads next to nothing",
        )
    }
    if for_exporter:
        ledger = Right("get", CONFIG_MAPS, kube.namespace, LEDGER_NAME)
        offers[(Right("list", PODS),)] = "add", "the pods of each finding to the status page"
        offers[(ledger,)] = "add", "the remediator's holds and history to the status page"
    for rights, (verb, gain) in offers.items():
        granted = {right: or_unknown(kube.allows, right) for right in rights}
        name = "`watch`" if rights is WATCH_RIGHTS else f"`{rights[0]}`"
        if unknown := next((may for may in granted.values() if isinstance(may, Unknown)), None):
            yield Check.of(Level.WARN, unknown, f"{name} could not be checked: ")
        elif lacking := [right for right, may in granted.items() if not may]:
            fix = f"grant {', '.join(map(str, lacking))}, as the Helm chart does"
            yield Check(Level.NOTE, f"{name} would {verb} {gain}", fix)
        else:
            yield Check(Level.OK, f"{name} {verb}s {gain}")
