"""Released names, whose code is in `remediator._remembering.lease`."""

from remediator._remembering.lease import LEASE_SECONDS, Lease

__all__ = ["LEASE_SECONDS", "Lease"]
