"""Released names, whose code is in `remediator._deciding.look`."""

from remediator._deciding.look import Look

__all__ = ["Look"]
