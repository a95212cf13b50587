"""Released names, whose code is in `remediator._acting.detach`."""

from remediator._acting.detach import Detacher

__all__ = ["Detacher"]
