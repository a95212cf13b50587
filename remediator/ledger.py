"""Released names, whose code is in `csi_ghost._records.ledger`."""

from csi_ghost._records.ledger import (
    MAX_PAUSES,
    REQUEST_LIFE,
    VERSION,
    Attempt,
    Backoff,
    Disk,
    HeldDisk,
    Ledger,
    Outcome,
    Pause,
    Request,
)

__all__ = [
    "MAX_PAUSES",
    "REQUEST_LIFE",
    "VERSION",
    "Attempt",
    "Backoff",
    "Disk",
    "HeldDisk",
    "Ledger",
    "Outcome",
    "Pause",
    "Request",
]
