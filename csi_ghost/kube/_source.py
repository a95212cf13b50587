"""The cluster, from a cache that raises suspicions or from a read that can settle them."""

from concurrent.futures import ThreadPoolExecutor

from csi_ghost.kube._reader import KubeReader
from csi_ghost.kube.objects import Cluster, Pod
from csi_ghost.kube.reading import read_cluster, read_pods


class ClusterSource:
    def __init__(self, kube: KubeReader, *, watch: bool) -> None:
        self._kube = kube
        self._pool = ThreadPoolExecutor(2, "kubernetes")

    @property
    def is_watching(self) -> bool:
        return False

    def cached(self) -> Cluster:
        return read_cluster(self._kube, self._pool)

    def consistent(self) -> Cluster:
        return read_cluster(self._kube, self._pool, page_size=2000)

    def pods(self, node: str, *, consistent: bool) -> list[Pod]:
        return read_pods(self._kube, node)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
