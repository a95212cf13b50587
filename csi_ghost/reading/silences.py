"""Keeps a host or VM that does not answer from delaying the reads of the others.

A dead host can hold a call for many seconds, and only three calls run at once. So a read that
failed slowly is reported as unknown at once, and retried in the background until it succeeds.
"""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeAlias, TypeVar

from csi_ghost.errors import Unknown, or_unknown

T = TypeVar("T")
# A kind of read on one host. Configs and statuses come from two daemons, and one can hang alone.
Lane: TypeAlias = tuple[str, str]

# One silent VM may be that VM's own trouble. A second one means the host.
_SILENT_VMS_PER_HOST = 2


class Silences:
    """Remembers the reads that failed slowly. One that fails fast costs nothing to repeat."""

    def __init__(self, slow: float) -> None:
        self._slow = slow
        self._lock = threading.Lock()
        self._silent: dict[Lane, dict[int, Unknown]] = {}
        self._skipped: dict[Lane, dict[int, Callable[[], object]]] = {}
        self._probe: Future[None] | None = None

    def ask(self, lane: Lane, vmid: int, read: Callable[[], T]) -> T | Unknown:
        with self._lock:
            silent = self._silent.get(lane, {})
            if vmid in silent or len(silent) >= _SILENT_VMS_PER_HOST:
                self._skipped.setdefault(lane, {})[vmid] = read
                return next(iter(silent.values()))
        answer, silence = self._timed(read)
        if silence:
            with self._lock:
                self._silent.setdefault(lane, {})[vmid] = silence
        return answer

    def probe(self, pool: ThreadPoolExecutor) -> None:
        """One probe at a time, for the lane that has waited longest, by any one of its VMs."""
        with self._lock:
            if self._skipped and (self._probe is None or self._probe.done()):
                lane = next(iter(self._skipped))
                read = random.choice(list(self._skipped.pop(lane).values()))
                self._probe = pool.submit(self._retry, lane, read)

    def _retry(self, lane: Lane, read: Callable[[], object]) -> None:
        if self._timed(read)[1] is None:
            with self._lock:
                self._silent.pop(lane, None)

    def _timed(self, read: Callable[[], T]) -> tuple[T | Unknown, Unknown | None]:
        started = time.monotonic()
        answer = or_unknown(read)
        is_slow = time.monotonic() - started > self._slow
        return answer, answer if is_slow and isinstance(answer, Unknown) else None
