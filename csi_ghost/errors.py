"""Our few errors, and the one place where a failed read becomes *unknown*."""

from collections.abc import Callable, Sequence
from typing import ParamSpec, Self, TypeVar

from msgspec import Struct

P = ParamSpec("P")
T = TypeVar("T")


def with_fix(problem: str, fix: str) -> str:
    return f"{problem}. Fix: {fix}" if fix else problem


class SettingsError(Exception):
    """The operator must change something. The message names the key and holds no secret."""

    def __init__(self, message: str, *, fix: str = "") -> None:
        super().__init__(with_fix(message, fix))
        self.problem = message
        self.fix = fix


class ApiError(Exception):
    """A call to Proxmox or Kubernetes did not give what was asked for.

    `status` is set only when the API itself answered. It is None after a timeout, a dropped
    connection or a gateway's error page, when a write may or may not have happened. It cannot
    have happened if `was_sent` is false.
    """

    def __init__(
        self,
        message: str,
        status: int | None = None,
        *,
        fix: str = "",
        was_sent: bool = True,
        commands: Sequence[str] = (),
    ) -> None:
        super().__init__(with_fix(message, fix))
        self.problem = message
        self.status = status
        self.fix = fix
        self.was_sent = was_sent
        self.commands = tuple(commands)  # the fix, if it is lines to run on a Proxmox host


class Unknown(Struct, frozen=True):
    """Stands in for whatever a read failed to deliver, so that it cannot pass for "nothing".

    `cause` is the whole text, the fix included.
    """

    cause: str
    fix: str = ""
    status: int | None = None
    commands: tuple[str, ...] = ()

    @classmethod
    def of(cls, error: ApiError) -> Self:
        return cls(str(error), error.fix, error.status, error.commands)

    @property
    def problem(self) -> str:
        return self.cause.removesuffix(with_fix("", self.fix))


def or_unknown(read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | Unknown:
    try:
        return read(*args, **kwargs)
    except ApiError as error:
        return Unknown.of(error)
