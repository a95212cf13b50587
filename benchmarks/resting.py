"""What an exporter and a dry-run remediator cost while nothing happens."""

import time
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


def at_rest(exporter: Exporter, remediator: Remediator) -> Rest:
    def is_at_rest() -> bool:
        is_held = remediator.value("csi_ghost_held_disks", reason="dry_run") == 1
        return is_held and exporter.answers("/-/ready")

    remediator.notify([labels_of(exporter.fleet.ghosts[0])])
    remediator.wait_until(is_at_rest, "the ghost is held", _PATIENCE)
    exporter.proxmox.clear_log()
    # A start and a first alert may each bring a survey out of turn, so count from the last one.
    last = len(remediator.surveys()) - 1
    before = exporter.relay.bytes + remediator.relay.bytes
    time.sleep(_WINDOW)
    sent = exporter.relay.bytes + remediator.relay.bytes - before
    remediator.wait_until(lambda: remediator.surveys()[last + 1 :], "a survey ends", _PATIENCE)
    if not is_at_rest():
        raise RuntimeError(f"the services did not stay at rest\n{remediator.log_tail()}")
    of_refreshes = exporter.calls_a_minute(exporter.listings())
    of_surveys = remediator.calls_a_minute(remediator.surveys()[last:])
    return Rest(sent * 60 / _WINDOW, of_refreshes + of_surveys)
