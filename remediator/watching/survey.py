"""The round over every node's VM that tells a storm from a few ghosts.

A part of the fleet can hide a storm, so nothing is done until a round is complete. Old reads can
fake one, as after a drain, so only a complete round declares it.
"""

from csi_ghost.clock import Clock
from csi_ghost.diagnosis.report import Report
from remediator.observer import Observer
from remediator.watching.sightings import MAX_GAP

_EVERY = 90
# A slow round is taken in parts, short enough to make no gap in the looks at a ghost.
_PART = MAX_GAP / 2


class Survey:
    def __init__(self, observer: Observer, clock: Clock) -> None:
        self.storm_seen_at: float | None = None
        self.report: Report | None = None
        self._observer = observer
        self._clock = clock
        self._began_at: float | None = None
        self._advanced_at = float("-inf")
        self._has_completed = False

    @property
    def is_complete(self) -> bool:
        """The last complete round stands while the next is under way, unless we have idled."""
        return self._has_completed and not self._has_lapsed()

    @property
    def is_due(self) -> bool:
        rested = self._clock.uptime() - self._advanced_at
        return self._began_at is not None or not self._has_completed or rested >= _EVERY

    def forget(self) -> None:
        self._began_at, self._has_completed = None, False

    def begin(self) -> float:
        """Unless a round is under way. Whatever is read from now on counts towards it."""
        if self._has_lapsed():
            self.forget()
        if self._began_at is None:
            self._began_at = self._advanced_at = self._clock.uptime()
        return self._began_at

    def complete(self) -> None:
        """A whole round at once, for a run that has no ghost to keep in sight yet."""
        self.advance()
        while self._began_at is not None:
            self.advance()

    def advance(self) -> Report:
        """Take the round further, or begin one."""
        began_at = self.begin()
        report = self.report = self._observer.survey(began_at, _PART)
        self._advanced_at = self._clock.uptime()
        if report.outage:
            self.forget()
        elif not self._observer.untried(began_at):
            self._began_at, self._has_completed = None, True
            if report.is_storm:
                self.storm_seen_at = self._clock.now()
        return report

    def _has_lapsed(self) -> bool:
        return self._clock.uptime() - self._advanced_at > 2 * _EVERY
