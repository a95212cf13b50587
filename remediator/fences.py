"""Released names, whose code is in `remediator._acting.fences`."""

from remediator._acting.fences import Fences

__all__ = ["Fences"]
