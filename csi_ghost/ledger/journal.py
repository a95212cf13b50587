"""All that is remembered beyond the ledger. This is a stored format: version 1.

Ledger format 1 refuses unknown fields, so this lives under a second key of the same ConfigMap,
which older releases leave alone. Times are Unix seconds, and every change is a pure function.
"""

from collections.abc import Collection, Iterable
from enum import StrEnum, auto
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from csi_ghost.ledger.ledger import (
    HOLDS_SHOWN,
    RECENT_ATTEMPTS,
    Disk,
    Request,
    merge_requests,
)
from csi_ghost.ledger.scope import Scope

VERSION = 1
# How long a ghost must go unwritten, and how long a try is held against a second one.
QUIET_FOR = 3600
TRIED_FOR = 24 * 3600

_REQUEST_BYTES_PER_ALERT = 15_000
_REHEARSALS = 100
_MOST_KEPT_FOR_A_DAY = 100
# Longer than a write can keep its sender waiting. Until then, a pending delete is just an unplug.
_UNPLUG_TAKES = 70


class Ending(StrEnum):
    """How an attempt ended. A detach that is done is `detached`, and is in the ledger."""

    DONE = auto()
    DETACHED = auto()
    FAILED = auto()
    REJECTED = auto()
    UNKNOWN = auto()
    DRY_RUN = auto()


class Act(Struct, frozen=True, forbid_unknown_fields=True):
    """An attempt of any action. `step` is recorded before it is taken.

    `outcome` is None until it is over. For a whole VM, the disk's slot and volume are empty.
    """

    id: str
    action: str
    by: str
    disk: Disk
    started_at: float
    why: str = ""
    outcome: Ending | None = None
    detail: str = ""
    step: str = ""
    step_at: float = 0
    # Zero if it takes something of ours back, which costs no budget.
    counts_until: float = 0
    # Until then, a write that went unanswered may still take effect.
    lands_by: float = 0
    drive: str = ""
    attachment_uid: str = ""
    count: int | None = None

    @property
    def went_wrong(self) -> bool:
        return self.outcome in (Ending.FAILED, Ending.UNKNOWN)

    def counts_at(self, now: float, window: float) -> bool:
        """By its maker's window or by ours, whichever is longer."""
        if not self.counts_until or self.outcome is Ending.REJECTED:
            return False
        return self.outcome is None or now < max(self.counts_until, self.started_at + window)


class Exposure(Struct, frozen=True, forbid_unknown_fields=True):
    """A slot that a delete of ours may have hidden from the driver. Recorded before the delete."""

    attempt: str
    disk: Disk
    since: float
    lands_by: float
    is_hidden: bool | None = None

    def is_under_way(self, now: float) -> bool:
        return self.is_hidden is None and now - self.since < _UNPLUG_TAKES

    def needs_a_person(self, now: float) -> bool:
        """A slot that nobody could read back is not taken for a safe one."""
        return self.is_hidden is not False and not self.is_under_way(now)


class Held(Struct, frozen=True, forbid_unknown_fields=True):
    """For people to read. No decision does."""

    action: str
    disk: Disk
    reason: str
    detail: str
    since: float


class GuestWrite(Struct, frozen=True, forbid_unknown_fields=True):
    disk: Disk
    at: float


class Presence(Struct, frozen=True, forbid_unknown_fields=True):
    """What the running service last said of itself. `obstacle` is why it is not ready."""

    by: str
    dry_run: bool
    actions: tuple[str, ...]
    max_detaches: int
    window: float
    obstacle: str = ""
    seen_at: float = 0


