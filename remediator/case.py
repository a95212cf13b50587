"""Everything that the guards may know. It exists only if every read that it needs has succeeded."""

import math
import socket
import uuid
from collections.abc import Sequence

from msgspec import Struct, field

from csi_ghost.diagnosis.findings import Finding
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.hazards.reasons import Reason
from csi_ghost.hazards.reattaching import VolumeInVm
from csi_ghost.kube.objects import Cluster, Fence, Pod, Volume
from csi_ghost.ledger.entries import Attempt, Disk
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.proxmox.vms import Entry, VmStatus
from csi_ghost.settings import RemediatorSettings
from csi_ghost.volumes import SLOTS, Slot, VolumeId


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
    # This process's name, in the Lease and in its attempts.
    holder: str = field(default_factory=lambda: f"{socket.gethostname()}/{uuid.uuid4().hex[:8]}")

    @property
    def is_dry_run(self) -> bool:
        return self.read_only or self.settings.dry_run

    def carries_out(self, action: str) -> bool:
        return action in self.settings.actions and not self.is_dry_run


class Sighting(Struct, frozen=True):
    """What this process has seen of a subject, in seconds up to the start of the latest look."""

    watched_for: float = -1
    since_write: float = math.inf
    since_unready: float = math.inf


class Case(Struct, frozen=True):
    """One subject of any action. `unmet` are those of its needs that are not met."""

    action: str
    aim: str
    why: str
    disk: Disk
    finding: Finding | None
    attempt: Attempt | None
    unmet: Sequence[Hold]
    wait: float
    vm: NodeVm
    status: VmStatus
    pods: Sequence[Pod]
    cluster: Cluster
    report: Report
    is_surveyed: bool
    # Whether every VM of the region was read for this look.
    has_read_region: bool
    sighting: Sighting
    storm_seen_at: float | None
    ledger: Ledger
    policy: Policy
    now: float

    @property
    def slot(self) -> Slot:
        return SLOTS[self.disk.slot]

    @property
    def entry(self) -> Entry | None:
        return self.vm.config.entries.get(self.slot)

    @property
    def volume(self) -> VolumeId | None:
        return VolumeId.parse(self.disk.volume)

    @property
    def volume_in_vm(self) -> VolumeInVm:
        assert self.volume is not None
        return VolumeInVm.of(self.vm, self.volume)

    @property
    def pvs(self) -> Sequence[Volume]:
        return self.cluster.volumes.get(self.volume, ()) if self.volume else ()

    @property
    def fences(self) -> list[Fence]:
        node = self.disk.k8s_node
        return [f for f in self.cluster.fences if f.node == node and f.volume == self.volume]
