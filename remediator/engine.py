"""One pass: look, judge every action's subjects, and give at most one of them its turn."""

from collections.abc import Callable, Mapping, Sequence, Set

from msgspec import Struct
from msgspec.structs import replace

from csi_ghost.clock import Clock
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.hazards.reasons import Reason
from csi_ghost.ledger.entries import DETACH, Attempt, Disk, Outcome
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.ledger.scope import Scope
from csi_ghost.proxmox.vms import VmId
from remediator import aftermath
from remediator.action import Action
from remediator.actions.catalogue import ACTIONS
from remediator.case import Case, Hold, Policy
from remediator.events import Announcer
from remediator.observer import Observer
from remediator.state.fences import Fences
from remediator.state.lease import Lease
from remediator.state.store import LedgerStore
from remediator.tools import Tools
from remediator.turn import Turn
from remediator.watching.look import Look
from remediator.watching.lookout import Asked, Lookout


class Progress(Struct, frozen=True):
    """What a pass meant for one action. `waiting` passed every guard, and have not had a turn."""

    look: Look
    holds: Mapping[Disk, Hold]
    waiting: Sequence[Disk]
    attempt: Attempt | None
    blind_spots: Mapping[Scope, Unknown]


class Engine:
    def __init__(
        self,
        observer: Observer,
        policy: Policy,
        clock: Clock,
        on_end: Callable[[Attempt], object] = lambda _: None,
        actions: Sequence[Action] = ACTIONS,
    ) -> None:
        kube = observer.kube
        # Every time that another process reads is the API server's.
        self.clock = clock = kube.clock
        self.policy = policy
        self.store = LedgerStore(kube)
        self.announcer = Announcer(kube, clock, on_end)
        self.lookout = Lookout(observer, actions, policy, clock)
        # Several looks to a wait, however short it is set.
        self.poll_interval = min(max(policy.settings.confirm_after / 6, 0.2), 5)
        # A turn that stands down leaves no attempt, and must still make way for the others.
        self._turns: dict[tuple[str, Disk], float] = {}
        lease = Lease(kube, policy.holder, clock)
        window = policy.settings.window
        self._tools = Tools(
            observer, self.store, lease, Fences(kube), self.announcer, clock, window
        )

    def work(self, asked: Asked, ledger: Ledger | Unknown) -> dict[str, Progress]:
        """One pass. `asked` are the scopes that each action is to look into."""
        looks = self.lookout.look(asked, ledger)
        progress = {name: _judged(look, asked.get(name, ())) for name, look in looks.items()}
        if self.policy.read_only:
            return progress
        known = ledger if isinstance(ledger, Ledger) else Ledger()
        self._tidy(looks, known)
        if cleared := [(name, disk) for name, its in progress.items() for disk in its.waiting]:
            action, disk = min(cleared, key=_precedence(looks, known, self._turns))
            has_lease = or_unknown(self._tools.lease.acquire)
            if isinstance(has_lease, Unknown):
                progress = {name: _all_held(its, has_lease) for name, its in progress.items()}
            elif has_lease:
                self._turns = {k: at for k, at in self._turns.items() if k[1] in looks[k[0]].cases}
                self._turns[action, disk] = self.clock.now()
                progress[action] = self._give_turn(progress[action], disk, asked)
        for name, its in progress.items():
            self.announcer.holding(its.holds, name)
        self.announcer.flush()
        return progress

    def tidy_up(self, vms: Set[VmId]) -> None:
        """See to what earlier attempts left on these VMs, and begin nothing."""
        ledger = or_unknown(self.store.read)
        if isinstance(ledger, Ledger) and not self.policy.read_only:
            self._tidy(self.lookout.look_at(vms, {}, ledger), ledger)

    def _give_turn(self, progress: Progress, disk: Disk, asked: Asked) -> Progress:
        subjects, case = progress.look.subjects, progress.look.cases[disk]
        assert isinstance(case, Case)
        try:
            result = Turn(self._tools, self.lookout, asked, subjects[disk].plan).take(case)
        finally:
            self._tools.lease.release()
        # The subject's wait starts again. After a rejection so do all those of its VM, which has
        # no back-off and could otherwise keep other VMs from their turn.
        is_busy = isinstance(result, Attempt) and result.outcome is Outcome.REJECTED
        for other, subject in subjects.items():
            if other == disk or (is_busy and other.vm == disk.vm):
                self.lookout.restart_wait(subject.plan, other)
        progress = replace(progress, waiting=[other for other in progress.waiting if other != disk])
        if isinstance(result, Hold):
            return replace(progress, holds={**progress.holds, disk: result})
        return replace(progress, attempt=result)

    def _tidy(self, looks: Mapping[str, Look], ledger: Ledger) -> None:
        look = next(iter(looks.values()))
        ghosts = looks[DETACH].cases.values() if DETACH in looks else ()
        aftermath.tidy(self._tools, look.report, look.vms, ghosts, ledger)
        if (seen_at := self.lookout.survey.storm_seen_at or 0) > (ledger.storm_seen_at or 0):
            or_unknown(self.store.change, lambda current: current.with_storm(seen_at))


def _judged(look: Look, scopes: Sequence[Scope]) -> Progress:
    holds = {disk: hold for disk in look.cases if (hold := look.hold(disk))}
    waiting = [disk for disk in look.cases if disk not in holds]
    return Progress(look, holds, waiting, None, look.blind_spots(scopes))


def _all_held(progress: Progress, failure: Unknown) -> Progress:
    holds = dict.fromkeys(progress.waiting, Hold(Reason.UNKNOWN, failure.cause))
    return replace(progress, holds={**progress.holds, **holds}, waiting=[])


def _precedence(
    looks: Mapping[str, Look], ledger: Ledger, turns: Mapping[tuple[str, Disk], float]
) -> Callable[[tuple[str, Disk]], tuple[bool, float, float]]:
    """What is under way goes first, then what was tried least recently, so that none starves."""
    tried: dict[tuple[str, object], float] = {}
    for one in ledger.attempts:
        tried[one.action, one.disk.key] = tried[one.action, one.disk.vm] = one.started_at

    def rank(candidate: tuple[str, Disk]) -> tuple[bool, float, float]:
        action, disk = candidate
        is_new = looks[action].subjects[disk].attempt is None
        last = max(tried.get((action, disk.key), 0), turns.get(candidate, 0))
        return is_new, last, tried.get((action, disk.vm), 0)

    return rank
