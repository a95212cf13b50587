"""Everything that the guards may know. It exists only if every read that it needs has succeeded."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import ClassVar, TypeAlias

from msgspec import Struct, field

from csi_ghost.diagnosis.findings import Finding
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.kube.objects import Attachment, Cluster, Fence, Pod, Volume
from csi_ghost.ledger.journal import Act, Journal
from csi_ghost.ledger.ledger import Disk, Ledger
from csi_ghost.ledger.records import DETACH
from csi_ghost.proxmox.vms import Entry, VmStatus
from csi_ghost.settings import RemediatorSettings
from csi_ghost.volumes import SLOTS, Slot, VolumeId
from remediator.watching.sightings import Sighting


class Reason(StrEnum):
    UNKNOWN = auto()
    STORM = auto()
    PAUSED = auto()
    IGNORED = auto()
    UNVERIFIED_VM = auto()
    NOT_FROM_DRIVER = auto()
    POD_WANTS_VOLUME = auto()
    SLOT_CLAIMED = auto()
    GUEST_MOUNTED = auto()
    GUEST_WRITING = auto()
    CONFIG_OUT_OF_STEP = auto()
    QEMU_UNRESPONSIVE = auto()
    SLOT_DAMAGED = auto()
    NODE_NOT_READY = auto()
    VM_LOCKED = auto()
    VM_PROTECTED = auto()
    VM_STOPPED = auto()
    HOTPLUG_DISABLED = auto()
    BACKOFF = auto()
    UNCONFIRMED = auto()
    BUDGET = auto()
    DRY_RUN = auto()
    # No detach is held for these.
    NOT_PERMITTED = auto()
    POD_RUNNING = auto()
    SLOT_IN_USE = auto()
    HELD_ELSEWHERE = auto()
    NO_FREE_SLOT = auto()
    ALREADY_TRIED = auto()
    BOOT_ORDER = auto()
    UNSUPPORTED = auto()
    TOO_MANY_NODES = auto()


class Hold(Struct, frozen=True):
    reason: Reason
    detail: str


class Policy(Struct, frozen=True):
    settings: RemediatorSettings
    ignore_storm: bool = False
    # A dry run of the service still records requests and emits Events. That of `ghostctl` does not.
    read_only: bool = False
    # Only the service does what nobody asked of it, such as restoring another node's limit.
    is_service: bool = False

    @property
    def is_dry_run(self) -> bool:
        return self.read_only or self.settings.dry_run

    def carries_out(self, action: str) -> bool:
        return action in self.settings.actions and not self.is_dry_run


class Matter(Struct, frozen=True):
    """One subject of any action. `unmet` are those of its needs that are not met."""

    action: str
    aim: str
    why: str
    disk: Disk
    finding: Finding | None
    act: Act | None
    unmet: Sequence[Hold]
    vm: NodeVm
    status: VmStatus
    pods: Sequence[Pod]
    cluster: Cluster
    report: Report
    is_surveyed: bool
    sighting: Sighting
    storm_seen_at: float | None
    ledger: Ledger
    journal: Journal
    policy: Policy
    now: float

    @property
    def wait(self) -> float:
        return self.policy.settings.confirm_after

    @property
    def slot(self) -> Slot | None:
        return SLOTS.get(self.disk.slot)

    @property
    def volume(self) -> VolumeId | None:
        return VolumeId.parse(self.disk.volume)

    @property
    def pvs(self) -> Sequence[Volume]:
        return self.cluster.volumes.get(self.volume, ()) if self.volume else ()

    @property
    def fences(self) -> list[Fence]:
        node = self.disk.k8s_node
        return [f for f in self.cluster.fences if f.node == node and f.volume == self.volume]


class Case(Struct, frozen=True):
    """The matter of one ghost, which is sure to have an entry and a volume."""

    action: ClassVar[str] = DETACH
    aim: ClassVar[str] = "detached"

    ghost: Finding
    disk: Disk
    vm: NodeVm
    status: VmStatus
    entry: Entry
    volume: VolumeId
    pvs: Sequence[Volume]
    pods: Sequence[Pod]
    nodeless_attachments: Sequence[Attachment]
    fences: Sequence[Fence]
    sighting: Sighting
    storm_seen_at: float | None
    ledger: Ledger
    policy: Policy
    now: float
    journal: Journal = field(default_factory=Journal)
    is_surveyed: bool = True

    @property
    def wait(self) -> float:
        """A disk with no PV cannot be fenced, and is also how a restored etcd looks."""
        settings = self.policy.settings
        if self.pvs:
            return settings.confirm_after
        return max(settings.confirm_after, settings.confirm_orphans_after)


AnyCase: TypeAlias = Case | Matter
