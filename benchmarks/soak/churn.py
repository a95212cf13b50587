"""A cluster at work: pods come and go, and now and then a disk is left behind."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from benchmarks.soak.kubernetes import VOLUME_NAMESPACE, Kubernetes
from simulator import Disk, Node, Volume, World

REGIONS = ("r1", "r2")
HOSTS = ("pve1", "pve2")
# A volume that came, went and came again within one refresh could fool any two looks.
_REFRESHES_AT_REST = 2
# Beyond the slots that the driver hands out here, so that no attach collides with them.
_GHOST_SLOT, _DECOY_SLOT = "scsi20", "scsi21"


class Role(Enum):
    STEADY = auto()  # mounted throughout
    BUSY = auto()  # attached and detached without a fault, so it must never be in a finding
    HAUNTING = auto()  # left as a ghost, which a returning pod may adopt


# Enough are steady that the ghosts never amount to a storm.
_ROLES = (Role.STEADY, Role.STEADY, Role.STEADY, Role.BUSY, Role.BUSY, Role.HAUNTING)


@dataclass
class Workload:
    node: Node
    volume: Volume
    role: Role
    has_pod: bool = False
    moved_at: int = 0

    @property
    def is_mounted(self) -> bool:
        return self.volume in self.node.mounts

    @property
    def is_in_vm(self) -> bool:
        return self.node.vm.slot_of(self.volume.volid) is not None


class Churn:
    """`decoys` look like ghosts to Kubernetes, but their guests have them mounted and write."""

    def __init__(self, world: World, vms_per_host: int) -> None:
        self.moves = 0
        self._world = world
        self._chance = random.Random(world.seed)
        nodes = [
            world.add_node(f"{region}-{host}-{number}", region=region, host=host)
            for region in REGIONS
            for host in HOSTS
            for number in range(vms_per_host)
        ]
        self.workloads = [Workload(n, self._volume(n), role) for n in nodes for role in _ROLES]
        self.decoys = [self._decoy(nodes[0]), self._decoy(nodes[-1])]

    def of(self, *roles: Role) -> Sequence[Workload]:
        return [workload for workload in self.workloads if workload.role in roles]

    def start(self, kubernetes: Kubernetes) -> None:
        for workload in self.of(Role.STEADY):
            self._move_pod(kubernetes, workload)

    def move(self, kubernetes: Kubernetes, refreshes: int) -> None:
        workload = self._chance.choice(self.of(Role.BUSY, Role.HAUNTING))
        if refreshes - workload.moved_at <= _REFRESHES_AT_REST:
            return
        if workload.has_pod != workload.is_mounted:
            return
        if not workload.has_pod and kubernetes.has_attachment(workload.node, workload.volume):
            return
        if workload.role is Role.BUSY or workload.has_pod:
            self._move_pod(kubernetes, workload)
        elif not workload.is_in_vm:
            self._world.leave_ghost(workload.node, volume=workload.volume, slot=_GHOST_SLOT)
        elif self._chance.random() < 0.3:
            self._move_pod(kubernetes, workload)
        else:
            return
        workload.moved_at = refreshes
        self.moves += 1

    def _move_pod(self, kubernetes: Kubernetes, workload: Workload) -> None:
        move = kubernetes.pod_goes if workload.has_pod else kubernetes.pod_comes
        move(workload.node, workload.volume)
        workload.has_pod = not workload.has_pod

    def _volume(self, node: Node) -> Volume:
        return self._world.create_volume(
            namespace=VOLUME_NAMESPACE, region=node.vm.region, zone=node.vm.host
        )

    def _decoy(self, node: Node) -> Disk:
        volume = self._volume(node)
        slot = node.vm.add_disk(volume.volid, _DECOY_SLOT)
        node.vm.mount(slot, writing=True)
        return Disk(node, volume, slot)
