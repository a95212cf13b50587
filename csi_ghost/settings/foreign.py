"""Keys that the CSI driver skips in its config, at the top and in a cluster.

A file that the driver runs on must load here too. But a mistyped key of ours is an error: it
could silently drop an `ignore` list or a CA.
"""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from csi_ghost.settings.clusters import CLUSTER_KEYS
from csi_ghost.settings.value import Value

_NEAR = 0.75
_LOGINS = (("token_id", "token_secret"), ("username", "password"))


@dataclass
class ForeignKeys:
    top_keys: Collection[str]
    section_keys: Collection[str]
    warnings: list[str] = field(default_factory=list)

    def removed_from(self, document: Value) -> Value:
        """Any other unknown key stays, to be refused when its section is read."""
        kept = self._kept(document, self.top_keys)
        if "clusters" in kept and kept["clusters"].content:
            items = kept["clusters"].items()
            clusters = [replace(item, content=self._kept(item, CLUSTER_KEYS)) for item in items]
            kept["clusters"] = replace(kept["clusters"], content=clusters)
        return replace(document, content=kept)

    def _kept(self, section: Value, known: Collection[str]) -> dict[str, Value]:
        kept, missing = {}, _missing(section, known)
        for key, value in section.entries().items():
            is_a_word = re.fullmatch(r"[\w.-]+", key) and value.key.endswith(key)
            is_ours = key in (*self.top_keys, *self.section_keys, *CLUSTER_KEYS)
            if is_ours or not is_a_word or _is_near(key, missing):
                kept[key] = value
            else:
                self.warnings.append(
                    str(value.error("unknown key, skipped as the driver skips it"))
                )
        return kept


def _missing(section: Value, known: Collection[str]) -> list[str]:
    given = {key.removesuffix("_file") for key, value in section.entries().items() if value.content}
    if any(given.issuperset(login) for login in _LOGINS):
        given.update(*_LOGINS)
    return [key for key in known if key.removesuffix("_file") not in given]


def _is_near(key: str, others: Collection[str]) -> bool:
    def bare(word: str) -> str:
        return re.sub(r"[_.-]", "", word.lower())

    return bool(difflib.get_close_matches(bare(key), [bare(other) for other in others], 1, _NEAR))
