"""What the two API clients have in common: one retry for reads, and words for network faults."""

import ssl
from collections.abc import Callable
from typing import TypeVar

from urllib3 import exceptions

from csi_ghost.text import one_line

T = TypeVar("T")


def retrying_reads(method: str, send: Callable[[], T]) -> T:
    """Servers close idle connections, so a GET gets a second try. A write never does."""
    try:
        return send()
    except exceptions.ProtocolError:
        if method != "GET":
            raise
        return send()


def was_sent(error: Exception) -> bool:
    """False only if no connection was made, so that the server cannot have seen the request."""
    if isinstance(error, exceptions.ProxyError):
        return was_sent(error.original_error)
    if isinstance(error, exceptions.SSLError):
        return not any(isinstance(cause, ssl.SSLCertVerificationError) for cause in error.args)
    return not isinstance(error, exceptions.ConnectTimeoutError)


def describe_fault(error: Exception, timeout: float) -> str:
    if isinstance(error, exceptions.NewConnectionError):
        cause = error.__cause__
        return f"cannot connect: {cause.strerror if isinstance(cause, OSError) else 'no route'}"
    if isinstance(error, exceptions.TimeoutError):
        return f"no answer within {timeout:g}s"
    if isinstance(error, exceptions.ProtocolError):
        return "the connection dropped before the reply was complete"
    return one_line(str(error))
