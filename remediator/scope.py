"""Released names, whose code is in `csi_ghost._records.scope`."""

from csi_ghost._records.scope import Scope

__all__ = ["Scope"]
