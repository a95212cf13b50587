"""Released names, whose code is in `remediator._deciding.case`."""

from remediator._deciding.case import Case, Policy

__all__ = ["Case", "Policy"]
