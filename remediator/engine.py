"""One pass: look, judge every action's subjects, and give at most one of them its turn."""

import socket
import uuid
from collections.abc import Callable, Mapping, Sequence, Set

from msgspec import Struct
from msgspec.structs import replace

from csi_ghost.clock import Clock
from csi_ghost.errors import ApiError, Unknown, or_unknown
from csi_ghost.ledger.journal import Act, Ending
from csi_ghost.ledger.ledger import Attempt, Disk, Ledger, Outcome
from csi_ghost.ledger.records import DETACH, Records
from csi_ghost.ledger.scope import Scope
from csi_ghost.logs import log
from csi_ghost.proxmox.vms import VmId
from remediator.action import Result
from remediator.actions.catalogue import ACTIONS
from remediator.case import AnyCase, Hold, Policy, Reason
from remediator.events import Announcer
from remediator.observer import Observer
from remediator.state.lease import Lease
from remediator.state.store import LedgerStore
from remediator.turn import StandDownError, Tools, Turn
from remediator.watching.look import Look
from remediator.watching.lookout import Asked, Lookout
from remediator.writes.fences import Fences

# An attempt whose VM could not be read for this long is given up.
_ABANDONED_AFTER = 3600
_CLOCKS_AGREE_WITHIN = 60


class Step(Struct, frozen=True):
    """What a pass meant for one action. `waiting` passed every guard, and have not had a turn."""

    look: Look
    holds: Mapping[Disk, Hold]
    waiting: Sequence[Disk]
    attempt: Attempt | Act | None
    blind_spots: Mapping[Scope, Unknown]

    def finished(self, scopes: Sequence[Scope]) -> set[Scope]:
        """Those of the step's scopes that it proved to have no ghost."""
        return self.look.without_ghosts(scopes) - self.blind_spots.keys()


