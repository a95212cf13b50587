"""Turns Kubernetes' lists into a `Cluster`. If any list fails, the whole read has failed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, Future
from datetime import datetime
from sys import intern

from msgspec.structs import replace

from csi_ghost.kube import wire
from csi_ghost.kube._reader import PAGE_SIZE, KubeReader, Page
from csi_ghost.kube.objects import (
    FENCE_ATTACHER,
    FENCE_EXPIRY,
    FENCE_TOKEN,
    FENCE_VOLUME,
    ORIGINAL_LIMIT,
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
# A page is held in memory whole. A Node is several times the size of a PV, and an attachment less.
_NODES_PER_PAGE = 100
_ATTACHMENTS_PER_PAGE = 1000


def read_cluster(
    kube: KubeReader,
    pool: Executor,
    head_start: Future[list[Volume]] | None = None,
    page_size: int | None = None,
) -> Cluster:
    """`head_start` is a `read_volumes` that is already under way. PVs are the longest list."""
    listing_nodes = pool.submit(_nodes, kube)
    listing_volumes = head_start or pool.submit(read_volumes, kube, page_size or PAGE_SIZE)
    listed, fences = _attachments(kube, page_size or _ATTACHMENTS_PER_PAGE)
    pvs = listing_volumes.result()
    if head_start and {va.pv for va in listed} - {None, *(pv.name for pv in pvs)}:
        pvs = read_volumes(kube)  # The missing PV may just be newer than the list.

    volumes: dict[VolumeId, list[Volume]] = {}
    by_name: dict[str, VolumeId] = {}
    for volume in pvs:
        if volume_id := VolumeId.from_handle(volume.handle):
            volumes.setdefault(volume_id, []).append(volume)
            by_name[volume.name] = volume_id
    attachments = defaultdict(list)
    for va in listed:
        attachments[va.node].append(replace(va, volume=va.volume or by_name.get(va.pv or "")))
    nodes = _sharing_ids(listing_nodes.result(), volumes)
    return Cluster(nodes, volumes, dict(attachments), fences)


def read_volumes(kube: KubeReader, page_size: int = PAGE_SIZE) -> list[Volume]:
    return [
        Volume(pv.metadata.name, pv.spec.csi.volume_handle, _claim(pv.spec.claim_ref))
        for pv in kube.list(VOLUMES, Page[wire.Volume], page_size)
        if pv.spec.csi and pv.spec.csi.driver == DRIVER
    ]


def read_fences(kube: KubeReader) -> list[Fence]:
    return _attachments(kube)[1]


def read_pods(kube: KubeReader, node: str) -> list[Pod]:
    pods = kube.list(PODS, Page[wire.Pod], fieldSelector=f"spec.nodeName={node}")
    return [_pod(pod) for pod in pods if pod.status.phase not in ("Succeeded", "Failed")]


def read_all_pods(kube: KubeReader, namespace: str = "") -> list[Pod]:
    pods = kube.list(PODS, Page[wire.Pod], namespace=namespace)
    return [_pod(pod) for pod in pods if pod.status.phase not in ("Succeeded", "Failed")]


def _sharing_ids(nodes: Mapping[str, Node], ids: Iterable[VolumeId]) -> dict[str, Node]:
    """Equal nodes that hold these ids themselves, rather than a copy of each."""
    shared = {volume: volume for volume in ids}
    return {
        name: replace(node, volumes_in_use=frozenset(shared.get(v, v) for v in node.volumes_in_use))
        for name, node in nodes.items()
    }


def _nodes(kube: KubeReader) -> dict[str, Node]:
    drivers = {item.metadata.name: item for item in kube.list(CSI_NODES, Page[wire.CsiNode])}
    return {
        node.metadata.name: _node(node, drivers.get(node.metadata.name))
        for node in kube.list(NODES, Page[wire.Node], _NODES_PER_PAGE)
    }


def _node(node: wire.Node, csi_node: wire.CsiNode | None) -> Node:
    driver = next((d for d in (csi_node and csi_node.spec.drivers) or () if d.name == DRIVER), None)
    original = ((csi_node and csi_node.metadata.annotations) or {}).get(ORIGINAL_LIMIT, "")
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
        is_cordoned=node.spec.unschedulable,
        original_limit=int(original) if original.isdecimal() else None,
        has_csi_node=csi_node is not None,
    )


def _claim(ref: wire.ClaimRef | None) -> Claim | None:
    return Claim(intern(ref.namespace), ref.name, ref.uid) if ref and ref.name else None


def _attachments(
    kube: KubeReader, page_size: int = _ATTACHMENTS_PER_PAGE
) -> tuple[list[Attachment], list[Fence]]:
    """Converted page by page, as the wire objects are several times the size."""
    attachments, fences = [], []
    for item in kube.list(ATTACHMENTS, Page[wire.Attachment], page_size):
        if item.spec.attacher == DRIVER:
            attachments.append(_attachment(item))
        elif item.spec.attacher == FENCE_ATTACHER:
            fences.append(_fence(item))
    return attachments, fences


def _attachment(item: wire.Attachment) -> Attachment:
    """Only an inline volume is known yet. That of a PV comes from the other list."""
    source, status, meta = item.spec.source, item.status, item.metadata
    inline = source.inline_volume_spec and source.inline_volume_spec.csi
    lun = status.attachment_metadata.lun if status.attachment_metadata else ""
    error = status.detach_error if meta.deletion_timestamp else status.attach_error
    return Attachment(
        name=meta.name,
        uid=meta.uid,
        node=intern(item.spec.node_name),
        pv=source.persistent_volume_name,
        volume=VolumeId.from_handle(inline.volume_handle) if inline else None,
        slot=SLOTS.get(f"scsi{lun}"),
        attached=status.attached,
        created_at=_created_at(meta),
        deleted_at=meta.deletion_timestamp.timestamp() if meta.deletion_timestamp else None,
        error=one_line(error.message) if error else "",
        resource_version=meta.resource_version,
        has_metadata=status.attachment_metadata is not None,
    )


def _fence(item: wire.Attachment) -> Fence:
    meta, annotations = item.metadata, item.metadata.annotations or {}
    try:
        expires_at = datetime.fromisoformat(annotations.get(FENCE_EXPIRY, "")).timestamp()
    except ValueError:
        expires_at = _created_at(meta) + _LONGEST_FENCE
    volume = VolumeId.parse(annotations.get(FENCE_VOLUME, ""))
    return Fence(
        meta.name,
        meta.uid,
        item.spec.node_name,
        volume,
        expires_at,
        annotations.get(FENCE_TOKEN, ""),
    )


def _created_at(meta: wire.Meta) -> float:
    return meta.creation_timestamp.timestamp() if meta.creation_timestamp else 0


def _pod(pod: wire.Pod) -> Pod:
    claims = set()
    for volume in pod.spec.volumes or ():
        if volume.persistent_volume_claim:
            claims.add(volume.persistent_volume_claim.claim_name)
        elif volume.ephemeral is not None:
            claims.add(f"{pod.metadata.name}-{volume.name}")
    meta, status = pod.metadata, pod.status
    owners = (f"{o.kind}/{o.name}" for o in meta.owner_references or () if o.controller)
    refusals = (
        one_line(c.message) or "unschedulable"
        for c in status.conditions or ()
        if (c.type, c.status) == ("PodScheduled", "False")
    )
    return Pod(
        namespace=intern(meta.namespace),
        name=meta.name,
        claims=frozenset(claims),
        node=intern(pod.spec.node_name),
        uid=meta.uid,
        has_started=_has_started(status),
        is_deleting=meta.deletion_timestamp is not None,
        owner=next(owners, ""),
        unschedulable=next(refusals, ""),
    )


def _has_started(status: wire.PodStatus) -> bool:
    containers = (
        *(status.container_statuses or ()),
        *(status.init_container_statuses or ()),
        *(status.ephemeral_container_statuses or ()),
    )
    idle = wire.ContainerState()
    return status.phase not in ("", "Pending") or any(
        c.started or c.restart_count or c.container_id or c.state != idle or c.last_state != idle
        for c in containers
    )
