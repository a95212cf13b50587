"""The findings that need only Kubernetes' objects, whether or not their VM can be read."""

from collections.abc import Iterator

from csi_ghost.diagnosis.findings import Cause, Finding, Kind
from csi_ghost.durations import format_duration
from csi_ghost.kube.objects import Attachment, Cluster
from csi_ghost.proxmox.vms import VmId

STUCK_AFTER = 5 * 60


def attachment_findings(
    node: str, vm: VmId | None, cluster: Cluster, now: float
) -> Iterator[Finding]:
    for va in cluster.attachments.get(node, ()):
        slot = va.refusal.slot if va.refusal and va.is_refused else va.slot
        for kind, detail, cause in _troubles(va, node in cluster.nodes, now):
            yield Finding(
                kind, detail, vm, node, slot, va.volume, va.pv, attachment=va.name, cause=cause
            )
    for fence in cluster.fences:
        if fence.node == node and fence.expires_at < now:
            detail = f"Fence {fence.name} expired {format_duration(now - fence.expires_at)} ago."
            yield Finding(Kind.STALE_FENCE, detail, vm, node, volume=fence.volume)


def _troubles(va: Attachment, node_exists: bool, now: float) -> Iterator[tuple[Kind, str, str]]:
    if not node_exists:
        detail = f"VolumeAttachment {va.name} is for a Node that is gone."
        yield Kind.UNRESOLVED_ATTACHMENT, detail, Cause.NODE_GONE
    elif va.volume is None:
        detail = f"VolumeAttachment {va.name} has no PV to name its disk."
        yield Kind.UNRESOLVED_ATTACHMENT, detail, Cause.PV_GONE
    if va.is_settled:
        if node_exists and va.volume and not va.has_metadata:
            detail = (
                f"VolumeAttachment {va.name} says attached but names no device, so no pod can "
                "mount the volume. A reattach is under way, or was interrupted."
            )
            yield Kind.INCOMPLETE_ATTACHMENT, detail, ""
        return
    if va.refusal and va.is_refused:
        error = f" The driver says: {va.error}" if va.error else ""
        detail = f"csi-ghost keeps its pod from mounting it: {va.refusal.why}.{error}"
        yield Kind.ATTACH_REFUSED, detail, va.refusal.fault
        return
    if va.deleted_at is None:
        kind, doing, age = Kind.STUCK_ATTACHING, "attaching", now - va.created_at
    else:
        kind, doing, age = Kind.STUCK_DETACHING, "detaching", now - va.deleted_at
    if age > STUCK_AFTER:
        error = f": {va.error}" if va.error else ", with no error."
        yield kind, f"It has been {doing} for {format_duration(age)}{error}", ""
