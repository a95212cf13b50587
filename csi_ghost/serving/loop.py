"""Runs the synchronous core on a thread of its own."""

import threading
from collections.abc import Callable

from csi_ghost.clock import Clock, SystemClock
from csi_ghost.logs import log

_PAUSE_AFTER_A_BUG = 10
_STUCK_AFTER = 10 * 60


class Loop:
    """Calls `step` again and again. It returns how many seconds to wait before the next call."""

    def __init__(
        self,
        step: Callable[[], float],
        *,
        clock: Clock | None = None,
        stuck_after: float = _STUCK_AFTER,
    ) -> None:
        self._step = step
        self._clock = clock or SystemClock()
        self._stuck_after = stuck_after
        self._busy_since: float | None = None
        self._woken = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="loop", daemon=True)

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def why_unhealthy(self) -> str | None:
        if not self.is_alive:
            return "the loop is not running"
        since = self._busy_since
        if since is not None and (silence := self._clock.uptime() - since) > self._stuck_after:
            return f"the loop has been stuck for {silence:.0f}s"
        return None

    def beat(self) -> None:
        """A long step calls this as it makes progress, so that it is not taken for stuck."""
        if self._busy_since is not None:
            self._busy_since = self._clock.uptime()

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self, patience: float) -> None:
        """Let a step that is under way finish, for up to `patience` seconds."""
        self._stopping = True
        self.wake()
        if self.is_alive:
            self._thread.join(patience)

    def _run(self) -> None:
        while not self._stopping:
            self._busy_since = self._clock.uptime()
            try:
                pause = self._step()
            except Exception:
                if self._stopping:
                    return
                # Carrying on is safe: the freshness metrics show a loop that never succeeds.
                log.exception("a pass failed; please report this as a bug")
                pause = _PAUSE_AFTER_A_BUG
            self._busy_since = None
            self._woken.wait(pause)
            self._woken.clear()
