"""The API server's time, so that all replicas agree on it whatever their own clocks say."""

import threading
from email.utils import parsedate_to_datetime

from csi_ghost.clock import Clock
from csi_ghost.logs import log

TOLERATED_SKEW = 5


class ServerClock:
    """`now` runs on from the last Date header. Before the first reply it is the local time."""

    def __init__(self, local: Clock) -> None:
        self._local = local
        self._at_boot: float | None = None
        self._is_skewed = False
        self._mutex = threading.Lock()

    def now(self) -> float:
        return self._local.now() if self._at_boot is None else self._at_boot + self.uptime()

    def uptime(self) -> float:
        return self._local.uptime()

    def sleep(self, seconds: float) -> None:
        self._local.sleep(seconds)

    @property
    def is_set(self) -> bool:
        return self._at_boot is not None

    @property
    def skew(self) -> float:
        """By how many seconds the local clock is ahead."""
        return round(self._local.now() - self.now(), 3)

    def follow(self, date: str, asked_at: float) -> None:
        """Take in the Date of a reply to what was asked at that uptime."""
        try:
            stamped = parsedate_to_datetime(date).timestamp()
        except ValueError:
            return
        with self._mutex:
            # The header is cut to whole seconds, and was written at some point of the exchange.
            # So it only gives bounds, and a time within them is left alone.
            uptime = self.uptime()
            at_boot = self._local.now() - uptime if self._at_boot is None else self._at_boot
            self._at_boot = min(max(at_boot, stamped - uptime), stamped + 1 - asked_at)
            was_skewed, self._is_skewed = self._is_skewed, abs(self.skew) > TOLERATED_SKEW
            if self._is_skewed and not was_skewed:
                log.warning(
                    "this clock differs from the API server's, which is the one that counts",
                    skew_seconds=round(self.skew),
                )
