"""Joins the four lists into a `Cluster`, reusing the unchanged parts of the last one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from csi_ghost.kube.kinds import CsiNode
from csi_ghost.kube.objects import Attachment, Cluster, Fence, Node, Volume
from csi_ghost.volumes import VolumeId

T = TypeVar("T")


class Lists(NamedTuple):
    nodes: Sequence[Node]
    csi_nodes: Sequence[CsiNode]
    volumes: Sequence[Volume]
    attachments: Sequence[Attachment | Fence]


def names_unknown_pv(lists: Lists) -> bool:
    """If the PVs were listed early, such a PV may just be newer than their list."""
    named = {va.pv for va in lists.attachments if isinstance(va, Attachment) and va.pv}
    return bool(named.difference(pv.name for pv in lists.volumes))


class Joiner:
    def __init__(self) -> None:
        self._lists = Lists([], [], [], [])
        self._cluster = Cluster({}, {}, {}, [])
        self._ids: dict[str, VolumeId] = {}  # by the PV's name

    def join(self, lists: Lists) -> Cluster:
        """The very same `Cluster` for as long as nothing has changed."""
        old, self._lists, cluster = self._lists, lists, self._cluster
        if (lists.nodes, lists.csi_nodes) != (old.nodes, old.csi_nodes):
            cluster = replace(cluster, nodes=_sharing(_nodes(lists), cluster.nodes))
        if has_new_volumes := lists.volumes != old.volumes:
            cluster = replace(cluster, volumes=self._volumes(lists.volumes))
        if has_new_volumes or lists.attachments != old.attachments:
            fences = [item for item in lists.attachments if isinstance(item, Fence)]
            cluster = replace(cluster, attachments=self._attachments(lists), fences=fences)
        self._cluster = cluster
        return cluster

    def _volumes(self, pvs: Sequence[Volume]) -> Mapping[VolumeId, Sequence[Volume]]:
        known, self._ids = self._ids, {}
        volumes: dict[VolumeId, list[Volume]] = {}
        for pv in pvs:
            if volume := VolumeId.from_handle(pv.handle):
                self._ids[pv.name] = volume = (
                    old if (old := known.get(pv.name)) == volume else volume
                )
                volumes.setdefault(volume, []).append(pv)
        return volumes

    def _attachments(self, lists: Lists) -> Mapping[str, Sequence[Attachment]]:
        by_node: dict[str, list[Attachment]] = defaultdict(list)
        for va in lists.attachments:
            if isinstance(va, Attachment):
                by_node[va.node].append(replace(va, volume=va.volume or self._ids.get(va.pv or "")))
        return _sharing(by_node, self._cluster.attachments)


def _sharing(new: Mapping[str, T], old: Mapping[str, T]) -> dict[str, T]:
    return {key: old[key] if old.get(key) == value else value for key, value in new.items()}


def _nodes(lists: Lists) -> Mapping[str, Node]:
    nodes = {node.name: node for node in lists.nodes}
    for entry in lists.csi_nodes:
        if entry.name in nodes:
            nodes[entry.name] = replace(
                nodes[entry.name],
                driver_node_id=entry.driver_node_id,
                attach_limit=entry.attach_limit,
                original_limit=entry.original_limit,
                lowered_limit=entry.lowered_limit,
                has_csi_node=True,
            )
    return nodes
