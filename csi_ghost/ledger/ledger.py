"""What replicas and `ghostctl` remember together. This is a stored format: version 1.

Times are Unix seconds. Every change is a pure function, so that a lost compare-and-swap can
simply apply it again.
"""

import shlex
from collections import Counter
from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from csi_ghost.ledger.scope import Scope
from csi_ghost.proxmox.vms import VmId
from csi_ghost.volumes import SLOTS

VERSION = 1
REQUEST_LIFE = 6 * 3600
MAX_PAUSES = 100
RECENT_ATTEMPTS = 50
HOLDS_SHOWN = 100
CALM_AFTER = 15 * 60

_FIRST_BACKOFF = 5 * 60
_LONGEST_BACKOFF = 2 * 3600
_FAILURES_FORGOTTEN_AFTER = 24 * 3600
# A ConfigMap holds 1 MiB. Requests get less than half, so they can never crowd out an attempt.
_REQUEST_BYTES = 400_000


def backoff_after(earlier_failures: int) -> int:
    return min(_FIRST_BACKOFF << min(earlier_failures, 8), _LONGEST_BACKOFF)


class Outcome(StrEnum):
    DETACHED = "detached"
    FAILED = "failed"
    REJECTED = "rejected"
    UNKNOWN = "unknown"


class Disk(Struct, frozen=True, forbid_unknown_fields=True):
    """What an action is about, as it is recorded and announced."""

    pve_cluster: str
    vmid: int
    k8s_node: str
    slot: str
    volume: str
    node_uid: str = ""
    claim_namespace: str = ""
    claim: str = ""
    claim_uid: str = ""

    @property
    def vm(self) -> VmId:
        return VmId(self.pve_cluster, self.vmid)

    @property
    def key(self) -> tuple[Scope, str]:
        """What stays the same when its claim changes."""
        return self.scope, self.slot

    @property
    def scope(self) -> Scope:
        return Scope(self.pve_cluster, self.vmid, self.k8s_node, self.volume or None)


class Request(Struct, frozen=True, forbid_unknown_fields=True):
    scope: Scope
    alerted_at: float

    def is_open(self, now: float) -> bool:
        return now < self.alerted_at + REQUEST_LIFE


def merge_requests(
    known: Iterable[Request],
    firing: Iterable[Scope],
    resolved: Collection[Scope],
    now: float,
    room: int,
) -> tuple[Request, ...]:
    """Duplicates merge. When `room` bytes are full, the newest requests are left out.

    More volumes than one VM has slots cannot all be in it, and become one request for the VM.
    """
    merged = {r.scope: r for r in known if r.is_open(now) and r.scope not in resolved}
    merged |= {scope: Request(scope, now) for scope in firing}
    crowd = Counter(scope.whole_vm for scope in merged)
    kept: dict[Scope, Request] = {}
    for scope, request in merged.items():
        if scope.names_a_vm and crowd[scope.whole_vm] > len(SLOTS):
            request = Request(scope.whole_vm, now)
        if request.scope not in kept:
            room -= len(msgspec.json.encode(request)) + 1
            if room < 0:
                break
            kept[request.scope] = request
    return tuple(kept.values())


class Attempt(Struct, frozen=True, forbid_unknown_fields=True):
    """It is recorded before anything is sent. `outcome` is None until that is over."""

    id: str
    by: str
    disk: Disk
    drive: str
    started_at: float
    counts_until: float
    lands_by: float
    outcome: Outcome | None = None
    detail: str = ""

    @property
    def undo(self) -> str:
        """Not a bare `qm set`, which would unplug whatever has taken the slot since."""
        return shlex.join(["ghostctl", "undo", self.id, "--apply"])

    def counts_at(self, now: float, window: float) -> bool:
        """By its maker's window or by ours, whichever is longer."""
        until = max(self.counts_until, self.started_at + window)
        return self.outcome is not Outcome.REJECTED and now < until


class Backoff(Struct, frozen=True, forbid_unknown_fields=True):
    pve_cluster: str
    vmid: int
    failures: int
    until: float

    @property
    def vm(self) -> VmId:
        return VmId(self.pve_cluster, self.vmid)


class Pause(Struct, frozen=True, forbid_unknown_fields=True):
    scope: Scope
    reason: str
    by: str
    since: float
    until: float | None


