"""The cluster, from a cache that raises suspicions or from a read that can settle them."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from csi_ghost.kube import kinds, wire
from csi_ghost.kube.join import Joiner, Lists, names_unknown_pv
from csi_ghost.kube.lists import read_pods
from csi_ghost.kube.objects import Cluster, Pod, Volume
from csi_ghost.kube.reader import KubeReader, Page
from csi_ghost.kube.watch import IDLE, Mirror
from csi_ghost.permissions import ATTACHMENTS

# A fence may be up, so a consistent read takes longer pages: less time, for more memory.
_LONG_PAGES = 2000
# Each has a connection and a thread. The pods of further nodes are listed.
_MOST_POD_WATCHES = 32


class ClusterSource:
    """Every read returns the whole truth as of some moment, or raises `ApiError`."""

    def __init__(self, kube: KubeReader, *, watch: bool) -> None:
        self._kube = kube
        self._watch = watch
        listed = (kinds.NODE, kinds.CSI_NODE, kinds.VOLUME, kinds.ATTACHMENT)
        self._mirrors: list[Mirror[Any]] = [Mirror(kube, kind, watch=watch) for kind in listed]
        self._volumes = self._mirrors[listed.index(kinds.VOLUME)]
        self.attachment_listeners = self._mirrors[listed.index(kinds.ATTACHMENT)].listeners
        self._early_volumes: Future[list[Volume]] | None = None
        self._pods: dict[str, tuple[Mirror[Pod], float]] = {}
        self._joiner = Joiner()
        self._pool = ThreadPoolExecutor(3, "kubernetes")
        self._mutex = threading.RLock()

    @property
    def is_watching(self) -> bool:
        return all(mirror.is_watching for mirror in self._mirrors)

    def last_seen(self, kind: kinds.Kind[kinds.T], name: str) -> kinds.T | None:
        """For any thread. It may be of any age."""
        mirror: Mirror[kinds.T] = next(mirror for mirror in self._mirrors if mirror.kind is kind)
        return mirror.known.get(name)

    def head_start(self) -> None:
        """If the next `cached` will have to list the PVs, begin now.

        They are the longest list. They say nothing of what is attached, so unlike the rest they
        need not be read after Proxmox.
        """
        with self._mutex:
            if self._early_volumes is None and not self._volumes.is_watching:
                self._early_volumes = self._pool.submit(self._volumes.relist)

    def cached(self) -> Cluster:
        """From the watches. Whatever they are not known to keep current is listed."""
        with self._mutex:
            early, self._early_volumes = self._early_volumes, None
            listed = early.result() if early else None
            if all(mirror.is_streaming for mirror in self._mirrors):
                self._check_that_it_answers()
            have = [mirror.current() for mirror in self._mirrors]
            if not self._volumes.is_watching:
                have[self._mirrors.index(self._volumes)] = listed
            lists = self._complete(have, Mirror.relist)
            if lists.volumes is listed and names_unknown_pv(lists):
                lists = lists._replace(volumes=self._volumes.relist())
            return self._joiner.join(lists)

    def consistent(self) -> Cluster:
        """Never staler than this call. It shares objects with the cache, but believes none."""

        def read(mirror: Mirror[Any]) -> Sequence[Any]:
            kind = mirror.kind
            if kind is not kinds.NODE:
                kind = replace(kind, page_size=_LONG_PAGES)
            return kind.list(self._kube, mirror.known).in_order()

        with self._mutex:
            return self._joiner.join(self._complete([None] * len(self._mirrors), read))

    def pods(self, node: str, *, consistent: bool) -> list[Pod]:
        if consistent or not self._watch:
            return read_pods(self._kube, node)
        with self._mutex:
            now = self._kube.clock.uptime()
            for name in [name for name, (_, asked) in self._pods.items() if now - asked > IDLE]:
                self._pods.pop(name)[0].close()
            if node in self._pods:
                mirror = self._pods[node][0]
            elif len(self._pods) < _MOST_POD_WATCHES:
                mirror = Mirror(self._kube, kinds.pods_on(node), watch=True)
            else:
                return read_pods(self._kube, node)
            self._pods[node] = mirror, now
            return list(mirror.relist() if (pods := mirror.current()) is None else pods)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        for mirror in (*self._mirrors, *(mirror for mirror, _ in list(self._pods.values()))):
            mirror.close()

    def _check_that_it_answers(self) -> None:
        """A quiet watch looks the same if the API server has lost etcd, or no longer knows us."""
        list(self._kube.list(ATTACHMENTS, Page[wire.Object], 1, fieldSelector="metadata.name=none"))

    def _complete(
        self, have: Sequence[Sequence[Any] | None], read: Callable[[Mirror[Any]], Sequence[Any]]
    ) -> Lists:
        """Read what is missing, side by side. No read outlives the call, even if another fails."""
        missing = [m for m, items in zip(self._mirrors, have, strict=True) if items is None]
        reads = {mirror: self._pool.submit(read, mirror) for mirror in reversed(missing)}
        wait(reads.values())
        pairs = zip(self._mirrors, have, strict=True)
        return Lists(*(reads[m].result() if items is None else items for m, items in pairs))
