"""Turns Kubernetes' lists into a `Cluster`. If any list fails, the whole read has failed."""

from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import Executor
from datetime import datetime

from csi_ghost.kube import wire
from csi_ghost.kube.api import Kube, Page
from csi_ghost.kube.objects import (
    FENCE_ATTACHER,
    FENCE_EXPIRY,
    FENCE_VOLUME,
    Attachment,
    Claim,
    Cluster,
    Fence,
    Node,
    Pod,
    Volume,
)
from csi_ghost.permissions import ATTACHMENTS, CSI_NODES, NODES, PODS, VOLUMES
from csi_ghost.text import one_line
from csi_ghost.volumes import DRIVER, SLOTS, VolumeId

_IN_USE_PREFIX = f"kubernetes.io/csi/{DRIVER}^"
_REGION_LABELS = ("topology.proxmox.sinextra.dev/region", "topology.kubernetes.io/region")
_INSTANCE_ID = "proxmox.sinextra.dev/instance-id"
# For a fence whose expiry cannot be read: longer than any that we write.
_LONGEST_FENCE = 20 * 60


def read_cluster(kube: Kube, pool: Executor) -> Cluster:
    listing_nodes = pool.submit(_nodes, kube)
    listing_volumes = pool.submit(_volumes, kube)
    listed = list(kube.list(ATTACHMENTS, Page[wire.Attachment]))

    volumes: dict[VolumeId, list[Volume]] = {}
    by_name: dict[str, VolumeId] = {}
    for volume in listing_volumes.result():
        if volume_id := VolumeId.from_handle(volume.handle):
            volumes.setdefault(volume_id, []).append(volume)
            by_name[volume.name] = volume_id
    attachments = defaultdict(list)
    for item in listed:
        if item.spec.attacher == DRIVER:
            attachments[item.spec.node_name].append(_attachment(item, by_name))
    return Cluster(listing_nodes.result(), volumes, dict(attachments), _fences(listed))


def read_fences(kube: Kube) -> list[Fence]:
    return _fences(list(kube.list(ATTACHMENTS, Page[wire.Attachment])))


def read_pods(kube: Kube, node: str) -> list[Pod]:
    pods = kube.list(PODS, Page[wire.Pod], fieldSelector=f"spec.nodeName={node}")
    return [_pod(pod) for pod in pods if pod.status.phase not in ("Succeeded", "Failed")]


def _nodes(kube: Kube) -> dict[str, Node]:
    drivers = {
        csi_node.metadata.name: driver
        for csi_node in kube.list(CSI_NODES, Page[wire.CsiNode])
        for driver in csi_node.spec.drivers or ()
        if driver.name == DRIVER
    }
    return {
        node.metadata.name: _node(node, drivers.get(node.metadata.name))
        for node in kube.list(NODES, Page[wire.Node])
    }


def _node(node: wire.Node, driver: wire.CsiNodeDriver | None) -> Node:
    status, labels = node.status, node.metadata.labels or {}
    listed = {*(status.volumes_in_use or ()), *(v.name for v in status.volumes_attached or ())}
    in_use = (
        VolumeId.from_handle(name.removeprefix(_IN_USE_PREFIX))
        for name in listed
        if name.startswith(_IN_USE_PREFIX)
    )
    return Node(
        name=node.metadata.name,
        uid=node.metadata.uid,
        is_ready=wire.Condition("Ready", "True") in (status.conditions or ()),
        provider_id=node.spec.provider_id,
        instance_id=(node.metadata.annotations or {}).get(_INSTANCE_ID, ""),
        system_uuid=status.node_info.system_uuid.lower(),
        region=next((labels[label] for label in _REGION_LABELS if labels.get(label)), ""),
        volumes_in_use=frozenset(volume for volume in in_use if volume),
        driver_node_id=driver.node_id if driver else None,
        attach_limit=driver.allocatable.count if driver and driver.allocatable else None,
    )


def _volumes(kube: Kube) -> list[Volume]:
    return [
        Volume(pv.metadata.name, pv.spec.csi.volume_handle, _claim(pv.spec.claim_ref))
        for pv in kube.list(VOLUMES, Page[wire.Volume])
        if pv.spec.csi and pv.spec.csi.driver == DRIVER
    ]


def _claim(ref: wire.ClaimRef | None) -> Claim | None:
    return Claim(ref.namespace, ref.name, ref.uid) if ref and ref.name else None


def _attachment(item: wire.Attachment, by_name: Mapping[str, VolumeId]) -> Attachment:
    source, status, meta = item.spec.source, item.status, item.metadata
    inline = source.inline_volume_spec and source.inline_volume_spec.csi
    volume = (
        VolumeId.from_handle(inline.volume_handle)
        if inline
        else by_name.get(source.persistent_volume_name or "")
    )
    lun = status.attachment_metadata.lun if status.attachment_metadata else ""
    error = status.detach_error if meta.deletion_timestamp else status.attach_error
    return Attachment(
        name=meta.name,
        uid=meta.uid,
        node=item.spec.node_name,
        pv=source.persistent_volume_name,
        volume=volume,
        slot=SLOTS.get(f"scsi{lun}"),
        attached=status.attached,
        created_at=_created_at(meta),
        deleted_at=meta.deletion_timestamp.timestamp() if meta.deletion_timestamp else None,
        error=one_line(error.message) if error else "",
    )


def _fences(listed: list[wire.Attachment]) -> list[Fence]:
    return [_fence(item) for item in listed if item.spec.attacher == FENCE_ATTACHER]


def _fence(item: wire.Attachment) -> Fence:
    meta, annotations = item.metadata, item.metadata.annotations or {}
    try:
        expires_at = datetime.fromisoformat(annotations.get(FENCE_EXPIRY, "")).timestamp()
    except ValueError:
        expires_at = _created_at(meta) + _LONGEST_FENCE
    volume = VolumeId.parse(annotations.get(FENCE_VOLUME, ""))
    return Fence(meta.name, meta.uid, item.spec.node_name, volume, expires_at)


def _created_at(meta: wire.Meta) -> float:
    return meta.creation_timestamp.timestamp() if meta.creation_timestamp else 0


def _pod(pod: wire.Pod) -> Pod:
    claims = set()
    for volume in pod.spec.volumes or ():
        if volume.persistent_volume_claim:
            claims.add(volume.persistent_volume_claim.claim_name)
        elif volume.ephemeral is not None:
            claims.add(f"{pod.metadata.name}-{volume.name}")
    return Pod(pod.metadata.namespace, pod.metadata.name, frozenset(claims))
