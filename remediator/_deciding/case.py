"""Everything that the guards may know about one ghost."""

from collections.abc import Sequence

from msgspec import Struct

from csi_ghost._records.ledger import Disk, Ledger
from csi_ghost.findings import Finding
from csi_ghost.kube.objects import Attachment, Fence, Pod, Volume
from csi_ghost.proxmox.vms import Entry, VmStatus
from csi_ghost.report import NodeVm
from csi_ghost.settings import RemediatorSettings
from csi_ghost.volumes import VolumeId
from remediator._deciding.sightings import Sighting


class Policy(Struct, frozen=True):
    settings: RemediatorSettings
    ignore_storm: bool = False
    # A dry run of the service still records requests and emits Events. That of `ghostctl` does not.
    read_only: bool = False

    @property
    def is_dry_run(self) -> bool:
        return self.read_only or self.settings.dry_run


class Case(Struct, frozen=True):
    """It exists only if every read that a decision needs has succeeded."""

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

    @property
    def wait(self) -> float:
        """A disk with no PV cannot be fenced, and is also how a restored etcd looks."""
        settings = self.policy.settings
        if self.pvs:
            return settings.confirm_after
        return max(settings.confirm_after, settings.confirm_orphans_after)
