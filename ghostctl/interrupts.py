"""Keeps Ctrl-C from cutting a write short."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ghostctl.terminal import warn

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def interruption() -> Iterator[threading.Event]:
    """The first signal lets an attempt under way finish. A second one kills."""
    stop = threading.Event()

    def request_stop(signum: int, _frame: object) -> None:
        stop.set()
        signal.signal(signum, signal.SIG_DFL)
        warn("finishing what is under way. A second signal kills, and may leave a pod waiting")

    before = {s: signal.signal(s, request_stop) for s in _SIGNALS}
    try:
        yield stop
    finally:
        for signum, handler in before.items():
            signal.signal(signum, handler)
