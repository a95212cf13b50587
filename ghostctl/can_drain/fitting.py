"""Where volumes can go: by the scheduler's count, and by the slots that a VM really has."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set

from msgspec import Struct

from csi_ghost.diagnosis.findings import Kind
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.kube.objects import Cluster
from csi_ghost.text import counted
from csi_ghost.volumes import DRIVER_SLOTS, VolumeId
from ghostctl.can_drain.scheduling import Host, Tenant

_NO_LIMIT = 10**6


class Load(Struct, frozen=True, eq=False):
    """Pods that share a disk, and so must land on one node."""

    tenants: Sequence[Tenant]
    volumes: Set[VolumeId]

    def objection_to(self, host: Host) -> str | None:
        return next(filter(None, (tenant.objection_to(host) for tenant in self.tenants)), None)


class Room(Struct, frozen=True):
    """How many more volumes a node takes. `real` is None if its VM is not known."""

    believed: int
    real: int | None
    shortage: str

    def objection_to(self, load: Load) -> str:
        if self.believed < len(load.volumes):
            return "at the volume limit that the scheduler counts"
        if self.real is None or self.real < len(load.volumes):
            return self.shortage
        return "too small for all the pods that must go there"

    def size(self, *, hoping: bool) -> int:
        unknown = self.believed if hoping else 0
        return min(self.believed, unknown if self.real is None else self.real)


def loads_of(tenants: Iterable[Tenant]) -> list[Load]:
    loads: list[Load] = []
    for tenant in tenants:
        joined = [load for load in loads if load.volumes & tenant.volumes]
        loads = [load for load in loads if load not in joined]
        members = [*(other for load in joined for other in load.tenants), tenant]
        loads.append(Load(members, tenant.volumes.union(*(load.volumes for load in joined))))
    return loads


def rooms_of(names: Iterable[str], tenants: Iterable[Tenant], report: Report) -> dict[str, Room]:
    cluster = report.snapshot.cluster
    assert isinstance(cluster, Cluster)
    wanted: dict[str, set[VolumeId | None]] = defaultdict(set)
    for tenant in tenants:
        wanted[tenant.pod.node] |= tenant.volumes
    vms = {vm.node.name: vm for vm in report.vms}
    rooms = {}
    for name in names:
        node, vm = cluster.nodes.get(name), vms.get(name)
        # The scheduler counts the volumes of the node's pods, and its attachments.
        known = wanted[name] | {va.volume for va in cluster.attachments.get(name, ()) if va.volume}
        limit = node.attach_limit if node else None
        believed = max((_NO_LIMIT if limit is None else limit) - len(known), 0)
        if node is None or not node.is_ready:
            rooms[name] = Room(believed, 0, "not Ready")
        elif node.driver_node_id is None:
            rooms[name] = Room(believed, 0, "without the driver")
        elif vm is None or vm.doubt or vm.qemu_responsive is None:
            rooms[name] = Room(believed, None, "unknown, as its VM could not be read")
        else:
            rooms[name] = Room(believed, *_free_slots(vm, known, report))
    return rooms


def _free_slots(vm: NodeVm, wanted: Set[VolumeId | None], report: Report) -> tuple[int, str]:
    if not vm.qemu_responsive:
        return 0, "unable to hot-plug, as QEMU does not answer"
    if vm.config.lock or not vm.config.hotplugs_disks:
        why = f"its VM is locked ({vm.config.lock})" if vm.config.lock else "that is turned off"
        return 0, f"unable to hot-plug, as {why}"
    entries = vm.config.entries
    # Volumes that are on their way come first.
    free = -len(wanted - {drive.volume for entry in entries.values() for drive in entry.drives})
    for slot in sorted(DRIVER_SLOTS):
        if slot in vm.damage and (slot not in entries or entries[slot].pending_delete):
            return max(free, 0), f"spoilt by {slot}, a damaged slot that the driver would pick"
        free += slot not in entries
    ghosts = sum(f.kind is Kind.GHOST and f.vm == vm.vm.id for f in report.findings)
    taken = f", with {counted(ghosts, 'ghost')}" if ghosts else ""
    return max(free, 0), f"short of real slots{taken}, though the scheduler believes there is room"


def place(choices: Mapping[Load, Sequence[str]], sizes: Mapping[str, int]) -> dict[Load, str]:
    """As many as fit. A load takes another's node if that one can move on.

    That is exact where each load is one volume, and may otherwise leave out a load that could fit.
    """
    placed: dict[Load, str] = {}

    def left(node: str) -> int:
        return sizes[node] - sum(len(load.volumes) for load, at in placed.items() if at == node)

    def settle(load: Load, tried: set[str]) -> bool:
        nodes = [node for node in choices[load] if node not in tried]
        roomiest = max(nodes, key=left, default=None)
        if roomiest is not None and left(roomiest) >= len(load.volumes):
            placed[load] = roomiest
            return True
        for node in nodes:
            if node in tried:
                continue
            tried.add(node)
            for other in [other for other, at in placed.items() if at == node]:
                if left(node) + len(other.volumes) >= len(load.volumes) and settle(other, tried):
                    placed[load] = node
                    return True
        return False

    for load in sorted(choices, key=lambda load: (-len(load.volumes), len(choices[load]))):
        settle(load, set())
    return placed
