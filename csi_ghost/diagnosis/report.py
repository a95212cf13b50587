"""The result of a diagnosis: what metrics, pages, tables and guards are made from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from msgspec import Struct

from csi_ghost.diagnosis.findings import Damage, Finding, Kind
from csi_ghost.diagnosis.snapshot import Snapshot
from csi_ghost.errors import Unknown
from csi_ghost.kube.objects import Attachment, Cluster, Node, Pod
from csi_ghost.proxmox.vms import Mounts, QemuView, Vm, VmConfig, VmId, VmStatus
from csi_ghost.volumes import DRIVER_SLOTS, Slot, VolumeId

UNATTACHED = (Kind.GHOST, Kind.IN_USE_WITHOUT_ATTACHMENT)


class NodeVm(Struct, frozen=True):
    """A node's VM that could be judged. `doubt` is empty if the mapping is verified."""

    vm: Vm
    node: Node
    doubt: str
    config: VmConfig
    status: VmStatus | Unknown | None
    attachments: Sequence[Attachment]
    csi_slots: frozenset[Slot]
    monitor: QemuView | Unknown | None = None
    mounts: Mounts | Unknown | None = None
    read_at: float | None = None
    # Quarantined slots too, for as long as they leak.
    damage: Mapping[Slot, Damage] = {}
    # Listed only where the node has a finding that may hit one.
    pods: Sequence[Pod] | Unknown | None = None

    @property
    def qemu_responsive(self) -> bool | None:
        """None where there is nothing to tell: the VM is stopped, or its status is not known."""
        if isinstance(self.status, VmStatus) and self.status.is_running:
            return self.status.writes is not None
        return None

    @property
    def unseen(self) -> str | None:
        """Why its disks could not be compared with QEMU's, though its status was read."""
        if self.qemu_responsive is False:
            return "QEMU does not answer, so the disks that it holds are unknown"
        if isinstance(self.status, VmStatus) and not self.status.is_running:
            unready = "" if self.node.is_ready else " and its Node is not Ready"
            return f"the VM is {self.status.state}{unready}, so no pod there has its disk"
        return None

    @property
    def may_lose_its_controller(self) -> bool:
        """Whether all SCSI disks share a controller, and none but hot-plugged ones keep it in use.

        Proxmox unplugs that controller with its last disk, and an eject that the guest answers
        late takes every disk that was plugged meanwhile.
        """
        view, status = self.monitor, self.status
        if isinstance(view, QemuView):
            return view.has_shared_controller and view.attached.keys() <= self.csi_slots
        held = status.writes if isinstance(status, VmStatus) else None
        return self.config.shares_controller and held is not None and held.keys() <= self.csi_slots

    def leftover_controllers(self, view: QemuView) -> frozenset[Slot]:
        """The slots with no disk in QEMU whose controller may have an eject outstanding."""
        if not self.may_lose_its_controller:
            return view.leftover
        return DRIVER_SLOTS.difference(view.attached, view.leaked)

    def may_eject(self, volume: VolumeId | None) -> bool:
        """Whether the volume's entry may be all that keeps the driver out of an ejecting slot."""
        view, status, entries = self.monitor, self.status, self.config.entries
        slots = {
            s for s, entry in entries.items() if entry.is_plain and entry.drive.volume == volume
        }
        if isinstance(view, QemuView):
            slots &= self.leftover_controllers(view) - view.leaked
        elif isinstance(status, VmStatus):
            slots -= slots if status.state == "stopped" else set(status.writes or ())
        return bool(slots)


class BlindVm(Struct, frozen=True):
    """A node's VM that could not be judged. Nothing may be said of its disks."""

    region: str
    vmid: int | None
    node: str
    cause: str

    @property
    def id(self) -> VmId | None:
        return None if self.vmid is None else VmId(self.region, self.vmid)


class Report(Struct, frozen=True):
    snapshot: Snapshot
    vms: Sequence[NodeVm]
    blind: Sequence[BlindVm]
    findings: Sequence[Finding]
    # By node, where they were listed.
    pods: Mapping[str, Sequence[Pod]] = {}

    @property
    def ghosts(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind is Kind.GHOST]

    @property
    def unsupported_driver(self) -> str | None:
        """Why the driver is not one that we understand. Nothing may be written while it is set."""
        return next((f.detail for f in self.findings if f.kind is Kind.UNSUPPORTED_DRIVER), None)

    @property
    def lost_nodes(self) -> list[Finding]:
        """The unmapped nodes that have not even a doubtful VM to look at."""
        return [f for f in self.findings if f.kind is Kind.UNMAPPED_NODE and f.vm is None]

    @property
    def unattached_disks(self) -> int:
        """The CSI disks seen with no VolumeAttachment, less the ignored ones."""
        counted = (f for f in self.findings if f.kind in UNATTACHED and not f.is_ignored)
        return len({(finding.vm, finding.volume) for finding in counted})

    @property
    def is_storm(self) -> bool:
        """Tells Kubernetes having lost its memory from a handful of failed detaches.

        The disks are compared with the attachments, which are always all read. So a VM that
        cannot be read never turns real ghosts into a storm.
        """
        cluster = self.snapshot.cluster
        if not isinstance(cluster, Cluster):
            return False
        return self.unattached_disks > max(1, sum(map(len, cluster.attachments.values())))

    @property
    def node_vms(self) -> dict[VmId, str]:
        """Each VM that is a node, judged or not, with the node's name."""
        blind = {vm.id: vm.node for vm in self.blind if vm.id and vm.id in self.snapshot.vms}
        return blind | {vm.vm.id: vm.node.name for vm in self.vms}

    @property
    def sources(self) -> Mapping[tuple[str, str], Unknown | None]:
        """The failure, if any, of each source and region."""
        cluster = self.snapshot.cluster
        return {
            ("kubernetes", ""): cluster if isinstance(cluster, Unknown) else None,
            **{("proxmox", region): failure for region, failure in self.snapshot.regions.items()},
        }

    @property
    def source_failures(self) -> list[str]:
        return [
            f"{region}: {failure.cause}" if region else failure.cause
            for (_, region), failure in self.sources.items()
            if failure
        ]

    @property
    def outage(self) -> str | None:
        """Why nothing at all can be judged, if that is so."""
        snapshot = self.snapshot
        is_blind = isinstance(snapshot.cluster, Unknown) or all(snapshot.regions.values())
        return "; ".join(self.source_failures) if is_blind else None

    @property
    def unread(self) -> list[str]:
        """Everything that could not be read. The report is complete only if this is empty."""
        failures = self.source_failures
        for vm, state in self.snapshot.vms.items():
            # Not the agent's, on which no finding rests.
            reads = (state.config, state.status, state.monitor)
            failed = [read for read in reads if isinstance(read, Unknown)]
            if failed and not self.snapshot.regions[vm.region]:
                failures.append(f"{vm}: {failed[0].cause}")
        return failures + [
            f"{vm.vm.id} ({vm.node.name}): {why}" for vm in self.vms if (why := vm.unseen)
        ]

    def age_of(self, vm: NodeVm) -> float:
        """How old the VM's config was when the snapshot was taken."""
        return 0 if vm.read_at is None else max(self.snapshot.taken_at - vm.read_at, 0)

    def findings_by_vm(self) -> Mapping[VmId | None, Sequence[Finding]]:
        grouped = defaultdict(list)
        for finding in self.findings:
            grouped[finding.vm].append(finding)
        return grouped

    def findings_by_kind(self) -> Mapping[Kind, Sequence[Finding]]:
        return {kind: list(group) for kind, group in groupby(self.findings, lambda f: f.kind)}
