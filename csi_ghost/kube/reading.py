"""Single, consistent reads. If any list fails, the whole read has failed."""

from collections.abc import Collection
from concurrent.futures import Executor, Future
from dataclasses import replace

from csi_ghost.kube import _kinds
from csi_ghost.kube._join import Joiner, Lists, names_unknown_pv
from csi_ghost.kube._reader import PAGE_SIZE, KubeReader
from csi_ghost.kube.objects import Cluster, Fence, Node, Pod, Volume


def read_cluster(
    kube: KubeReader,
    pool: Executor,
    head_start: Future[list[Volume]] | None = None,
    page_size: int | None = None,
) -> Cluster:
    """`head_start` is a `read_volumes` that is already under way. PVs are the longest list."""
    nodes = pool.submit(lambda: (_all(kube, _kinds.NODE), _all(kube, _kinds.CSI_NODE)))
    volumes = head_start or pool.submit(read_volumes, kube, page_size or PAGE_SIZE)
    attachments = _all(kube, _kinds.ATTACHMENT, page_size)
    lists = Lists(*nodes.result(), volumes.result(), attachments)
    if head_start and names_unknown_pv(lists):
        lists = lists._replace(volumes=read_volumes(kube))
    return Joiner().join(lists)


def read_nodes(kube: KubeReader, names: Collection[str] | None = None) -> dict[str, Node]:
    """All of them, or those of these names that exist. It takes only the right to list."""
    queries = [{}] if names is None else [_kinds.where("metadata.name", name) for name in names]
    nodes = [node for q in queries for node in _all(kube, replace(_kinds.NODE, query=q))]
    entries = [entry for q in queries for entry in _all(kube, replace(_kinds.CSI_NODE, query=q))]
    return dict(Joiner().join(Lists(nodes, entries, [], [])).nodes)


def read_volumes(kube: KubeReader, page_size: int = PAGE_SIZE) -> list[Volume]:
    return _all(kube, _kinds.VOLUME, page_size)


def read_fences(kube: KubeReader) -> list[Fence]:
    return [item for item in _all(kube, _kinds.ATTACHMENT) if isinstance(item, Fence)]


def read_pods(kube: KubeReader, node: str) -> list[Pod]:
    return _all(kube, _kinds.pods_on(node))


def read_all_pods(kube: KubeReader, namespace: str = "") -> list[Pod]:
    return _all(kube, _kinds.pods_in(namespace))


def _all(
    kube: KubeReader, kind: _kinds.Kind[_kinds.T], page_size: int | None = None
) -> list[_kinds.T]:
    return replace(kind, page_size=page_size or kind.page_size).list(kube).in_order()
