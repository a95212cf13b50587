"""Claims about programs that act in their own time."""

import time
from collections.abc import Callable
from typing import TypeVar

POLL_INTERVAL = 0.1

T = TypeVar("T")


def eventually(probe: Callable[[], T | None], claim: str, timeout: float = 30) -> T:
    """Return the first true result of `probe`. Its exceptions are not retried."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still not true after {timeout:g} s: {claim}")
        time.sleep(POLL_INTERVAL)
    return result


def throughout(probe: Callable[[], object], claim: str, duration: float) -> None:
    """Fail as soon as `probe` is false within the next `duration` seconds."""
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < duration:
        if not probe():
            raise AssertionError(f"no longer true after {elapsed:.1f} s: {claim}")
        time.sleep(POLL_INTERVAL)
