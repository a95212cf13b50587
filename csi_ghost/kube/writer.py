"""The client that can also write to the API server."""

from collections.abc import Mapping

from csi_ghost.kube.reader import PAGE_SIZE, KubeReader, Page, T, decode
from csi_ghost.permissions import Resource, Right

__all__ = ["PAGE_SIZE", "Kube", "Page", "T", "decode"]


class Kube(KubeReader):
    """Every method returns what was asked for or raises `ApiError`."""

    def create(self, resource: Resource, body: Mapping[str, object], namespace: str = "") -> bytes:
        return self._call(Right("create", resource, namespace), body)

    def patch(
        self,
        resource: Resource,
        name: str,
        body: Mapping[str, object],
        namespace: str = "",
        *,
        subresource: str = "",
    ) -> bytes:
        """A merge patch. A `uid` or `resourceVersion` in its metadata is a precondition."""
        return self._call(Right("patch", resource, namespace, name, subresource), body)

    def delete(self, resource: Resource, name: str, uid: str) -> None:
        self._call(Right("delete", resource, name=name), {"preconditions": {"uid": uid}})

    def _may_send(self, right: Right) -> bool:
        return True
