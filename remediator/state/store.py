"""Keeps the records in a ConfigMap, by compare-and-swap. What it cannot read, it never writes."""

import threading
from collections.abc import Callable
from functools import reduce
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from csi_ghost.errors import ApiError
from csi_ghost.kube import wire
from csi_ghost.kube.writer import Kube, decode
from csi_ghost.ledger.journal import Journal
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.ledger.reading import JOURNAL_KEY, LEDGER_KEY, Stored, read_stored
from csi_ghost.ledger.records import Records
from csi_ghost.logs import log
from csi_ghost.permissions import CONFIG_MAPS, LEDGER_NAME
from remediator.state.restore import marked, went_back, written_back

Change: TypeAlias = Callable[[Records], Records]

OUR_LABELS = {"app.kubernetes.io/managed-by": "csi-ghost"}
_TRIES = 10


class LedgerStore:
    def __init__(self, kube: Kube) -> None:
        self.name = f"{kube.namespace}/{LEDGER_NAME}"
        self.restores = 0
        self._kube = kube
        # Reads take it too, or two that cross would look like the ledger going back in time.
        self._lock = threading.RLock()
        self._known: Stored | None = None
        self._is_behind = False
        self._owed: list[Change] = []

    def read(self) -> Ledger:
        return self.records().ledger

    def find(self) -> Ledger | None:
        with self._lock:
            stored, records = self._load()
        return records.ledger if stored else None

    def records(self) -> Records:
        with self._lock:
            return self._load()[1]

    def update(self, change: Callable[[Ledger], Ledger]) -> Ledger:
        return self.change(lambda old: replace(old, ledger=change(old.ledger))).ledger

    def update_journal(self, change: Callable[[Journal], Journal]) -> Records:
        return self.change(lambda old: replace(old, journal=change(old.journal)))

    def change(self, change: Change) -> Records:
        """Apply `change` to the current records, creating them if there are none."""
        with self._lock:
            for _ in range(_TRIES):
                stored, before = self._load()
                after = change(before)
                if (stored and after == stored.records) or self._swap(stored, after):
                    self._owed.clear()
                    return after
        raise ApiError(f"the ledger {self.name} changed under {_TRIES} writes in a row")

    def insist(self, change: Change) -> None:
        """For what has already happened. If it cannot be written now, the next write has it."""
        with self._lock:
            self._owed.append(change)
            self.catch_up()

    def catch_up(self) -> None:
        """Write what this process knows and the stored records lack, if anything."""
        try:
            if self._owed or self._is_behind:
                self.change(lambda records: records)
        except ApiError as error:
            log.error("cannot write the ledger yet", cause=error)

    def _load(self) -> tuple[Stored | None, Records]:
        stored, known = read_stored(self._kube), self._known
        records = stored.records if stored else Records()
        if known and stored and went_back(known, stored):
            if not self._is_behind:
                self.restores += 1
                log.error(
                    "the ledger went back in time, as after an etcd restore; holding all work"
                )
            self._is_behind = True
            records = written_back(known.records, records, self._kube.clock.now())
        else:
            if known and (not stored or stored.metadata.uid != known.metadata.uid):
                log.warning("the ledger was deleted, which resets the cap and ends all pauses")
            self._known, self._is_behind = stored, False
        return stored, reduce(lambda so_far, change: change(so_far), self._owed, records)

    def _swap(self, stored: Stored | None, records: Records) -> bool:
        records = marked(records)
        data = {
            LEDGER_KEY: msgspec.json.encode(records.ledger).decode(),
            JOURNAL_KEY: msgspec.json.encode(records.journal).decode(),
        }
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
        self._known, self._is_behind = Stored(decode(reply, wire.Object).metadata, records), False
        return True