class Journal(Struct, frozen=True, forbid_unknown_fields=True):
    version: int = VERSION
    # How many writes there have been, and a random mark of each of the last few.
    serial: int = 0
    trail: tuple[str, ...] = ()
    # By alert name. Those of CsiGhostDisk are in the ledger.
    requests: dict[str, tuple[Request, ...]] = {}
    acts: tuple[Act, ...] = ()
    rehearsals: tuple[Act, ...] = ()
    exposures: tuple[Exposure, ...] = ()
    holds: tuple[Held, ...] = ()
    guest_writes: tuple[GuestWrite, ...] = ()
    presence: Presence | None = None

    def acts_of(self, action: str) -> list[Act]:
        return [act for act in self.acts if act.action == action]

    def exposed(self, now: float) -> list[Exposure]:
        return [exposure for exposure in self.exposures if exposure.needs_a_person(now)]

    def last_guest_write(self, disk: Disk) -> float:
        return max((w.at for w in self.guest_writes if w.disk.key == disk.key), default=0)

    def with_alerts(
        self, alert: str, firing: Iterable[Scope], resolved: Collection[Scope], now: float
    ) -> Self:
        known = self.requests.get(alert, ())
        merged = merge_requests(known, firing, resolved, now, _REQUEST_BYTES_PER_ALERT)
        return self._with_requests(alert, merged)

    def without_requests(self, alert: str, done: Collection[Request], now: float) -> Self:
        known = self.requests.get(alert, ())
        return self._with_requests(alert, [r for r in known if r.is_open(now) and r not in done])

    def with_act(self, act: Act, now: float) -> Self:
        """Add an attempt or bring it up to date. It drops the last rejection of the same thing."""
        same = act.action, act.disk.key
        kept = {
            a.id: a
            for a in self.acts
            if a.outcome is not Ending.REJECTED or (a.action, a.disk.key) != same
        }
        acts = list((kept | {act.id: act}).values())
        of_today = [a for a in acts if now - a.started_at < TRIED_FOR][-_MOST_KEPT_FOR_A_DAY:]
        wanted = {a.id for a in (*of_today, *acts[-RECENT_ATTEMPTS:])}
        still = (a for a in acts if a.id in wanted or a.outcome is None or a.counts_at(now, 0))
        return replace(self, acts=tuple(still))

    def with_rehearsals(self, acts: Iterable[Act]) -> Self:
        """What a dry run would have done stands once, from the first time that it would have."""
        known = {(a.action, a.disk.key): a for a in self.rehearsals}
        for act in acts:
            known.setdefault((act.action, act.disk.key), act)
        return replace(self, rehearsals=tuple(known.values())[-_REHEARSALS:])

    def with_exposure(self, exposure: Exposure) -> Self:
        return replace(self, exposures=(*self.without_exposure(exposure).exposures, exposure))

    def without_exposure(self, exposure: Exposure) -> Self:
        others = (e for e in self.exposures if e.attempt != exposure.attempt)
        return replace(self, exposures=tuple(others))

    def without_settled_exposures(self, disk: Disk) -> Self:
        """For a disk that is out of its slot. One whose delete may yet land stays."""
        others = (e for e in self.exposures if e.disk.key != disk.key or e.lands_by)
        return replace(self, exposures=tuple(others))

    def with_holds(self, holds: Iterable[Held]) -> Self:
        known = {(held.action, held.disk, held.reason): held for held in self.holds}
        merged = [known.get((held.action, held.disk, held.reason), held) for held in holds]
        return replace(self, holds=tuple(merged[:HOLDS_SHOWN]))

    def with_guest_writes(self, writes: Iterable[GuestWrite], now: float) -> Self:
        latest = {w.disk.key: w for w in sorted((*self.guest_writes, *writes), key=lambda w: w.at)}
        recent = [write for write in latest.values() if now - write.at <= QUIET_FOR]
        return replace(self, guest_writes=tuple(recent[-HOLDS_SHOWN:]))

    def _with_requests(self, alert: str, requests: Iterable[Request]) -> Self:
        merged = self.requests | {alert: tuple(requests)}
        return replace(self, requests={name: kept for name, kept in merged.items() if kept})
