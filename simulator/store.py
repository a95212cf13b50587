"""Kubernetes objects, with the API server's rules on versions, UIDs and finalizers.

A stored object is never changed in place, which is what keeps a paged list consistent. Use `patch`.
"""

import random
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from simulator.changes import Changes
from simulator.resources import RESOURCES, KubernetesError, Object, Resource

_MODIFIED = (
    "the object has been modified; please apply your changes to the latest version and try again"
)
_SET_BY_SERVER = ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")
_OPEN_LISTS = 32


@dataclass(frozen=True)
class Backup:
    objects: dict[str, dict[tuple[str, str], Object]]
    version: int


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def merge(target: Object, patch: Object) -> Object:
    """A JSON merge patch (RFC 7386) that leaves `target` as it was."""
    merged = dict(target)
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            old = merged.get(key)
            merged[key] = merge(old if isinstance(old, dict) else {}, value)
        else:
            merged[key] = value
    return merged


class Store:
    """Resources go by their plural, as in a URL. Unlike the API, these methods may write status."""

    def __init__(self, mutex: threading.RLock, clock: Callable[[], float], seed: int) -> None:
        self.token = "simulator-token"
        self.denied: set[tuple[str, str]] = set()  # (verb, resource); either may be "*"
        self.missing_namespaces: set[str] = set()  # every other one exists
        self.page_size: int | None = None  # caps a client's limit, to make short lists page
        self.mutable_counts = True  # of CSINodes, as from Kubernetes 1.35
        # On a virtual clock no time passes in a request, so a watch tells what it has and ends.
        self.holds_watches = clock is time.time
        self.changes = Changes(mutex, 0)
        self._objects: dict[str, dict[tuple[str, str], Object]] = {name: {} for name in RESOURCES}
        self._open_lists: dict[str, tuple[list[Object], int]] = {}
        self._pages = 0
        self._mutex = mutex
        self._clock = clock
        self._random = random.Random(f"kubernetes/{seed}")

    @property
    def version(self) -> int:
        return self.changes.latest

    def allows(self, verb: str, resource: str) -> bool:
        return self.denied.isdisjoint((v, r) for v in (verb, "*") for r in (resource, "*"))

    def get(self, resource: str, name: str, namespace: str = "") -> Object | None:
        return self._objects[resource].get((namespace, name))

    def require(self, resource: str, name: str, namespace: str = "") -> Object:
        if (found := self.get(resource, name, namespace)) is None:
            raise RESOURCES[resource].not_found(name)
        return found

    def all(self, resource: str, namespace: str = "") -> list[Object]:
        with self._mutex:
            objects = self._objects[resource]
            return [objects[key] for key in sorted(objects) if namespace in ("", key[0])]

    def create(self, resource: str, new: Object) -> Object:
        kind = RESOURCES[resource]
        with self._mutex:
            metadata = {k: v for k, v in new["metadata"].items() if k not in _SET_BY_SERVER}
            if not metadata.get("name") and metadata.get("generateName"):
                suffix = "".join(self._random.choices("bcdfghjklmnpqrstvwxz2456789", k=5))
                metadata["name"] = metadata["generateName"][:58] + suffix
            metadata["uid"] = str(uuid.UUID(int=self._random.getrandbits(128), version=4))
            metadata["creationTimestamp"] = timestamp(self._clock())
            new = new | {"metadata": metadata}
            kind.validate(new)
            if old := self._objects[resource].get(_key(new)):
                raise kind.already_exists(old)
            return self._save(kind, new)

    def patch(self, resource: str, name: str, patch: Object, namespace: str = "") -> Object:
        with self._mutex:
            old = self.require(resource, name, namespace)
            return self.replace(resource, old, merge(old, patch))

    def replace(self, resource: str, old: Object, new: Object) -> Object:
        kind = RESOURCES[resource]
        was, metadata = old["metadata"], new["metadata"]
        if (metadata.get("resourceVersion") or was["resourceVersion"]) != was["resourceVersion"]:
            raise kind.conflict(was["name"], _MODIFIED)
        kept = {key: was[key] for key in ("resourceVersion", *_SET_BY_SERVER) if key in was}
        new = new | {"metadata": metadata | kept | {"uid": metadata.get("uid") or was["uid"]}}
        kind.validate_change(old, new)
        with self._mutex:
            if "deletionTimestamp" in was and not metadata.get("finalizers"):
                self._remove(resource, old)
                return new
            return old if _tidy(new) == old else self._save(kind, new)

    def delete(self, resource: str, name: str, namespace: str = "") -> Object:
        """Remove the object or, while it has finalizers, mark it."""
        with self._mutex:
            old = self.require(resource, name, namespace)
            if not old["metadata"].get("finalizers"):
                self._remove(resource, old)
            elif "deletionTimestamp" not in old["metadata"]:
                now = timestamp(self._clock())
                mark = {"deletionTimestamp": now, "deletionGracePeriodSeconds": 0}
                return self._save(RESOURCES[resource], merge(old, {"metadata": mark}))
            return old

    def erase(self, resource: str, name: str, namespace: str = "") -> None:
        """Make the object vanish, finalizers or not, if it is there."""
        with self._mutex:
            if old := self.get(resource, name, namespace):
                self._remove(resource, old)

    def backdate(
        self, resource: str, name: str, field: str, seconds: float, namespace: str = ""
    ) -> None:
        """Set creationTimestamp or deletionTimestamp to that many seconds ago."""
        with self._mutex:
            change = {"metadata": {field: timestamp(self._clock() - seconds)}}
            self._save(RESOURCES[resource], merge(self.require(resource, name, namespace), change))

    def suspend_list(self, rest: list[Object], version: int) -> str:
        """Keep the rest of a paged list, and return its continue token."""
        self._pages += 1
        token = f"page-{self._pages}"
        self._open_lists[token] = (rest, version)
        self._open_lists.pop(f"page-{self._pages - _OPEN_LISTS}", None)
        return token

    def resume_list(self, token: str) -> tuple[list[Object], int]:
        if not token.startswith("page-"):
            raise KubernetesError(400, "BadRequest", "invalid continue token")
        if token not in self._open_lists:
            message = "The provided continue parameter is too old to display a consistent list"
            raise KubernetesError(410, "Expired", message)
        return self._open_lists[token]

    def expire_lists(self) -> None:
        """Make every continue token given out so far answer 410."""
        with self._mutex:
            self._open_lists.clear()

    def expire_watches(self) -> None:
        """Make a watch from any earlier version answer 410."""
        with self._mutex:
            self.changes.latest += 1
            self.changes.forget(self.version)

    def take_over(self, other: "Store") -> None:
        """Be served in place of `other`, whose watches cannot go on here."""
        if other is not self:
            with other.changes.news:
                other.changes.restarts += 1
            self.changes.latest = max(self.version, other.version)
            self.expire_watches()

    def lag(self) -> None:
        """From now on watches hear of no change, and give no sign of it. Lists stay true."""
        with self._mutex:
            if self.changes.horizon is None:
                self.changes.horizon = self.version

    def catch_up(self) -> None:
        with self._mutex:
            self.changes.horizon = None
            self.changes.news.notify_all()

    def backup(self) -> Backup:
        with self._mutex:
            return Backup({name: dict(kept) for name, kept in self._objects.items()}, self.version)

    def restore(self, backup: Backup, *, bump_revision: bool = False) -> None:
        """Restore etcd and restart the API server. Versions go back too, unless they are bumped."""
        with self._mutex:
            changes, unused = self.changes, self.version + 1
            self._objects = {name: dict(kept) for name, kept in backup.objects.items()}
            self._open_lists.clear()
            changes.latest = unused if bump_revision else backup.version
            # Where watches are not held, a 410 stands in for the connection that would break.
            changes.forget(changes.latest if self.holds_watches else unused)
            changes.restarts += 1
            changes.news.notify_all()

    def _save(self, kind: Resource, new: Object) -> Object:
        self.changes.latest += 1
        new = _tidy(new)
        new["metadata"]["resourceVersion"] = str(self.version)
        self.changes.record(kind.plural, self._objects[kind.plural].get(_key(new)), new)
        self._objects[kind.plural][_key(new)] = new
        return new

    def _remove(self, resource: str, old: Object) -> None:
        self.changes.latest += 1
        self.changes.record(resource, old, None)
        del self._objects[resource][_key(old)]


def _key(stored: Object) -> tuple[str, str]:
    return stored["metadata"].get("namespace", ""), stored["metadata"]["name"]


def _tidy(new: Object) -> Object:
    """A copy as items of a list look: no type, and no empty metadata."""
    tidy = {key: value for key, value in new.items() if key not in ("apiVersion", "kind")}
    tidy["metadata"] = {key: value for key, value in new["metadata"].items() if value or value == 0}
    return tidy
