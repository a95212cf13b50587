"""The API server's AdmissionReview, and our reply."""

import re
from typing import Literal

import msgspec
from aiohttp import web
from msgspec import Struct

from csi_ghost.kube import kinds, wire
from csi_ghost.kube.objects import Attachment
from csi_ghost.refusals import PROBE_NAME

_VERSION = "admission.k8s.io/v1"
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


class Review(Struct, rename="camel"):
    uid: str
    object: wire.Attachment
    old_object: wire.Attachment | None = None
    dry_run: bool = False

    @property
    def is_probe(self) -> bool:
        return self.dry_run and self.object.metadata.name == PROBE_NAME

    @property
    def attach(self) -> Attachment | None:
        """The attachment as the attacher would have it, if this is our driver's report of one."""
        new, old = kinds.ATTACHMENT.keep(self.object), self.old_object
        is_attach = isinstance(new, Attachment) and new.attached and old and not old.status.attached
        return (
            new if isinstance(new, Attachment) and is_attach and _NAME.fullmatch(new.name) else None
        )

    def reply(self, denial: str = "") -> web.Response:
        status = {"status": {"code": 403, "message": denial}} if denial else {}
        response = {"uid": self.uid, "allowed": not denial, **status}
        body = {"apiVersion": _VERSION, "kind": "AdmissionReview", "response": response}
        return web.json_response(body)


class _Envelope(Struct, rename="camel"):
    api_version: Literal["admission.k8s.io/v1"]
    request: Review


def parse_review(body: bytes) -> Review | None:
    try:
        return msgspec.json.decode(body, type=_Envelope).request
    except (ValueError, RecursionError):
        return None
