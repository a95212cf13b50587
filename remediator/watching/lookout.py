"""Looks at the VMs that there is work on, and builds a case for each action's subjects there.

All that a case says of its VM was read for that look. Kubernetes comes from the cache, except in
`look_again`, on which every write rests. Earlier reads of other VMs serve only to find a storm or
a twin's uuid, and to foresee a hold.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import TypeAlias

from msgspec import Struct

from csi_ghost.clock import Clock
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.errors import Unknown
from csi_ghost.hazards.reasons import Reason
from csi_ghost.kube.objects import Pod
from csi_ghost.ledger.entries import Disk
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.ledger.scope import Scope
from csi_ghost.proxmox.vms import VmId, VmStatus
from remediator import aftermath
from remediator.action import Action, Plan, Scene, Subject
from remediator.case import Case, Hold, Policy, Sighting
from remediator.needs import Needs
from remediator.observer import Observer
from remediator.watching.focus import Focus
from remediator.watching.look import Look
from remediator.watching.sightings import Sightings
from remediator.watching.survey import Survey

# What each action has been asked to look into.
Asked: TypeAlias = Mapping[str, Sequence[Scope]]


class _Found(Struct, frozen=True):
    action: str
    subject: Subject
    vm: NodeVm


class Lookout:
    def __init__(
        self, observer: Observer, actions: Sequence[Action], policy: Policy, clock: Clock
    ) -> None:
        self.survey = Survey(observer, clock)
        self.has_standing_work = False
        self._observer = observer
        self._actions = actions
        self._policy = policy
        self._clock = clock
        self._focus = Focus()
        self._needs = Needs(observer, clock)
        # A wait for one plan does not count for another.
        self._sightings: dict[Plan, Sightings] = defaultdict(Sightings)
        self._latest: Report | None = None
        self._had_subjects = self._was_idle = False

    def look(self, asked: Asked, ledger: Ledger | Unknown) -> dict[str, Look]:
        report, survey = self._latest or self.survey.report, self.survey
        has_work = any(asked.values()) or self._had_subjects
        if has_work and self._was_idle:
            survey.forget()  # Whatever brought the work may be newer than the last round.
        self._was_idle = not has_work
        if report is None or (survey.is_due and has_work):
            report = survey.advance()
        targets = self._targets(asked, ledger, report)
        looks = self._look_in_turn(targets, asked, ledger)
        look = next(iter(looks.values()))
        if look.report.is_storm and (survey.is_due or not self._storm_is_declared()):
            targets = self._targets(asked, ledger, survey.advance())
            looks = self._look_in_turn(targets, asked, ledger)
        elif look.missed - targets:
            looks = self._look_in_turn(targets | look.missed, asked, ledger)
        self._had_subjects = any(look.cases for look in looks.values())
        return looks

    def look_again(
        self, vm: VmId, asked: Asked, ledger: Ledger | Unknown, whole_region: bool
    ) -> dict[str, Look]:
        self._needs.forget()
        return self.look_at({vm}, asked, ledger, consistent=True, whole_region=whole_region)

    def look_at(
        self,
        vms: Set[VmId],
        asked: Asked,
        ledger: Ledger | Unknown,
        *,
        consistent: bool = False,
        whole_region: bool = False,
    ) -> dict[str, Look]:
        started = self._clock.uptime()
        report = self._observer.look(vms, consistent=consistent, whole_region=whole_region)
        self._latest = report
        judged = [vm for vm in report.vms if vm.vm.id in vms]
        every = list(self._subjects(judged, report, ledger))
        found = [one for one in every if self._is_wanted(one, asked)]
        pods = self._pods(sorted({one.vm.node.name for one in found}), consistent)
        failures = [self._failure(one, pods[one.vm.node.name], ledger) for one in found]
        seen = [one for one, failure in zip(found, failures, strict=True) if not failure]
        self._forget_the_gone(judged, every)
        sightings = self._observe(vms, seen, started)

        cases: dict[str, dict[Disk, Case | Unknown]] = {a.name: {} for a in self._actions}
        subjects: dict[str, dict[Disk, Subject]] = {a.name: {} for a in self._actions}
        for one, failure in zip(found, failures, strict=True):
            disk = one.subject.disk
            sighting = sightings.get((one.subject.plan, disk), Sighting())
            subjects[one.action][disk] = one.subject
            cases[one.action][disk] = failure or self._case(
                one, report, pods[one.vm.node.name], ledger, sighting, whole_region
            )
        missed = self._targets(asked, ledger, report) - vms
        return {name: Look(report, cases[name], missed, subjects[name], vms) for name in cases}

    def restart_wait(self, plan: Plan, disk: Disk) -> None:
        self._sightings[plan].restart(disk)

    def _look_in_turn(
        self, targets: Set[VmId], asked: Asked, ledger: Ledger | Unknown
    ) -> dict[str, Look]:
        started, vms = self._clock.uptime(), self._focus.choose(targets)
        looks = self.look_at(vms, asked, ledger)
        holds = ((disk, look.hold(disk)) for look in looks.values() for disk in look.cases)
        waiting = {disk.vm for disk, hold in holds if not hold or hold.reason is Reason.UNCONFIRMED}
        self._focus.review(vms, self._clock.uptime() - started, waiting)
        return looks

    def _storm_is_declared(self) -> bool:
        return Ledger(storm_seen_at=self.survey.storm_seen_at).storm_left(self._clock.now()) > 0

    def _targets(self, asked: Asked, ledger: Ledger | Unknown, report: Report) -> set[VmId]:
        """The VMs that a scope names. For one that names none, those where subjects were seen."""
        standing = set(self._standing(report, ledger))
        self.has_standing_work = bool(standing)
        scopes = {scope for scopes in asked.values() for scope in scopes}
        named = {scope.whole_vm for scope in scopes | standing if scope.names_a_vm}
        targets = {
            vm
            for vm, node in report.node_vms.items()
            if any(scope.covers_vm(vm.region, vm.vmid, node) for scope in named)
        }
        if not all(scope.names_a_vm for scope in scopes):
            found = self._subjects(report.vms, report, ledger)
            targets |= {one.vm.vm.id for one in found if self._is_wanted(one, asked)}
        return targets

    def _standing(self, report: Report, ledger: Ledger | Unknown) -> Iterator[Scope]:
        known = ledger if isinstance(ledger, Ledger) else Ledger()
        if not self._policy.read_only:
            yield from aftermath.standing(report, known, self._clock.now())
            for action in self._actions:
                yield from action.standing(report, known, self._policy, self._clock.now())

    def _subjects(
        self, vms: Iterable[NodeVm], report: Report, ledger: Ledger | Unknown
    ) -> Iterator[_Found]:
        findings, now = report.findings_by_vm(), self._clock.now()
        known = ledger if isinstance(ledger, Ledger) else Ledger()
        cluster = report.snapshot.cluster
        for vm in vms:
            assert not isinstance(cluster, Unknown)
            scene = Scene(vm, findings[vm.vm.id], report, cluster, known, self._policy, now)
            for action in self._actions:
                yield from (_Found(action.name, s, vm) for s in action.subjects(scene))

    def _is_wanted(self, found: _Found, asked: Asked) -> bool:
        subject, disk = found.subject, found.subject.disk
        if subject.is_unasked and self._policy.is_service:
            return True
        return any(
            scope.covers_vm(disk.pve_cluster, disk.vmid, disk.k8s_node)
            and (
                scope.volume in (None, disk.volume)
                or (subject.finding and scope.covers(subject.finding))
            )
            for scope in asked.get(found.action, ())
        )

    def _pods(self, nodes: Sequence[str], consistent: bool) -> dict[str, Sequence[Pod] | Unknown]:
        """After one failure the rest are not tried: each could take a whole timeout."""
        pods: dict[str, Sequence[Pod] | Unknown] = {}
        for node in nodes:
            pods[node] = answer = self._observer.pods(node, consistent=consistent)
            if isinstance(answer, Unknown):
                return dict.fromkeys(nodes, answer) | pods
        return pods

    def _failure(
        self, found: _Found, pods: Sequence[Pod] | Unknown, ledger: Ledger | Unknown
    ) -> Unknown | None:
        status = found.vm.status or Unknown("the VM's status has not been read")
        reads = (ledger, status, pods, *map(self._needs.ask, found.subject.needs))
        return next((read for read in reads if isinstance(read, Unknown)), None)

    def _forget_the_gone(self, judged: Sequence[NodeVm], every: Sequence[_Found]) -> None:
        for plan, sightings in self._sightings.items():
            still = {one.subject.disk for one in every if one.subject.plan is plan}
            sightings.keep_only({vm.vm.id for vm in judged}, still)

    def _observe(
        self, vms: Set[VmId], seen: Iterable[_Found], started: float
    ) -> dict[tuple[Plan, Disk], Sighting]:
        by_plan: dict[Plan, dict[Disk, NodeVm]] = {plan: {} for plan in self._sightings}
        for one in seen:
            status, plan = one.vm.status, one.subject.plan
            if not plan.needs_qemu or (isinstance(status, VmStatus) and status.writes is not None):
                by_plan.setdefault(plan, {})[one.subject.disk] = one.vm
        ended = self._clock.uptime()
        return {
            (plan, disk): sighting
            for plan, its in by_plan.items()
            for disk, sighting in self._sightings[plan].observe(vms, its, started, ended).items()
        }

    def _case(
        self,
        found: _Found,
        report: Report,
        pods: Sequence[Pod] | Unknown,
        ledger: Ledger | Unknown,
        sighting: Sighting,
        has_read_region: bool,
    ) -> Case:
        subject, status, cluster = found.subject, found.vm.status, report.snapshot.cluster
        assert isinstance(status, VmStatus)
        assert not isinstance(cluster, Unknown)
        assert not isinstance(pods, Unknown)
        assert not isinstance(ledger, Unknown)
        now = self._clock.now()
        return Case(
            action=found.action,
            aim=subject.aim,
            why=subject.why,
            disk=subject.disk,
            finding=subject.finding,
            attempt=subject.attempt,
            wait=self._policy.settings.confirm_after if subject.wait is None else subject.wait,
            unmet=[a for a in map(self._needs.ask, subject.needs) if isinstance(a, Hold)],
            vm=found.vm,
            status=status,
            pods=pods,
            cluster=cluster,
            report=report,
            is_surveyed=self.survey.is_complete and not self._was_idle,
            has_read_region=has_read_region,
            sighting=sighting,
            storm_seen_at=now if report.is_storm else self.survey.storm_seen_at,
            ledger=ledger,
            policy=self._policy,
            now=now,
        )
