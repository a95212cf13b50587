"""Runs the synchronous core on a thread of its own."""

import threading
from collections.abc import Callable

from csi_ghost.logs import log

_PAUSE_AFTER_A_BUG = 10


class Loop:
    """Calls `step` again and again. It returns how many seconds to wait before the next call."""

    def __init__(self, step: Callable[[], float]) -> None:
        self._step = step
        self._woken = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="loop", daemon=True)

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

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
            try:
                pause = self._step()
            except Exception:
                if self._stopping:
                    return
                # Carrying on is safe: the freshness metrics show a loop that never succeeds.
                log.exception("a pass failed; please report this as a bug")
                pause = _PAUSE_AFTER_A_BUG
            self._woken.wait(pause)
            self._woken.clear()