class HeldDisk(Struct, frozen=True, forbid_unknown_fields=True):
    """For `ghostctl status`. No decision reads it."""

    disk: Disk
    reason: str
    detail: str
    since: float


class Ledger(Struct, frozen=True, forbid_unknown_fields=True):
    version: int = VERSION
    requests: tuple[Request, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    backoffs: tuple[Backoff, ...] = ()
    pauses: tuple[Pause, ...] = ()
    holds: tuple[HeldDisk, ...] = ()
    storm_seen_at: float | None = None

    def open_requests(self, now: float) -> tuple[Request, ...]:
        return tuple(r for r in self.requests if r.is_open(now))

    def active_pauses(self, now: float) -> tuple[Pause, ...]:
        return tuple(pause for pause in self.pauses if pause.until is None or now < pause.until)

    def active_backoffs(self, now: float) -> tuple[Backoff, ...]:
        return tuple(backoff for backoff in self.backoffs if now < backoff.until)

    def storm_left(self, now: float) -> float:
        """For how many more seconds the last storm holds all work."""
        return max((self.storm_seen_at or 0) + CALM_AFTER - now, 0)

    def budget_left(self, cap: int, window: float, now: float) -> int:
        return max(cap - sum(attempt.counts_at(now, window) for attempt in self.attempts), 0)

    def with_alerts(self, firing: Iterable[Scope], resolved: Collection[Scope], now: float) -> Self:
        requests = merge_requests(self.requests, firing, resolved, now, _REQUEST_BYTES)
        return replace(self, requests=requests)

    def without_requests(self, done: Collection[Request], now: float) -> Self:
        """One that was alerted again in the meantime differs in its time, and stays."""
        return replace(self, requests=tuple(r for r in self.open_requests(now) if r not in done))

    def with_attempt(self, attempt: Attempt, now: float) -> Self:
        """Add an attempt, or record its outcome along with the VM's back-off."""
        # A VM's rejections are dropped at its next attempt, or they would push out undo records.
        kept = {
            a.id: a
            for a in self.attempts
            if a.outcome is not Outcome.REJECTED or a.disk.vm != attempt.disk.vm
        }
        attempts = list((kept | {attempt.id: attempt}).values())
        older, recent = attempts[:-RECENT_ATTEMPTS], attempts[-RECENT_ATTEMPTS:]
        counting = [a for a in older if a.counts_at(now, 0)]
        return replace(
            self, attempts=(*counting, *recent), backoffs=self._backoffs_after(attempt, now)
        )

    def with_pause(self, pause: Pause) -> Self:
        """It replaces none, or a short pause could end a colleague's long one."""
        return replace(self, pauses=(*self.active_pauses(pause.since), pause))

    def without_pauses(self, ended: Collection[Pause]) -> Self:
        return replace(self, pauses=tuple(pause for pause in self.pauses if pause not in ended))

    def with_holds(self, holds: Iterable[HeldDisk]) -> Self:
        known = {(held.disk, held.reason): held for held in self.holds}
        merged = [known.get((held.disk, held.reason), held) for held in holds]
        return replace(self, holds=tuple(merged[:HOLDS_SHOWN]))

    def with_storm(self, seen_at: float) -> Self:
        return replace(self, storm_seen_at=max(seen_at, self.storm_seen_at or 0))

    def _backoffs_after(self, attempt: Attempt, now: float) -> tuple[Backoff, ...]:
        vm = attempt.disk.vm
        backoffs = {b.vm: b for b in self.backoffs if now < b.until + _FAILURES_FORGOTTEN_AFTER}
        previous = backoffs.get(vm, Backoff(vm.region, vm.vmid, 0, now))
        if attempt.outcome is Outcome.DETACHED and previous.until <= now:
            backoffs.pop(vm, None)
        elif attempt.outcome in (Outcome.FAILED, Outcome.UNKNOWN):
            until = now + backoff_after(previous.failures)
            if attempt.outcome is Outcome.UNKNOWN:
                until = max(until, attempt.lands_by)
            backoffs[vm] = replace(
                previous, failures=previous.failures + 1, until=max(until, previous.until)
            )
        return tuple(backoffs.values())
