"""Everything that was read, frozen, with `Unknown` wherever a read failed."""

from collections.abc import Mapping

from msgspec import Struct

from csi_ghost.errors import Unknown
from csi_ghost.kube.objects import Cluster
from csi_ghost.proxmox.vms import Mounts, QemuView, Vm, VmConfig, VmId, VmStatus


class VmState(Struct, frozen=True):
    """`status` is None until it has been asked for. So are `monitor` and `mounts`, which also
    stay None where they are not permitted or not set up.

    `read_at` is when the config was last read, on the clock of `Snapshot.taken_at`.

    `uuid` is None until the config has been read once. It outlives a failed read, so that a VM on
    a dead host stays its node's VM, reported as down. `last_config` does too, so that it keeps its
    disks.

    `asked` names the fields that were asked for this snapshot. The others are from earlier reads.
    """

    vm: Vm
    config: VmConfig | Unknown
    status: VmStatus | Unknown | None = None
    uuid: str | None = None
    monitor: QemuView | Unknown | None = None
    mounts: Mounts | Unknown | None = None
    read_at: float | None = None
    last_config: VmConfig | None = None
    asked: frozenset[str] = frozenset()


class Snapshot(Struct, frozen=True):
    taken_at: float
    regions: Mapping[str, Unknown | None]
    vms: Mapping[VmId, VmState]
    cluster: Cluster | Unknown
    # The VMs that a report on a few nodes leaves out of `vms`.
    others: Mapping[VmId, VmState] = {}
