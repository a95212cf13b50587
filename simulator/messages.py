"""One HTTP exchange, as handlers, hooks and the request log see it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Literal
from urllib.parse import parse_qsl

import msgspec

_REASONS = {status.value: status.phrase for status in HTTPStatus} | {
    595: "No route to host",
    596: "Connection timed out",
}


@dataclass(slots=True)
class Request:
    api: str  # "proxmox" or "kubernetes"
    region: str  # empty for Kubernetes
    method: str
    path: str  # as sent, /api2/json included, without the query
    query: dict[str, str]
    body: bytes
    time: float
    headers: dict[str, str] = field(repr=False)  # names in lower case
    abandoned: Callable[[], bool] = field(repr=False)  # has the client left, or the server stopped?
    status: int | None = None  # None while in flight, and if no reply was sent

    @property
    def json(self) -> Any:
        return msgspec.json.decode(self.body) if self.body else None

    @property
    def params(self) -> dict[str, Any]:
        """The query together with the fields of a form or JSON body."""
        if "json" in self.headers.get("content-type", ""):
            return {**self.query, **(self.json or {})}
        return self.query | dict(parse_qsl(self.body.decode(), keep_blank_values=True))


@dataclass(frozen=True, slots=True)
class Reply:
    status: int = 200
    body: bytes = b""
    reason: str = ""
    content_type: str = "application/json"
    delivery: Literal["whole", "truncated", "dropped"] = "whole"
    delay: float = 0  # how long the real server takes; slept only with real_delays
    stall: Callable[[], bool] | None = None  # no answer while true; then the handler runs again

    @classmethod
    def of(cls, document: object, status: int = 200, reason: str = "") -> "Reply":
        return cls(status, msgspec.json.encode(document), reason)

    @property
    def json(self) -> Any:
        return msgspec.json.decode(self.body)

    def encode(self, *, closing: bool) -> bytes:
        head = (
            f"HTTP/1.1 {self.status} {self.reason or _REASONS.get(self.status, 'Error')}\r\n"
            f"Content-Type: {self.content_type}\r\n"
            f"Content-Length: {len(self.body)}\r\n"
            f"Connection: {'close' if closing else 'Keep-Alive'}\r\n\r\n"
        )
        body = self.body[: len(self.body) // 2] if self.delivery == "truncated" else self.body
        return head.encode("latin-1", "replace") + body


DROPPED = Reply(delivery="dropped")
