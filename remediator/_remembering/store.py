"""Keeps the ledger in a ConfigMap, by compare-and-swap. What it cannot read, it never writes."""

import threading
from collections.abc import Callable

import msgspec
from msgspec import Struct

from csi_ghost._records.ledger import VERSION, Ledger
from csi_ghost.errors import ApiError
from csi_ghost.kube import wire
from csi_ghost.kube.api import Kube, decode
from csi_ghost.permissions import CONFIG_MAPS, LEDGER_NAME
from csi_ghost.text import one_line

OUR_LABELS = {"app.kubernetes.io/managed-by": "csi-ghost"}
_KEY = "ledger.json"
_TRIES = 10


class _ConfigMap(Struct):
    metadata: wire.Meta
    data: dict[str, str] | None = None


class _Versioned(Struct):
    version: int


class LedgerStore:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._writing = threading.Lock()
        self.name = f"{kube.namespace}/{LEDGER_NAME}"

    def read(self) -> Ledger:
        return self.find() or Ledger()

    def find(self) -> Ledger | None:
        stored = self._fetch()
        return self._parse(stored) if stored else None

    def update(self, change: Callable[[Ledger], Ledger]) -> Ledger:
        """Apply `change` to the current ledger, creating it if there is none."""
        with self._writing:
            for _ in range(_TRIES):
                stored = self._fetch()
                before = self._parse(stored) if stored else Ledger()
                after = change(before)
                if (stored and after == before) or self._swap(stored, after):
                    return after
        raise ApiError(f"the ledger {self.name} changed under {_TRIES} writes in a row")

    def _fetch(self) -> _ConfigMap | None:
        data = self._kube.get(CONFIG_MAPS, LEDGER_NAME, self._kube.namespace)
        return None if data is None else decode(data, _ConfigMap)

    def _parse(self, stored: _ConfigMap) -> Ledger:
        text = (stored.data or {}).get(_KEY, "")
        try:
            version = msgspec.json.decode(text, type=_Versioned).version
            if version == VERSION:
                return msgspec.json.decode(text, type=Ledger)
            trouble = f"has format {version}, and this release reads only format {VERSION}"
            fix = "run the newer csi-ghost that wrote it"
        except (ValueError, RecursionError) as error:
            trouble = f"is corrupt ({one_line(str(error), 100)})"
            fix = f"repair its {_KEY}, or save a copy and delete it, which resets cap and pauses"
        raise ApiError(f"the ledger {self.name} {trouble}. It is left as it is. Fix: {fix}")

    def _swap(self, stored: _ConfigMap | None, ledger: Ledger) -> bool:
        data = {_KEY: msgspec.json.encode(ledger).decode()}
        namespace = self._kube.namespace
        try:
            if stored:
                metadata: dict[str, object] = {"resourceVersion": stored.metadata.resource_version}
                body = {"metadata": metadata, "data": data}
                self._kube.patch(CONFIG_MAPS, LEDGER_NAME, body, namespace)
            else:
                metadata = {"name": LEDGER_NAME, "labels": OUR_LABELS}
                self._kube.create(CONFIG_MAPS, {"metadata": metadata, "data": data}, namespace)
        except ApiError as error:
            if error.status == 409:
                return False
            if error.status == 404 and not stored:
                fix = "create that namespace, or set kubernetes.namespace or --namespace"
                raise ApiError(f"cannot create the ledger {self.name}. Fix: {fix}", 404) from None
            raise
        return True
