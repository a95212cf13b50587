"""Structured logs on standard error. Both formats quote their values, so a name stays a name."""

import logging
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import structlog
from structlog.typing import EventDict, Processor

from csi_ghost.text import printable

LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "error": logging.ERROR,
}
FORMATS = ("logfmt", "json")
_LINES_A_MINUTE = 30

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


def configure_logs(level: str, log_format: str) -> None:
    renderer: Processor = (
        structlog.processors.JSONRenderer()
        if log_format == "json"
        else structlog.processors.LogfmtRenderer(
            key_order=["time", "level", "event"], bool_as_flag=False
        )
    )
    structlog.configure(
        processors=[
            _throttled,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso", key="time"),
            structlog.processors.format_exc_info,
            _as_text,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(LEVELS[level]),
        logger_factory=lambda *_: _StandardError(),
    )
    # These would print tracebacks for faults that we report in our own words.
    for library in ("aiohttp", "urllib3"):
        logging.getLogger(library).setLevel(logging.CRITICAL)


class _StandardError:
    """A closed pipe or a full disk must not abort a detach between its fence and its PUT."""

    def info(self, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(f"{line}\n")

    debug = warning = error = exception = info


def _as_text(_logger: object, _method: str, event: EventDict) -> EventDict:
    return {
        key: value if type(value) in (int, float, bool) else printable(str(value))
        for key, value in event.items()
        if value is not None
    }


class Throttle:
    """Bounds what clients can make us log. The next line says how many like it were dropped."""

    def __init__(self) -> None:
        self._minutes: dict[str, tuple[float, int]] = {}  # by event: its start, and the lines in it
        self._mutex = threading.Lock()

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _throttle.set(self)
        try:
            yield
        finally:
            _throttle.reset(token)

    def admit(self, event: EventDict) -> EventDict:
        now, name = time.monotonic(), event["event"]
        with self._mutex:
            start, lines = self._minutes.get(name, (now, 0))
            if now - start >= 60:
                event["dropped"] = max(lines - _LINES_A_MINUTE, 0) or None
                start, lines = now, 0
            self._minutes[name] = start, lines + 1
        if lines >= _LINES_A_MINUTE:
            raise structlog.DropEvent
        return event


_throttle: ContextVar[Throttle | None] = ContextVar("throttle", default=None)


def _throttled(_logger: object, _method: str, event: EventDict) -> EventDict:
    return throttle.admit(event) if (throttle := _throttle.get()) else event


class ProblemLog:
    """Logs a lasting problem when it starts and when it ends, not at every pass."""

    def __init__(self) -> None:
        self._standing: frozenset[str] = frozenset()

    def update(self, problems: Collection[str]) -> None:
        for problem in problems:
            if problem not in self._standing:
                log.warning("problem", cause=problem)
        for problem in self._standing.difference(problems):
            log.info("problem cleared", cause=problem)
        self._standing = frozenset(problems)
