"""What an exporter and a dry-run remediator cost while nothing happens, now and as released."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.services import Exporter, Remediator
from tests.e2e.stack.monitoring import labels_of

# Three refreshes, and three looks.
_WINDOW = 45
_PATIENCE = 300


@dataclass(frozen=True)
class Rest:
    """Each is by the minute."""

    api_bytes: float
    proxmox_calls: float


@dataclass(frozen=True)
class Pair:
    exporter: Exporter
    remediator: Remediator

    @property
    def api_bytes(self) -> int:
        return self.exporter.relay.bytes + self.remediator.relay.bytes

    def is_at_rest(self) -> bool:
        is_held = self.remediator.value("csi_ghost_held_disks", reason="dry_run") == 1
        return is_held and self.exporter.answers("/-/ready")


def at_rest(pairs: Sequence[Pair]) -> list[Rest]:
    """All in the same seconds."""
    for pair in pairs:
        pair.remediator.notify([labels_of(pair.exporter.fleet.ghosts[0])])
    for pair in pairs:
        pair.remediator.wait_until(pair.is_at_rest, "the ghost is held", _PATIENCE)
        pair.exporter.proxmox.clear_log()
    before = [pair.api_bytes for pair in pairs]
    time.sleep(_WINDOW)
    sent = [pair.api_bytes - then for pair, then in zip(pairs, before, strict=True)]
    return [Rest(n * 60 / _WINDOW, _calls(pair)) for n, pair in zip(sent, pairs, strict=True)]


def _calls(pair: Pair) -> float:
    exporter, remediator = pair.exporter, pair.remediator
    remediator.wait_until(lambda: remediator.surveys()[1:], "a second survey ends", _PATIENCE)
    if not pair.is_at_rest():
        raise RuntimeError(f"the services did not stay at rest\n{remediator.log_tail()}")
    of_refreshes = exporter.calls_a_minute(exporter.listings())
    return of_refreshes + remediator.calls_a_minute(remediator.surveys())
