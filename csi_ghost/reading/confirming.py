"""Decides which findings to believe.

The two systems cannot be read at one instant, and a watch may lag. Proxmox is read first, since a
VolumeAttachment comes before its disk. A new finding must then survive another read of its VM and
a consistent read of Kubernetes before anyone sees it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set

from msgspec.structs import replace

from csi_ghost.diagnosis.findings import Damage, Finding, Kind
from csi_ghost.diagnosis.report import UNATTACHED, Report
from csi_ghost.errors import Unknown
from csi_ghost.kube.objects import Cluster
from csi_ghost.proxmox.vms import VmId
from csi_ghost.reading.fleet import Fleet
from csi_ghost.reading.poller import Visit
from csi_ghost.reading.signals import CONFIG, Signal
from csi_ghost.volumes import DRIVER_SLOTS

_MOST_FURTHER_READS = 3
# This kind is about a setting and may be on every node, so it earns a VM no extra reads.
_A_SETTING = Kind.LIMIT_EXCEEDS_SLOTS

# These compare one read with another, so an attach or detach between the two can fake one.
_RACY = frozenset(
    {
        Kind.GHOST,
        Kind.IN_USE_WITHOUT_ATTACHMENT,
        Kind.SLOT_CONFLICT,
        Kind.MISSING_DISK,
        Kind.HALF_ATTACHED,
        Kind.NOT_IN_QEMU,
        Kind.DUPLICATE_SLOT,
        Kind.STALE_ENTRY,
        Kind.STRANDED,
        Kind.DAMAGED_SLOT,
    }
)


class Confirmer:
    def __init__(self, fleet: Fleet) -> None:
        # The VMs with a believed finding, and its kinds.
        self.suspects: Mapping[VmId, Set[Kind]] = {}
        self._fleet = fleet
        self._believed: Set[object] = frozenset()

    def confirmed(
        self,
        first: Report,
        signals: Iterable[Signal],
        consistent: Callable[[], Cluster | Unknown] | None,
    ) -> Report:
        """`consistent` is None if `first` rests on the one consistent read that can be afforded."""
        signals = tuple(signals)
        report = self._vms_again(first, signals)
        # A short-lived pod can come and go between two reads of its VM. Reading Kubernetes again
        # catches that. It is costly, so it is for new findings only, until the cluster holds still.
        for _ in range(_MOST_FURTHER_READS):
            if consistent is None or not self._new(report):
                break
            cluster = consistent()
            if cluster == report.snapshot.cluster:
                break
            report = self._vms_again(agreed(report, self._fleet.report(cluster)), signals)
        return report

    def newly_suspect(self, report: Report) -> set[VmId]:
        return {f.vm for f in self._new(report) if f.vm and f.vm in self._fleet.nodes}

    def believe(self, report: Report) -> None:
        self._believed = {(finding.subject, finding.cause) for finding in report.findings}
        self.suspects = _kinds_by_vm(f for f in report.findings if f.kind is not _A_SETTING)

    def _new(self, report: Report) -> list[Finding]:
        return [f for f in report.findings if (f.subject, f.cause) not in self._believed]

    def _vms_again(self, report: Report, signals: Iterable[Signal]) -> Report:
        suspects = _kinds_by_vm(f for f in self._new(report) if f.kind in _RACY)
        visits = [
            Visit(vm, [s for s in signals if s is CONFIG or not s.evidence_for.isdisjoint(kinds)])
            for vm, kinds in suspects.items()
        ]
        return self.after(visits, report)

    def after(self, visits: list[Visit], report: Report) -> Report:
        """What is left of the report's findings once these have been read again."""
        if not self._fleet.read(visits):
            return report
        return agreed(report, self._fleet.report(report.snapshot.cluster))


def agreed(earlier: Report, later: Report) -> Report:
    """The later report, less the findings that the earlier one lacks.

    Damage may show only once a suspect's QEMU has been asked. A leak has had its two reads by
    then, and other damage is kept only if the earlier report had its unattached disk.
    """
    seen = {finding.subject for finding in earlier.findings}
    unattached = {(f.vm, f.slot) for f in earlier.findings if f.kind in UNATTACHED}
    # On a shared controller, one unattached disk damages every slot.
    shared = {vm.vm.id for vm in later.vms if vm.may_lose_its_controller}
    unattached |= {(vm, slot) for vm, _ in unattached if vm in shared for slot in DRIVER_SLOTS}

    def stands(finding: Finding) -> bool:
        if finding.kind is Kind.DAMAGED_SLOT:
            return finding.cause == Damage.LEAK or (finding.vm, finding.slot) in unattached
        return finding.subject in seen

    return replace(later, findings=[finding for finding in later.findings if stands(finding)])


def _kinds_by_vm(findings: Iterable[Finding]) -> dict[VmId, set[Kind]]:
    kinds = defaultdict(set)
    for finding in findings:
        if finding.vm:
            kinds[finding.vm].add(finding.kind)
    return dict(kinds)
