"""Keeps the ledger in a ConfigMap, by compare-and-swap. What it cannot read, it never writes."""

import threading
from collections.abc import Callable
from functools import reduce
from typing import TypeAlias

from csi_ghost.errors import ApiError
from csi_ghost.kube import wire
from csi_ghost.kube.writer import Kube, decode
from csi_ghost.ledger.format import Revision, as_data, read_revision
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.logs import log
from csi_ghost.permissions import CONFIG_MAPS, LEDGER_NAME
from remediator.state.restore import marked, went_back, written_back

Change: TypeAlias = Callable[[Ledger], Ledger]

OUR_LABELS = {"app.kubernetes.io/managed-by": "csi-ghost"}
_TRIES = 10


class LedgerStore:
    def __init__(self, kube: Kube) -> None:
        self.name = f"{kube.namespace}/{LEDGER_NAME}"
        self.restores = 0
        self._kube = kube
        # Reads take it too, or two that cross would look like the ledger going back in time.
        self._lock = threading.RLock()
        self._known: Revision | None = None
        self._is_behind = False
        self._owed: list[Change] = []

    def read(self) -> Ledger:
        with self._lock:
            return self._load()[1]

    def change(self, change: Change) -> Ledger:
        """Apply `change` to the current ledger, creating it if there is none."""
        with self._lock:
            for _ in range(_TRIES):
                stored, before = self._load()
                after = change(before)
                if (stored and after == stored.ledger) or self._swap(stored, after):
                    self._owed.clear()
                    return after
        raise ApiError(f"the ledger {self.name} changed under {_TRIES} writes in a row")

    def insist(self, change: Change) -> None:
        """For what has already happened. If it cannot be written now, the next write has it."""
        with self._lock:
            self._owed.append(change)
            self.catch_up()

    def catch_up(self) -> None:
        """Write what this process knows and the stored ledger lacks, if anything."""
        try:
            if self._owed or self._is_behind:
                self.change(lambda ledger: ledger)
        except ApiError as error:
            log.error("cannot write the ledger yet", cause=error)

    def _load(self) -> tuple[Revision | None, Ledger]:
        stored, known = read_revision(self._kube), self._known
        ledger = stored.ledger if stored else Ledger()
        if known and stored and went_back(known, stored):
            if not self._is_behind:
                self.restores += 1
                log.error(
                    "the ledger went back in time, as after an etcd restore; holding all work"
                )
            self._is_behind = True
            ledger = written_back(known.ledger, ledger, self._kube.clock.now())
        else:
            if known and (not stored or stored.metadata.uid != known.metadata.uid):
                log.warning("the ledger was deleted, which resets the cap and ends all pauses")
            self._known, self._is_behind = stored, False
        return stored, reduce(lambda so_far, change: change(so_far), self._owed, ledger)

    def _swap(self, stored: Revision | None, ledger: Ledger) -> bool:
        ledger = marked(ledger)
        data = as_data(ledger, is_patch=stored is not None)
        kube, metadata = self._kube, {"name": LEDGER_NAME, "labels": OUR_LABELS}
        try:
            if stored:
                unchanged = {"resourceVersion": stored.metadata.resource_version}
                body = {"metadata": unchanged, "data": data}
                reply = kube.patch(CONFIG_MAPS, LEDGER_NAME, body, kube.namespace)
            else:
                reply = kube.create(
                    CONFIG_MAPS, {"metadata": metadata, "data": data}, kube.namespace
                )
        except ApiError as error:
            if error.status == 409:
                return False
            if error.status == 404 and not stored:
                fix = "create that namespace, or set kubernetes.namespace or --namespace"
                raise ApiError(f"cannot create the ledger {self.name}", 404, fix=fix) from None
            raise
        self._known, self._is_behind = Revision(decode(reply, wire.Object).metadata, ledger), False
        return True
