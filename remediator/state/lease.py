"""The Lease that lets one process act at a time.

It cannot stop a holder that was frozen past its expiry. The fence and the digest cover that.
"""

from datetime import datetime

from msgspec import Struct, field

from csi_ghost.clock import Clock, rfc3339
from csi_ghost.errors import ApiError, or_unknown
from csi_ghost.kube import wire
from csi_ghost.kube.writer import Kube, decode
from csi_ghost.permissions import LEASE_NAME, LEASES
from remediator.state.store import OUR_LABELS

# Renewed just before the PUT, this outlasts the wait for it and the read-back.
LEASE_SECONDS = 90


class _Spec(Struct, rename="camel"):
    holder_identity: str | None = None
    renew_time: datetime | None = None
    lease_duration_seconds: int = LEASE_SECONDS

    def is_held_at(self, now: float) -> bool:
        if not self.holder_identity or not self.renew_time:
            return False
        return now < self.renew_time.timestamp() + self.lease_duration_seconds


class _Lease(Struct):
    metadata: wire.Meta
    spec: _Spec = field(default_factory=_Spec)


class Lease:
    def __init__(self, kube: Kube, holder: str, clock: Clock) -> None:
        self.holder = holder
        self._kube = kube
        self._clock = clock
        self._version: str | None = None

    def acquire(self) -> bool:
        data = self._kube.get(LEASES, LEASE_NAME, self._kube.namespace)
        lease = None if data is None else decode(data, _Lease)
        is_ours = lease and lease.spec.holder_identity == self.holder
        if lease and not is_ours and lease.spec.is_held_at(self._clock.now()):
            return False
        self._version = lease.metadata.resource_version if lease else None
        return self.renew()

    def renew(self) -> bool:
        """False if anyone has written the Lease since we last did."""
        return self._write(self.holder)

    def release(self) -> None:
        or_unknown(self._write, None)  # If this fails, the Lease runs out by itself.

    def _write(self, holder: str | None) -> bool:
        spec = {
            "holderIdentity": holder,
            "renewTime": rfc3339(self._clock.now(), "microseconds"),
            "leaseDurationSeconds": LEASE_SECONDS,
        }
        namespace = self._kube.namespace
        try:
            if self._version is None:
                metadata = {"name": LEASE_NAME, "labels": OUR_LABELS}
                data = self._kube.create(LEASES, {"metadata": metadata, "spec": spec}, namespace)
            else:
                body = {"metadata": {"resourceVersion": self._version}, "spec": spec}
                data = self._kube.patch(LEASES, LEASE_NAME, body, namespace)
        except ApiError as error:
            if error.status == 409:
                return False
            raise
        self._version = decode(data, _Lease).metadata.resource_version
        return True
