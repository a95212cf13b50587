"""Looks at the VMs that there is work on, and builds a case for each of their ghosts.

All that a case says of its VM and of Kubernetes was read for that look. Earlier reads of other VMs
serve two ends only: their disks count towards a storm, and a twin's uuid casts doubt on a mapping.
"""

from collections.abc import Iterable, Sequence, Set

from msgspec import Struct

from csi_ghost._records.ledger import Disk, Ledger
from csi_ghost._records.scope import Scope
from csi_ghost.clock import Clock
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.findings import Finding, Kind
from csi_ghost.kube.objects import Claim, Cluster, Pod
from csi_ghost.kube.reading import read_pods
from csi_ghost.observer import Observer
from csi_ghost.proxmox.vms import VmId, VmStatus
from csi_ghost.report import NodeVm, Report
from remediator._deciding.case import Case, Policy
from remediator._deciding.guards import CALM_AFTER
from remediator._deciding.look import Look
from remediator._deciding.sightings import MAX_GAP, Glimpse, Sighting, Sightings

_SURVEY_EVERY = 60
# Short enough that a slow region cannot make a gap in the watch on a healthy one.
_SURVEY_DEADLINE = MAX_GAP / 2


class _Ghost(Struct, frozen=True):
    finding: Finding
    vm: NodeVm


class Watch:
    def __init__(self, observer: Observer, policy: Policy, clock: Clock) -> None:
        self.storm_seen_at: float | None = None
        self._observer = observer
        self._policy = policy
        self._clock = clock
        self._sightings = Sightings()
        self._latest: Report | None = None
        self._surveyed_at: float | None = None

    def look(self, scopes: Sequence[Scope], ledger: Ledger | Unknown) -> Look:
        report = self._latest
        if report is None or self._surveyed_at is None or (scopes and self._survey_is_old()):
            report = self._survey()
        look = self.look_at(_targets(scopes, report), scopes, ledger)
        # Older reads of other VMs can fake a storm, as after a drain. Only a survey declares one.
        if look.report.is_storm and (self._survey_is_old() or not self._storm_is_declared()):
            look = self.look_at(_targets(scopes, self._survey()), scopes, ledger)
        if look.missed:
            look = self.look_at(_targets(scopes, look.report), scopes, ledger)
        return look

    def look_at(self, vms: Set[VmId], scopes: Sequence[Scope], ledger: Ledger | Unknown) -> Look:
        started = self._clock.uptime()
        report = self._latest = self._observer.look(vms)
        ghosts = _ghosts(report, vms, scopes)
        nodes = {ghost.vm.node.name for ghost in ghosts.values()}
        pods = self._pods(sorted(nodes))
        if self._surveyed_at is None:
            ledger = Unknown("the first complete read of the fleet has not succeeded yet")
        glimpses = {
            disk: glimpse
            for disk, ghost in ghosts.items()
            if isinstance(ledger, Ledger)
            and not isinstance(pods[disk.k8s_node], Unknown)
            and (glimpse := _glimpse(ghost))
        }
        sightings = self._sightings.observe(vms, glimpses, started, self._clock.uptime())
        storm_seen_at = self._clock.now() if report.is_storm else self.storm_seen_at
        cases = {
            disk: self._case(
                disk,
                ghost,
                report.snapshot.cluster,
                pods[disk.k8s_node],
                ledger,
                sightings.get(disk, Sighting()),
                storm_seen_at,
            )
            for disk, ghost in ghosts.items()
        }
        return Look(report, cases, missed=_targets(scopes, report) - vms)

    def restart_waits(self, disks: Iterable[Disk]) -> None:
        for disk in disks:
            self._sightings.restart(disk)

    def _survey(self) -> Report:
        report = self._observer.refresh(with_statuses=False, deadline=_SURVEY_DEADLINE)
        self._surveyed_at = None if report.outage else self._clock.uptime()
        if report.is_storm:
            self.storm_seen_at = self._clock.now()
        return report

    def _survey_is_old(self) -> bool:
        return (
            self._surveyed_at is None or self._clock.uptime() - self._surveyed_at >= _SURVEY_EVERY
        )

    def _storm_is_declared(self) -> bool:
        return self._clock.now() - (self.storm_seen_at or 0) < CALM_AFTER

    def _pods(self, nodes: Sequence[str]) -> dict[str, Sequence[Pod] | Unknown]:
        """After one failure the rest are not tried: each could take a whole timeout."""
        pods: dict[str, Sequence[Pod] | Unknown] = {}
        for node in nodes:
            pods[node] = answer = or_unknown(read_pods, self._observer.kube, node)
            if isinstance(answer, Unknown):
                return dict.fromkeys(nodes, answer) | pods
        return pods

    def _case(
        self,
        disk: Disk,
        ghost: _Ghost,
        cluster: Cluster | Unknown,
        pods: Sequence[Pod] | Unknown,
        ledger: Ledger | Unknown,
        sighting: Sighting,
        storm_seen_at: float | None,
    ) -> Case | Unknown:
        status = ghost.vm.status or Unknown("the VM's status has not been read")
        if isinstance(cluster, Unknown):
            return cluster
        if isinstance(ledger, Unknown):
            return ledger
        if isinstance(status, Unknown):
            return status
        if isinstance(pods, Unknown):
            return pods
        slot, volume = ghost.finding.slot, ghost.finding.volume
        assert slot is not None
        assert volume is not None
        return Case(
            ghost=ghost.finding,
            disk=disk,
            vm=ghost.vm,
            status=status,
            entry=ghost.vm.config.entries[slot],
            volume=volume,
            pvs=cluster.volumes.get(volume, ()),
            pods=pods,
            nodeless_attachments=cluster.nodeless_attachments,
            fences=[f for f in cluster.fences if f.node == disk.k8s_node and f.volume == volume],
            sighting=sighting,
            storm_seen_at=storm_seen_at,
            ledger=ledger,
            policy=self._policy,
            now=self._clock.now(),
        )


