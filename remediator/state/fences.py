"""Fences: stand-in VolumeAttachments that keep Kubernetes from attaching a disk that we detach.

A returning pod makes the driver adopt a ghost without writing to Proxmox, which no digest can
notice. Taking the name of the real VolumeAttachment does stop it: creation is atomic, so either
the real one came first and we stand down, or it cannot appear until the fence is lifted.
"""

import math
import uuid
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from csi_ghost.clock import rfc3339
from csi_ghost.errors import ApiError, or_unknown
from csi_ghost.kube import wire
from csi_ghost.kube.objects import FENCE_ATTACHER, FENCE_EXPIRY, FENCE_TOKEN, FENCE_VOLUME, Fence
from csi_ghost.kube.writer import Kube, Page, decode
from csi_ghost.logs import log
from csi_ghost.permissions import ATTACHMENTS
from csi_ghost.volumes import VolumeId, attachment_name
from remediator.state.store import OUR_LABELS

# Without it, the controller removes the fence when it restarts, or when a pod comes and goes.
_FINALIZER = "fence.csi-ghost/hold"


class Fences:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        # The tokens or UIDs of our own fences that should be down by now.
        self._overdue: set[str] = set()

    def raise_one(self, volume: VolumeId, handle: str, node: str, until: float) -> Fence | None:
        """None if the name is taken. Whatever has it, an earlier fence included, is left alone."""
        name = attachment_name(handle, node)
        expires_at, token = math.ceil(until), uuid.uuid4().hex
        annotations = {
            FENCE_EXPIRY: rfc3339(expires_at),
            FENCE_VOLUME: str(volume),
            FENCE_TOKEN: token,
        }
        source = {
            "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": FENCE_ATTACHER, "volumeHandle": name},
        }
        body = {
            "metadata": {
                "name": name,
                "labels": OUR_LABELS,
                "annotations": annotations,
                "finalizers": [_FINALIZER],
            },
            "spec": {
                "attacher": FENCE_ATTACHER,
                "nodeName": node,
                "source": {"inlineVolumeSpec": source},
            },
        }
        try:
            created = decode(self._kube.create(ATTACHMENTS, body), wire.Object)
        except ApiError as error:
            if error.status == 409:
                return None
            # It may stand all the same. Its token tells it from anyone else's.
            self._overdue.add(token)
            or_unknown(self._lift_unanswered, Fence(name, "", node, volume, expires_at, token))
            raise
        fence = Fence(name, created.metadata.uid, node, volume, expires_at, token)
        try:
            # Terminating is a fence's normal state: the controller then waits for it to go.
            self._kube.delete(ATTACHMENTS, name, fence.uid)
        except ApiError:
            self.lift(fence)
            raise
        return fence

    def lift(self, fence: Fence) -> None:
        """Both calls carry the UID, so neither can touch a real attachment that took the name."""
        try:
            # A crash can leave a fence that was created but never deleted.
            self._kube.delete(ATTACHMENTS, fence.name, fence.uid)
            unhold = {"metadata": {"uid": fence.uid, "finalizers": None}}
            self._kube.patch(ATTACHMENTS, fence.name, unhold)
        except ApiError as error:
            if error.status not in (404, 409):
                log.warning("cannot lift a fence yet", fence=fence.name, cause=error)
                self._overdue.add(fence.uid)
                return
        self._overdue -= {fence.uid, fence.token}

    def sweep(self, standing: Iterable[Fence], is_due: Callable[[Fence], bool]) -> None:
        """Lift those that are due, and our own that we failed to lift."""
        for fence in standing:
            is_overdue = not self._overdue.isdisjoint((fence.uid, fence.token))
            if is_overdue or is_due(fence):
                log.info("lifting a leftover fence", fence=fence.name, k8s_node=fence.node)
                self.lift(fence)

    def _lift_unanswered(self, fence: Fence) -> None:
        named = f"metadata.name={fence.name}"
        for found in self._kube.list(ATTACHMENTS, Page[wire.Object], fieldSelector=named):
            if (found.metadata.annotations or {}).get(FENCE_TOKEN) == fence.token:
                self.lift(replace(fence, uid=found.metadata.uid))
