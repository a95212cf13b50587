"""Released names, whose code is in `remediator._acting.unplug`."""

from remediator._acting.unplug import unplug

__all__ = ["unplug"]
