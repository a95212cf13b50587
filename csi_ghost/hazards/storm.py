"""Is it a storm? After an etcd restore, every mounted disk looks like a ghost."""

from csi_ghost.diagnosis.report import Report
from csi_ghost.errors import Unknown
from csi_ghost.hazards.hazard import Hazard, Sign
from csi_ghost.hazards.reasons import Reason
from csi_ghost.kube.objects import Cluster
from csi_ghost.volumes import DRIVER_SLOTS


def storm_hazard(report: Report) -> Hazard | None:
    """It is unknown if the VMs that a report on a few nodes left out could make it a storm."""
    cluster = report.snapshot.cluster
    if isinstance(cluster, Unknown):
        return Hazard(Reason.STORM, Sign.KUBERNETES_UNKNOWN, cluster.cause, is_unknown=True)
    if report.is_storm:
        detail = "Kubernetes knows of too few of the disks, so it may be the one that is wrong"
        return Hazard(Reason.STORM, Sign.STORM, detail)
    if report.snapshot.others and _may_hide_one(report, cluster):
        detail = "not every node's VM was read, so there may be a storm"
        return Hazard(Reason.STORM, Sign.STORM_UNKNOWN, detail, is_unknown=True)
    return None


def _may_hide_one(report: Report, cluster: Cluster) -> bool:
    read = {*(vm.node.name for vm in report.vms), *(vm.node for vm in report.blind)}
    unread = [node for node in cluster.nodes.values() if node.name not in read]
    attached = sum(map(len, cluster.attachments.values()))
    # Kubernetes itself shows these, whether or not their VMs were read.
    in_use = sum(
        len(node.volumes_in_use - {va.volume for va in cluster.attachments.get(node.name, ())})
        for node in unread
    )
    seen = report.unattached_disks
    if not (seen and unread):
        return in_use > max(1, attached)
    idle = max(len(cluster.volumes) - attached - seen, 0)
    # A node with no attachment at all may have lost its PVs as well.
    bare = sum(bool(n.driver_node_id) and not cluster.attachments.get(n.name) for n in unread)
    return seen + max(idle, in_use) + bare * len(DRIVER_SLOTS) > attached
