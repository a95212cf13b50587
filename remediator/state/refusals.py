"""The annotation that keeps a refusal standing while we are down."""

from csi_ghost.kube.objects import Attachment
from csi_ghost.kube.writer import Kube
from csi_ghost.permissions import ATTACHMENTS
from csi_ghost.refusals import REFUSED, Refusal


def mark(kube: Kube, va: Attachment, refusal: Refusal | None) -> None:
    """Any change of it makes the attacher try again at once.

    It fails if a refused attachment has changed since it was read. So of a pass and a cure that
    cross, only one goes on.
    """
    unchanged = {"resourceVersion": va.resource_version} if va.refusal else {}
    annotations = {REFUSED: refusal.annotation if refusal else None}
    metadata = {"uid": va.uid, **unchanged, "annotations": annotations}
    kube.patch(ATTACHMENTS, va.name, {"metadata": metadata})
