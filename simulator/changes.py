"""What has happened to the store's objects, as watches tell it."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile

from simulator.resources import KubernetesError, Object, Resource

_KEPT = 10_000
_GLANCE = 0.2  # how soon a quiet watch notices that its client has left


@dataclass(frozen=True, slots=True)
class Change:
    version: int
    resource: str
    old: Object | None
    new: Object | None


class Changes:
    def __init__(self, mutex: threading.RLock, version: int) -> None:
        self.latest = version
        self.oldest = version  # a watch from before this has expired
        self.horizon: int | None = None  # watches hear of nothing later
        self.restarts = 0
        self.news = threading.Condition(mutex)
        self._log: deque[Change] = deque()

    def record(self, resource: str, old: Object | None, new: Object | None) -> None:
        self._log.append(Change(self.latest, resource, old, new))
        if len(self._log) > _KEPT:
            self.oldest = max(self.oldest, self._log.popleft().version)
        self.news.notify_all()

    def forget(self, before: int) -> None:
        self._log.clear()
        self.oldest = before

    def since(self, version: int) -> tuple[list[Change], int]:
        """The changes that a watch hears of, and the version that it has then reached."""
        if version < self.oldest:
            message = f"too old resource version: {version} ({self.oldest})"
            raise KubernetesError(410, "Expired", message)
        reached = self.latest if self.horizon is None else min(self.horizon, self.latest)
        later = list(takewhile(lambda change: change.version > version, reversed(self._log)))
        return [c for c in reversed(later) if c.version <= reached], max(reached, version)


@dataclass
class Watch:
    changes: Changes
    resource: Resource
    selects: Callable[[Object], bool]
    version: int
    wants_bookmarks: bool

    def events(self, seconds: float, abandoned: Callable[[], bool]) -> Iterator[Object]:
        """A version from the future is no error: the watch just stays silent."""
        end, restarts = time.monotonic() + seconds, self.changes.restarts
        while True:
            try:
                with self.changes.news:
                    if self.changes.restarts != restarts:
                        return
                    heard, self.version = self.changes.since(self.version)
                    rest = end - time.monotonic()
                    if not heard and rest > 0:
                        self.changes.news.wait(min(rest, _GLANCE))
            except KubernetesError as error:
                yield {"type": "ERROR", "object": error.status}
                return
            for change in heard:
                if change.resource == self.resource.plural:
                    yield from self._tell(change)
            if rest <= 0 or abandoned():
                break
        if self.wants_bookmarks and self.version <= self.changes.latest:
            yield self._event("BOOKMARK", {"metadata": {}}, self.version)

    def _tell(self, change: Change) -> Iterator[Object]:
        """An object that enters or leaves the selection is added or deleted."""
        old = change.old if change.old and self.selects(change.old) else None
        if change.new and self.selects(change.new):
            yield self._event("MODIFIED" if old else "ADDED", change.new, change.version)
        elif old:
            yield self._event("DELETED", old, change.version)

    def _event(self, what: str, about: Object, version: int) -> Object:
        head = {"kind": self.resource.kind, "apiVersion": self.resource.api_version}
        metadata = about["metadata"] | {"resourceVersion": str(version)}
        return {"type": what, "object": head | about | {"metadata": metadata}}
