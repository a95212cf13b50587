"""One turn with the Lease in hand: read afresh, record the step, take it, record how it went."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from csi_ghost.clock import Clock
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.ledger.journal import Act, Ending
from csi_ghost.ledger.records import Records
from csi_ghost.proxmox.session import WRITE_TIMEOUT
from csi_ghost.proxmox.vms import VmId, VmStatus
from csi_ghost.proxmox.writer import Proxmox
from remediator.action import C
from remediator.case import AnyCase, Hold, Matter, Reason
from remediator.events import Announcer
from remediator.guards import first_hold
from remediator.observer import Observer
from remediator.state.lease import Lease
from remediator.state.store import LedgerStore
from remediator.writes.fences import Fences

# A write goes out only while the read of Kubernetes behind it is this young,
_FRESH_FOR = 10
# and only this soon after the turn began, which bounds the age of what was read of the VM.
_SEND_WITHIN = 30
# A PUT that went unanswered is waited for at least this long.
_LANDS_WITHIN = 15 * 60


class StandDownError(Exception):
    """Nothing was recorded or sent. `hold` is None if there is nothing left to do."""

    def __init__(self, hold: Hold | None) -> None:
        self.hold = hold


@dataclass(frozen=True)
class Tools:
    observer: Observer
    store: LedgerStore
    lease: Lease
    fences: Fences
    announcer: Announcer
    clock: Clock
    # When each VM's status last went unanswered, while a write to it might still land.
    silent_at: dict[VmId, float] = field(default_factory=dict)

    def proxmox(self, vm: VmId) -> Proxmox:
        return self.observer.proxmox(vm.region)

    def store_act(self, act: Act) -> None:
        """For what has already happened."""
        self.store.insist(lambda records: _with(records, [act], self.clock.now()))

    def note_silence(self, vm: VmId) -> None:
        self.silent_at[vm] = self.clock.uptime()

    def has_drained(self, vm: NodeVm) -> bool:
        """Whether its host and its QEMU have just answered, and have had time for their backlog."""
        if not isinstance(vm.status, VmStatus) or vm.qemu_responsive is False:
            self.note_silence(vm.vm.id)
            return False
        return self.clock.uptime() - self.silent_at.get(vm.vm.id, float("-inf")) >= WRITE_TIMEOUT


class Turn:
    def __init__(
        self,
        tools: Tools,
        guards: Sequence[Callable[[Any], str | None]],
        look_again: Callable[[], AnyCase | Unknown | None],
    ) -> None:
        self.tools = tools
        self.send_by = tools.clock.now() + _SEND_WITHIN
        self.lands_by = self.send_by + _LANDS_WITHIN
        self._guards = guards
        self._look_again = look_again
        self._read_at = float("-inf")

    def confirm(self, before: C, amend: Callable[[C], C] = lambda case: case) -> C:
        """The same subject on a consistent read, having passed every guard again."""
        started = self.tools.clock.uptime()
        case = self._look_again()
        self._read_at = max(started, self.tools.observer.cluster_read_at)
        if isinstance(case, Unknown):
            raise StandDownError(Hold(Reason.UNKNOWN, case.cause))
        if not isinstance(case, type(before)):
            raise StandDownError(None)
        amended = amend(case)
        self._judge(amended)
        return amended

    def admit(self, case: AnyCase, change: Callable[[Records], Records]) -> None:
        """Record an attempt. No pause or other attempt can slip past a compare-and-swap."""

        def judged(records: Records) -> Records:
            self._judge(replace(case, ledger=records.ledger, journal=records.journal))
            return change(records)

        self.tools.store.change(judged)

    def draft(self, case: Matter, step: str, *, is_capped: bool = True) -> Act:
        now = self.tools.clock.now()
        return Act(
            id=uuid.uuid4().hex,
            action=case.action,
            by=self.tools.lease.holder,
            disk=case.disk,
            started_at=now,
            why=case.why,
            step=step,
            step_at=now,
            counts_until=self.send_by + case.policy.settings.window if is_capped else 0,
        )

    def record(
        self, case: Matter, *acts: Act, also: Callable[[Records], Records] = lambda r: r
    ) -> None:
        """Before a step is taken. It stands down if another process has moved the attempt on."""

        def change(records: Records) -> Records:
            if case.act and case.act not in records.journal.acts:
                raise StandDownError(None)
            return also(_with(records, acts, self.tools.clock.now()))

        self.admit(case, change)
        for act in acts:
            self.tools.announcer.stepping(act)

    def reach(self, act: Act, step: str, **fields: Any) -> Act:
        """After a step: the attempt has got this far."""
        act = replace(act, step=step, step_at=self.tools.clock.now(), **fields)
        self.tools.store_act(act)
        return act

    def finish(self, case: Matter, act: Act, outcome: Ending, detail: str, event: str = "") -> Act:
        """`event` names the Event of a success."""
        until = self.tools.clock.now() + case.policy.settings.window if act.counts_until else 0
        act = self.reach(act, act.step, outcome=outcome, detail=detail, counts_until=until)
        self.tools.announcer.ended(act, event)
        return act

    def obstacle(self) -> str | None:
        """Asked at the last moment before a write. If there is one, nothing may be sent."""
        clock = self.tools.clock
        is_ours = or_unknown(self.tools.lease.renew)
        if isinstance(is_ours, Unknown):
            cause = is_ours.cause
        elif not is_ours:
            cause = "another process has taken the Lease"
        elif clock.uptime() - self._read_at >= _FRESH_FOR:
            cause = f"the last read of Kubernetes is over {_FRESH_FOR}s old"
        elif clock.now() >= self.send_by:
            cause = f"the last read of the VM began over {_SEND_WITHIN}s ago"
        else:
            return None
        return f"nothing was sent: {cause}"

    def _judge(self, case: AnyCase) -> None:
        if hold := first_hold(self._guards, case):
            raise StandDownError(hold)


def _with(records: Records, acts: Sequence[Act], now: float) -> Records:
    journal = records.journal
    for act in acts:
        journal = journal.with_act(act, now)
    return replace(records, journal=journal)
