"""Reads the ledger's ConfigMap. What cannot be understood is an error, never an empty record."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from csi_ghost.errors import ApiError
from csi_ghost.kube import wire
from csi_ghost.kube.reader import KubeReader, decode
from csi_ghost.ledger.journal import Journal
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.ledger.records import Records
from csi_ghost.permissions import CONFIG_MAPS, LEDGER_NAME
from csi_ghost.text import one_line

LEDGER_KEY = "ledger.json"
JOURNAL_KEY = "journal.json"

T = TypeVar("T", Ledger, Journal)


class Stored(Struct, frozen=True):
    metadata: wire.Meta
    records: Records


class _ConfigMap(Struct):
    metadata: wire.Meta
    data: dict[str, str] | None = None


class _Versioned(Struct):
    version: int


def read_records(kube: KubeReader) -> Records | None:
    """None if this namespace has no ledger."""
    stored = read_stored(kube)
    return stored.records if stored else None


def read_stored(kube: KubeReader) -> Stored | None:
    data = kube.get(CONFIG_MAPS, LEDGER_NAME, kube.namespace)
    if data is None:
        return None
    found, name = decode(data, _ConfigMap), f"{kube.namespace}/{LEDGER_NAME}"
    texts = found.data or {}
    ledger = _parse(name, LEDGER_KEY, texts.get(LEDGER_KEY, ""), Ledger)
    journal = _parse(name, JOURNAL_KEY, texts.get(JOURNAL_KEY, '{"version": 1}'), Journal)
    return Stored(found.metadata, Records(ledger, journal))


def _parse(name: str, key: str, text: str, shape: type[T]) -> T:
    ours = shape().version
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version == ours:
            return msgspec.json.decode(text, type=shape)
        trouble = f"has format {version} in {key}, and this release reads only format {ours}"
        fix = "run the newer csi-ghost that wrote it"
    except (ValueError, RecursionError) as error:
        trouble = f"is corrupt ({one_line(str(error), 100)})"
        fix = f"repair its {key}, or save a copy and delete it, which resets cap and pauses"
    raise ApiError(f"the ledger {name} {trouble}. It is left as it is", fix=fix)
