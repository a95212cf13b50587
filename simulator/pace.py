"""Workers that take a set time over each call."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext


class Pace:
    """A sleep ends late, by a millisecond on a virtual machine. The next call makes up for it."""

    def __init__(self, latency: float = 0, workers: int | None = None) -> None:
        self._latency = latency
        self._workers = threading.Semaphore(workers) if workers else nullcontext()
        self._overruns: list[float] = []
        self._mutex = threading.Lock()

    @contextmanager
    def worker(self) -> Iterator[None]:
        with self._workers:
            with self._mutex:
                overrun = self._overruns.pop() if self._overruns else 0
            done = time.monotonic() + self._latency - overrun
            yield
            if (rest := done - time.monotonic()) > 0:
                time.sleep(rest)
                with self._mutex:
                    self._overruns.append(time.monotonic() - done)
