"""Time, injected so that tests can run a fifteen-minute window in no time."""

import time
from datetime import UTC, datetime
from typing import Protocol

# Linux's CLOCK_MONOTONIC stands still while the machine is suspended. That of macOS does not.
_COUNTS_SUSPENSION = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock(Protocol):
    def now(self) -> float:
        """Unix time, for what other processes read."""

    def uptime(self) -> float:
        """Seconds that never jump and that count suspension, for what this process measures."""

    def sleep(self, seconds: float) -> None: ...


class SystemClock:
    def now(self) -> float:
        return time.time()

    def uptime(self) -> float:
        return time.clock_gettime(_COUNTS_SUSPENSION)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def rfc3339(unix_time: float, precision: str = "seconds") -> str:
    moment = datetime.fromtimestamp(unix_time, UTC)
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")
