"""The attacher's report that a volume is attached, on its way through an admission webhook.

The API server has the chart's two entries: one that lets a report pass if the webhook is down, and
one that does not, for an attachment that has been refused before.
"""

import uuid
from collections.abc import Callable

from simulator.cluster import REFUSED, Cluster
from simulator.resources import Object
from simulator.store import merge

ALLOWED = "attach.csi-ghost/allow"
_LONGEST_BACKOFF = 300


class Admission:
    """`webhook` takes an AdmissionReview and returns the reply, or None if there is none."""

    def __init__(self, cluster: Cluster, webhook: Callable[[Object], Object | None]) -> None:
        self._cluster, self._webhook = cluster, webhook
        self._due: dict[str, tuple[str, Object]] = {}
        # By uid: the annotations that the refused try began with, its time, and the back-off.
        self._refused: dict[str, tuple[Object, float, float]] = {}

    def is_waiting(self, attachment: Object) -> bool:
        """The attacher backs off after a refusal, but tries at once if an annotation changes."""
        metadata = attachment["metadata"]
        if self._due.get(metadata["name"], ("",))[0] == metadata["uid"]:
            return True
        notes, at, backoff = self._refused.get(metadata["uid"], (None, 0, 0))
        return notes == _notes(attachment) and self._cluster.clock() < at + backoff

    def submit(self, attachment: Object, status: Object) -> None:
        self._due[attachment["metadata"]["name"]] = attachment["metadata"]["uid"], status

    def deliver(self) -> bool:
        """Says if anything was due. The webhook calls back, so do not hold the world's lock."""
        was_due = bool(self._due)
        for name, (uid, status) in list(self._due.items()):
            self._report(name, uid, status)
            self._due.pop(name, None)
        return was_due

    def _report(self, name: str, uid: str, status: Object) -> None:
        store = self._cluster.kubernetes
        # The API server starts over if the object changes during a review.
        while (old := store.get("volumeattachments", name)) and old["metadata"]["uid"] == uid:
            if "deletionTimestamp" in old["metadata"]:
                return
            if not self._admits(old, merge(old, {"status": status})):
                backoff = min(2 * self._refused.get(uid, (None, 0, 0.5))[2], _LONGEST_BACKOFF)
                self._refused[uid] = _notes(old), self._cluster.clock(), backoff
                return
            with self._cluster.lock:
                if store.get("volumeattachments", name) == old:
                    store.patch("volumeattachments", name, {"status": status})
                    return

    def _admits(self, old: Object, new: Object) -> bool:
        if _notes(old).get(ALLOWED) == "true":
            return True
        reply = self._webhook(review_of(old, new))
        return bool(reply["response"]["allowed"]) if reply else REFUSED not in _notes(old)


def review_of(old: Object, new: Object) -> Object:
    request: Object = {"uid": str(uuid.uuid4()), "operation": "UPDATE", "subResource": "status"}
    request |= {"name": old["metadata"]["name"], "object": new, "oldObject": old}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def _notes(attachment: Object) -> Object:
    return dict(attachment["metadata"].get("annotations") or {})