class Engine:
    def __init__(
        self,
        observer: Observer,
        policy: Policy,
        clock: Clock,
        on_outcome: Callable[[Outcome], object] = lambda _: None,
        on_act: Callable[[Act], object] = lambda _: None,
    ) -> None:
        kube = observer.kube
        # Every time that another process reads is the API server's.
        self.clock = clock = kube.clock
        self.policy = policy
        self.store = LedgerStore(kube)
        self.announcer = Announcer(kube, clock, on_outcome, on_act)
        self.lookout = Lookout(observer, ACTIONS, policy, clock)
        self.holder = f"{socket.gethostname()}/{uuid.uuid4().hex[:8]}"
        # Several looks to a wait, however short it is set.
        self.poll_interval = min(max(policy.settings.confirm_after / 6, 0.2), 5)
        # A turn that stands down leaves no attempt, and must still make way for the others.
        self._turns: dict[tuple[str, Disk], float] = {}
        lease = Lease(kube, self.holder, clock)
        self._tools = Tools(observer, self.store, lease, Fences(kube), self.announcer, clock)

    def step(self, scopes: Sequence[Scope], ledger: Ledger | Unknown) -> Step:
        """A pass for ghosts alone."""
        records = ledger if isinstance(ledger, Unknown) else or_unknown(self.store.records)
        if isinstance(records, Records) and isinstance(ledger, Ledger):
            records = replace(records, ledger=ledger)
        return self.work({DETACH: scopes}, records)[DETACH]

    def work(self, asked: Asked, records: Records | Unknown) -> dict[str, Step]:
        """A pass for every action."""
        steps = {
            name: _judged(look, asked.get(name, ()))
            for name, look in self.lookout.look(asked, records).items()
        }
        if self.policy.read_only:
            return steps
        known = records if isinstance(records, Records) else Records()
        self._tidy(steps, known)
        if cleared := [(name, disk) for name, step in steps.items() for disk in step.waiting]:
            action, disk = min(cleared, key=_precedence(steps, known, self._turns))
            steps |= self._take_turn(steps, action, disk, asked)
        for name, step in steps.items():
            self.announcer.holding(step.holds, name)
        self.announcer.flush()
        return steps

    def tidy_up(self, vms: Set[VmId]) -> None:
        """See to what earlier attempts left on these VMs, and begin nothing."""
        records = or_unknown(self.store.records)
        if isinstance(records, Records) and not self.policy.read_only:
            looks = self.lookout.look_at(vms, {}, records)
            self._tidy({name: _judged(look, ()) for name, look in looks.items()}, records)

    def _take_turn(
        self, steps: Mapping[str, Step], action: str, disk: Disk, asked: Asked
    ) -> dict[str, Step]:
        """Returns the steps that have changed."""
        has_lease = or_unknown(self._tools.lease.acquire)
        if isinstance(has_lease, Unknown):
            hold = Hold(Reason.UNKNOWN, has_lease.cause)
            return {
                name: replace(s, holds={**s.holds, **dict.fromkeys(s.waiting, hold)}, waiting=[])
                for name, s in steps.items()
            }
        if not has_lease:
            return {}

        step = steps[action]
        self._turns = {
            key: at for key, at in self._turns.items() if key[1] in steps[key[0]].look.cases
        }
        self._turns[action, disk] = self.clock.now()
        result = self._carry_out(action, step.look, disk, asked)
        # This subject is confirmed anew before it is tried again. So are all those of a VM that
        # rejected it, which has no back-off and could otherwise keep other VMs from their turn.
        is_busy = isinstance(result, Attempt | Act) and result.outcome == Ending.REJECTED.value
        for other, subject in step.look.subjects.items():
            if other == disk or (is_busy and other.vm == disk.vm):
                self.lookout.restart_wait(subject.plan, other)
        step = replace(step, waiting=[other for other in step.waiting if other != disk])
        if isinstance(result, Hold):
            return {action: replace(step, holds={**step.holds, disk: result})}
        return {action: replace(step, attempt=result)}

    def _carry_out(self, action: str, look: Look, disk: Disk, asked: Asked) -> Result:
        plan = look.subjects[disk].plan

        def look_again() -> AnyCase | Unknown | None:
            fresh = self.lookout.look_again(disk.vm, asked, or_unknown(self.store.records))[action]
            if disk in fresh.subjects and fresh.subjects[disk].plan is plan:
                return fresh.cases[disk]
            return fresh.blind_spot(disk.scope)

        try:
            return plan.steps(Turn(self._tools, plan.guards, look_again), look.cases[disk])
        except StandDownError as stop:
            return stop.hold
        except ApiError as error:
            return Hold(Reason.UNKNOWN, str(error))
        finally:
            self._tools.lease.release()

    def _tidy(self, steps: Mapping[str, Step], records: Records) -> None:
        """What fails here is tried again at the next pass."""
        self.store.catch_up()
        for action in ACTIONS:
            action.tidy(self._tools, steps[action.name].look, records)
        now, stored = self.clock.now(), records.ledger.storm_seen_at or 0
        if stored > now + _CLOCKS_AGREE_WITHIN:
            log.warning("the last storm is dated ahead, by an older release's clock; dating it now")
            or_unknown(self.store.update, lambda ledger: replace(ledger, storm_seen_at=now))
        elif (seen_at := self.lookout.survey.storm_seen_at) and seen_at > stored:
            or_unknown(self.store.update, lambda ledger: ledger.with_storm(seen_at))
        for act in records.journal.acts:
            if act.outcome is None and now - act.step_at > _ABANDONED_AFTER:
                detail = f"it got no further than `{act.step}`"
                ended = replace(act, outcome=Ending.UNKNOWN, detail=detail, step_at=now)
                self._tools.store_act(ended)
                self.announcer.ended(ended)


def _judged(look: Look, scopes: Sequence[Scope]) -> Step:
    holds = {disk: hold for disk in look.cases if (hold := look.hold(disk))}
    waiting = [disk for disk in look.cases if disk not in holds]
    return Step(look, holds, waiting, None, look.blind_spots(scopes))


def _precedence(
    steps: Mapping[str, Step], records: Records, turns: Mapping[tuple[str, Disk], float]
) -> Callable[[tuple[str, Disk]], tuple[bool, float, float]]:
    """What is under way goes first, then what was tried least recently, so that none starves."""
    tried: dict[tuple[str, object], float] = {}
    for act in records.attempts():
        tried[act.action, act.disk.key] = tried[act.action, act.disk.vm] = act.started_at

    def rank(candidate: tuple[str, Disk]) -> tuple[bool, float, float]:
        action, disk = candidate
        is_new = steps[action].look.subjects[disk].act is None
        last = max(tried.get((action, disk.key), 0), turns.get(candidate, 0))
        return is_new, last, tried.get((action, disk.vm), 0)

    return rank