def _targets(scopes: Sequence[Scope], report: Report) -> set[VmId]:
    """The VMs that a scope names. For one that names none, those where its ghosts were seen."""
    named = {Scope(s.pve_cluster, s.vmid, s.k8s_node) for s in scopes if s.names_a_vm}
    unnamed = [scope for scope in scopes if not scope.names_a_vm]
    return {
        vm
        for vm, node in report.node_vms.items()
        if any(scope.covers_vm(vm.region, vm.vmid, node) for scope in named)
    } | {g.vm for g in report.ghosts if g.vm and any(scope.covers(g) for scope in unnamed)}


def _ghosts(report: Report, vms: Set[VmId], scopes: Sequence[Scope]) -> dict[Disk, _Ghost]:
    findings = report.findings_by_vm()
    ghosts = {}
    for vm in report.vms:
        if (vm_id := vm.vm.id) not in vms:
            continue
        here = [s for s in scopes if s.covers_vm(vm_id.region, vm_id.vmid, vm.node.name)]
        for finding in findings[vm_id]:
            if finding.kind is Kind.GHOST and any(scope.covers(finding) for scope in here):
                ghosts[_disk(finding, vm)] = _Ghost(finding, vm)
    return ghosts


def _disk(ghost: Finding, vm: NodeVm) -> Disk:
    claim = ghost.claim or Claim("", "")
    return Disk(
        pve_cluster=vm.vm.id.region,
        vmid=vm.vm.id.vmid,
        k8s_node=vm.node.name,
        slot=str(ghost.slot),
        volume=str(ghost.volume),
        node_uid=vm.node.uid,
        claim_namespace=claim.namespace,
        claim=claim.name,
        claim_uid=claim.uid,
    )


def _glimpse(ghost: _Ghost) -> Glimpse | None:
    """A look counts towards the wait only if QEMU was there to witness it."""
    status, slot = ghost.vm.status, ghost.finding.slot
    if not isinstance(status, VmStatus) or status.writes is None or slot is None:
        return None
    return Glimpse(status.writes.get(slot), ghost.vm.node.is_ready)
