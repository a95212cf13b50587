"""A copy of one kind of object, kept current by a watch.

A watch is resumed only if the server ended it when we asked it to. After any other end we list
again: the API server may have come back on a restored etcd, where a watch from our version would
stay silent for good.

Nothing here shows that the server's own watch is prompt. So a copy only ever raises suspicions.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Generic

import msgspec
from msgspec import Struct

from csi_ghost.clock import SystemClock
from csi_ghost.errors import ApiError
from csi_ghost.kube.kinds import Kind, Listing, T, key_of
from csi_ghost.kube.reader import KubeReader, decode
from csi_ghost.kube.stream import Stream
from csi_ghost.logs import log
from csi_ghost.permissions import Right

TERM = 20  # after which the server ends a watch
GRACE = 5  # after which we no longer believe that it will
IDLE = 10 * 60  # a copy that nobody reads for this long is no longer kept current
_LIFE = 3600  # of a copy, so that a fault which we cannot see does not last
_LISTING_SPELL = 5 * 60  # how long we only list, where a watch could not be opened

# A stream runs in real time, whichever clock the rest is on.
_uptime = SystemClock().uptime


class _Event(Struct):
    type: str
    object: msgspec.Raw


class _Version(Struct, rename="camel"):
    resource_version: str


class _Bookmark(Struct):
    metadata: _Version


class _Failure(Struct):
    code: int


class Mirror(Generic[T]):
    """Not for use by two threads at once."""

    def __init__(self, kube: KubeReader, kind: Kind[T], *, watch: bool) -> None:
        self.kind = kind
        self._kube = kube
        # The watch's thread gives them each object before and after a change. A list does not.
        self.listeners: list[Callable[[T | None, T | None], None]] = []
        self._feed = _Feed(kube, kind, Listing({}, ""), self.listeners)
        self._listed_at = kube.clock.uptime()
        self._watch_from = kube.clock.uptime() if watch else float("inf")

    @property
    def known(self) -> Mapping[str, T]:
        """To share objects with. They may be of any age."""
        return self._feed.listing.items

    @property
    def is_watching(self) -> bool:
        return self._feed.is_live

    @property
    def is_streaming(self) -> bool:
        return self._feed.is_live and self._feed.stream is not None

    def current(self) -> list[T] | None:
        """None unless the copy is known to be current."""
        if self._kube.clock.uptime() - self._listed_at > _LIFE:
            return None
        try:
            return self._feed.current()
        except ApiError:
            return None

    def relist(self) -> list[T]:
        self._feed.stop()
        listing = self.kind.list(self._kube, self.known)
        listed = listing.in_order()
        self._feed = _Feed(self._kube, self.kind, listing, self.listeners)
        self._listed_at = self._kube.clock.uptime()
        if self._kube.clock.uptime() >= self._watch_from:
            try:
                self._feed.advance()
            except ApiError as error:
                if error.status != 410:
                    self._watch_from = self._kube.clock.uptime() + _LISTING_SPELL
                    log.debug("listing instead of watching", cause=error)
        return listed

    def close(self) -> None:
        self._watch_from = float("inf")
        self._feed.stop()


class _Feed(Generic[T]):
    """One listing, and the watches that carry it on."""

    def __init__(
        self,
        kube: KubeReader,
        kind: Kind[T],
        listing: Listing[T],
        listeners: Sequence[Callable[[T | None, T | None], None]],
    ) -> None:
        self._listeners = listeners
        self.listing = listing
        self.stream: Stream | None = None  # set while a thread follows it
        self._kube = kube
        self._kind = kind
        self._is_broken = False
        self._opened_at: float | None = None
        self._read_at = _uptime()
        self._mutex = threading.Lock()

    @property
    def is_live(self) -> bool:
        if self._is_broken or self._opened_at is None:
            return False
        return self.stream is None or _uptime() < self._opened_at + TERM + GRACE

    def current(self) -> list[T] | None:
        self._read_at = _uptime()
        if self.is_live and self.stream is None:
            self.advance()
        with self._mutex:
            return self.listing.in_order() if self.is_live else None

    def advance(self) -> None:
        """A reply that is already over is read at once. One that goes on gets a thread."""
        try:
            stream = self._open()
            if stream.is_over:
                self._take_in(stream)
                return
        except ApiError:
            self.stop()
            raise
        self.stream = stream
        threading.Thread(target=self._follow, args=(stream,), name="watch", daemon=True).start()

    def stop(self) -> None:
        self._is_broken = True
        if self.stream:
            self.stream.interrupt()

    def _follow(self, stream: Stream) -> None:
        try:
            while not self._is_broken:
                self._take_in(stream)
                now, opened_at = _uptime(), self._opened_at or 0
                if not TERM - 1 < now - opened_at < TERM + GRACE or now - self._read_at > IDLE:
                    return
                stream = self.stream = self._open()
        except ApiError as error:
            if not self._is_broken:
                log.info("a watch ended; listing again", cause=error)
        finally:
            self._is_broken = True
            stream.close()

    def _open(self) -> Stream:
        kind, asked_at = self._kind, _uptime()
        query = {**kind.query, "resourceVersion": self.listing.version}
        right = Right("watch", kind.resource, kind.namespace)
        stream = self._kube.watch(right, query, TERM, GRACE)
        self._opened_at = asked_at
        return stream

    def _take_in(self, stream: Stream) -> None:
        try:
            for line in stream.lines():
                self._apply(decode(line, _Event))
        finally:
            stream.close()

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            failure = decode(event.object, _Failure)
            problem = f"Kubernetes answered {failure.code} to watch {self._kind.resource}"
            raise ApiError(problem, failure.code)
        if event.type == "BOOKMARK":
            self.listing.version = decode(event.object, _Bookmark).metadata.resource_version
            return
        item = decode(event.object, self._kind.shape)
        kept = None if event.type == "DELETED" else self._kind.keep(item)
        for listener in self._listeners:
            listener(self.listing.items.get(key_of(item.metadata)), kept)
        with self._mutex:
            self.listing.put(key_of(item.metadata), kept)
        self.listing.version = item.metadata.resource_version
