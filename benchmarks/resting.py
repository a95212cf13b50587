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
    settled_at = time.time()
    before = [pair.api_bytes for pair in pairs]
    time.sleep(_WINDOW)
    sent = [pair.api_bytes - then for pair, then in zip(pairs, before, strict=True)]
    calls = [_calls(pair, settled_at) for pair in pairs]
    return [Rest(n * 60 / _WINDOW, made) for n, made in zip(sent, calls, strict=True)]


def _calls(pair: Pair, settled_at: float) -> float:
    exporter, remediator = pair.exporter, pair.remediator
    # A start and a first alert may each bring a survey out of turn.
    last = sum(survey.time <= settled_at for survey in remediator.surveys()) - 1
    remediator.wait_until(lambda: remediator.surveys()[last + 1 :], "a survey ends", _PATIENCE)
    if not pair.is_at_rest():
        raise RuntimeError(f"the services did not stay at rest\n{remediator.log_tail()}")
    of_refreshes = exporter.calls_a_minute(exporter.listings())
    return of_refreshes + remediator.calls_a_minute(remediator.surveys()[last:])
