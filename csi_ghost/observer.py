"""Decides what to read and in which order, and hands the snapshot to the diagnosis.

The two systems cannot be read at one instant. Proxmox is read first, since a VolumeAttachment
comes before its disk, and a finding must survive a second look before anyone sees it.
"""

from collections.abc import Callable, Collection, Set
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Self

from msgspec.structs import replace

from csi_ghost.clock import Clock
from csi_ghost.diagnosis import diagnose
from csi_ghost.errors import SettingsError, Unknown, or_unknown
from csi_ghost.findings import Kind
from csi_ghost.kube.api import Kube
from csi_ghost.kube.objects import Cluster, Volume
from csi_ghost.kube.reading import read_cluster, read_volumes
from csi_ghost.proxmox.client import Proxmox
from csi_ghost.proxmox.vms import VmId
from csi_ghost.region import READ_DEADLINE, Region
from csi_ghost.report import BlindVm, Report
from csi_ghost.rota import Rota
from csi_ghost.settings import Settings
from csi_ghost.snapshot import Snapshot, VmState

STATUS_PERIOD = 2 * 60
OTHER_VMS_PERIOD = 10 * 60
_MOST_FURTHER_LOOKS = 3

# These compare a VM's disks with Kubernetes, so an attach or detach between the reads can fake one.
_RACY = frozenset(
    {
        Kind.GHOST,
        Kind.IN_USE_WITHOUT_ATTACHMENT,
        Kind.SLOT_CONFLICT,
        Kind.MISSING_DISK,
        Kind.HALF_ATTACHED,
        Kind.NOT_IN_QEMU,
        Kind.DUPLICATE_SLOT,
        Kind.STRANDED,
    }
)


class Observer:
    """Not for use by two threads at once."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        if not settings.clusters:
            raise SettingsError(
                "clusters: no Proxmox cluster is set; list one in the --config.file (the CSI "
                "driver's own file will do), or set PVE_URL, PVE_TOKEN_ID and PVE_TOKEN_SECRET"
            )
        self._settings = settings
        self._clock = clock
        self._regions = {c.region: Region(Proxmox(c), c.timeout, clock) for c in settings.clusters}
        self.kube = Kube(settings.kubernetes)
        self._pool = ThreadPoolExecutor(len(self._regions) + 2, "observer")
        self._statuses = Rota(STATUS_PERIOD)
        self._others = Rota(OTHER_VMS_PERIOD)
        self._node_vms: dict[VmId, str] = {}
        self._published: Set[object] = frozenset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def proxmox(self, region: str) -> Proxmox:
        return self._regions[region].proxmox

    def refresh(self, *, with_statuses: bool = True, deadline: float = READ_DEADLINE) -> Report:
        """Read every node's VM and a share of the slower passes. The first call reads all."""
        now = self._clock.uptime()
        known = set(self._node_vms)
        others_due = self._others.due(self._listed().keys() - known, now)
        statuses_due = self._statuses.due(known, now) if with_statuses else set()

        def read(region: Region) -> None:
            region.relist(deadline)
            region.read_configs(known | others_due | region.unread())

        # PVs say nothing of what is attached, so they need not be read after Proxmox.
        volumes = self._pool.submit(read_volumes, self.kube)
        self._wait(self._start(read))
        # A stale status only raises a suspicion, so this pass need not finish before Kubernetes.
        reading = self._start(
            partial(Region.read_statuses, vms=statuses_due | self._failed_statuses())
        )
        cluster = self._read_cluster(volumes)
        self._wait(reading)
        report = self._diagnose(cluster)

        if newcomers := self._node_vms.keys() - known:
            self._reread(
                configs=newcomers if known else (), statuses=newcomers if with_statuses else ()
            )
            report = self._diagnose(cluster)
        report = self._second_look(report)
        self._published = {finding.subject for finding in report.findings}
        return report

    def look(self, vms: Set[VmId]) -> Report:
        """Read these VMs and then Kubernetes, afresh. Other VMs are as last read."""
        regions = {vm.region for vm in vms} or self._regions.keys()

        def read(region: Region) -> None:
            if region.proxmox.region in regions:
                region.relist(READ_DEADLINE)
                region.read_configs(vms | region.never_read())
                region.read_statuses(vms)

        self._wait(self._start(read))
        # A fence may be up, so this read takes longer pages: less time, for more memory.
        return self._diagnose(or_unknown(read_cluster, self.kube, self._pool, page_size=2000))

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        for region in self._regions.values():
            region.close()
        self.kube.close()

    def _second_look(self, first: Report) -> Report:
        report = self._vms_again(first)
        # A short-lived pod can come and go between two reads of its VM. Reading Kubernetes again
        # catches that. It is costly, so it is for new findings only, until the cluster holds still.
        for _ in range(_MOST_FURTHER_LOOKS):
            if all(finding.subject in self._published for finding in report.findings):
                break
            cluster = self._read_cluster()
            if cluster == report.snapshot.cluster:
                break
            report = self._vms_again(_agreed(report, self._diagnose(cluster)))
        return report

    def _vms_again(self, report: Report) -> Report:
        suspects = {f.vm for f in report.findings if f.vm and f.kind in _RACY}
        if not suspects:
            return report
        unplugged = {f.vm for f in report.findings if f.vm and f.kind is Kind.NOT_IN_QEMU}
        self._reread(configs=suspects, statuses=unplugged)
        if self._listed() == report.snapshot.vms:
            return report
        return _agreed(report, self._diagnose(report.snapshot.cluster))

    def _failed_statuses(self) -> set[VmId]:
        """These do not wait for their next turn."""
        listed = self._listed()
        return {
            vm for vm in self._node_vms if vm in listed and isinstance(listed[vm].status, Unknown)
        }

    def _reread(self, configs: Collection[VmId], statuses: Collection[VmId]) -> None:
        def read(region: Region) -> None:
            region.read_configs(configs)
            region.read_statuses(statuses)

        self._wait(self._start(read))

    def _start(self, read: Callable[[Region], None]) -> list[Future[None]]:
        return [self._pool.submit(read, region) for region in self._regions.values()]

    @staticmethod
    def _wait(reads: list[Future[None]]) -> None:
        for read in reads:
            read.result()

    def _read_cluster(self, volumes: Future[list[Volume]] | None = None) -> Cluster | Unknown:
        return or_unknown(read_cluster, self.kube, self._pool, volumes)

    def _listed(self) -> dict[VmId, VmState]:
        return {vm: s for region in self._regions.values() for vm, s in region.states.items()}

    def _diagnose(self, cluster: Cluster | Unknown) -> Report:
        regions = {name: region.failure for name, region in self._regions.items()}
        snapshot = Snapshot(self._clock.now(), regions, self._listed(), cluster)
        report = diagnose(snapshot, self._settings)
        if isinstance(cluster, Unknown):
            # The VMs that we knew stay on show, as down, rather than vanish.
            known = self._node_vms.items()
            blind = [BlindVm(vm.region, vm.vmid, node, cluster.cause) for vm, node in known]
            return replace(report, blind=blind)
        self._node_vms = report.node_vms
        return report


def _agreed(earlier: Report, later: Report) -> Report:
    seen = {finding.subject for finding in earlier.findings}
    return replace(later, findings=[f for f in later.findings if f.subject in seen])
