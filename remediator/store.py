"""Released names, whose code is in `remediator._remembering.store`."""

from remediator._remembering.store import OUR_LABELS, LedgerStore

__all__ = ["OUR_LABELS", "LedgerStore"]
