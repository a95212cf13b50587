"""One HTTP exchange, as handlers, hooks and the request log see it."""

import gzip
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Any, Literal
from urllib.parse import parse_qsl

import msgspec

_WORTH_COMPRESSING = 128 * 1024  # to the Kubernetes API server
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
    headers: tuple[tuple[str, str], ...] = ()
    stream: Iterator[bytes] | None = None  # sent in chunks, in place of the body

    @classmethod
    def of(cls, document: object, status: int = 200, reason: str = "") -> "Reply":
        return cls(status, msgspec.json.encode(document), reason)

    @property
    def json(self) -> Any:
        return msgspec.json.decode(self.body)

    @classmethod
    def too_many_requests(cls, retry_after: int = 1) -> "Reply":
        """As an overloaded Kubernetes API server answers: in plain text."""
        body = b"Too many requests, please try again later.\n"
        headers = (("Retry-After", str(retry_after)),)
        return cls(429, body, content_type="text/plain; charset=utf-8", headers=headers)

    def compressed(self) -> "Reply":
        if len(self.body) <= _WORTH_COMPRESSING:
            return self
        headers = (*self.headers, ("Content-Encoding", "gzip"))
        return replace(self, body=gzip.compress(self.body, 1), headers=headers)

    def encode(self, *, closing: bool, date: str = "") -> bytes:
        length = ("Content-Length", str(len(self.body)))
        framing = ("Transfer-Encoding", "chunked") if self.stream else length
        headers = dict((("Date", date), framing, *self.headers))
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
        head = (
            f"HTTP/1.1 {self.status} {self.reason or _REASONS.get(self.status, 'Error')}\r\n"
            f"Content-Type: {self.content_type}\r\n"
            f"{lines}"
            f"Connection: {'close' if closing else 'Keep-Alive'}\r\n\r\n"
        )
        body = self.body[: len(self.body) // 2] if self.delivery == "truncated" else self.body
        return head.encode("latin-1", "replace") + body


DROPPED = Reply(delivery="dropped")
