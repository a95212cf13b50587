"""Our few errors, and the one place where a failed read becomes *unknown*."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from msgspec import Struct

P = ParamSpec("P")
T = TypeVar("T")


class SettingsError(Exception):
    """The operator must change something. The message names the key and holds no secret."""


class ApiError(Exception):
    """A call to Proxmox or Kubernetes did not give what was asked for.

    `status` is set only when the API itself answered. It is None after a timeout, a dropped
    connection or a gateway's error page, when a write may or may not have happened.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Unknown(Struct, frozen=True):
    """Stands in for whatever a read failed to deliver, so that it cannot pass for "nothing"."""

    cause: str


def or_unknown(read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | Unknown:
    try:
        return read(*args, **kwargs)
    except ApiError as error:
        return Unknown(str(error))
