"""Released names, whose code is in `remediator._deciding.lookout`."""

from remediator._deciding.lookout import Watch

__all__ = ["Watch"]
