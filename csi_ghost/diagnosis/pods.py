"""Names the pods that each finding hits."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from csi_ghost.diagnosis.findings import Finding, Kind
from csi_ghost.diagnosis.report import Report
from csi_ghost.errors import Unknown
from csi_ghost.hazards.use import pods_using
from csi_ghost.kube.objects import Cluster, Pod

# These hit whichever pod comes next, and not those of one volume.
_OF_THE_NEXT_POD = (Kind.NO_FREE_SLOTS, Kind.DAMAGED_SLOT)


def troubled_nodes(report: Report) -> list[str]:
    """Those whose pods are worth listing, the worst first."""
    hitting = (f for f in report.findings if f.claim or f.attachment or f.kind in _OF_THE_NEXT_POD)
    return list(dict.fromkeys(finding.node for finding in hitting if finding.node))


def with_pods(report: Report, pods: Mapping[str, Sequence[Pod] | Unknown]) -> Report:
    cluster = report.snapshot.cluster
    if not pods or isinstance(cluster, Unknown):
        return report

    def named(finding: Finding) -> Finding:
        on_node = pods.get(finding.node or "")
        if not on_node or isinstance(on_node, Unknown):
            return finding
        hit = _hit(finding, on_node, cluster)
        return replace(finding, pods=tuple(sorted(f"{pod.namespace}/{pod.name}" for pod in hit)))

    return replace(
        report,
        vms=[replace(vm, pods=pods.get(vm.node.name)) for vm in report.vms],
        findings=[named(finding) for finding in report.findings],
        pods={node: listed for node, listed in pods.items() if not isinstance(listed, Unknown)},
    )


def _hit(finding: Finding, pods: Sequence[Pod], cluster: Cluster) -> list[Pod]:
    pvs = list(finding.pvs)
    for va in cluster.attachments.get(finding.node or "", ()):
        of_volume = cluster.volumes.get(va.volume, ()) if va.volume else ()
        is_waiting = not va.attached and va.deleted_at is None
        if va.name == finding.attachment or (finding.kind in _OF_THE_NEXT_POD and is_waiting):
            pvs += of_volume
    return pods_using(pvs, pods)
