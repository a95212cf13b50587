"""Which VMs to read, to find the VM of a node that has none."""

from collections.abc import Iterable, Set

from csi_ghost.diagnosis.findings import Kind
from csi_ghost.diagnosis.mapping import Hints, hints_of
from csi_ghost.diagnosis.report import Report
from csi_ghost.diagnosis.snapshot import Snapshot
from csi_ghost.kube.objects import Cluster, Node
from csi_ghost.proxmox.vms import VmId
from csi_ghost.settings import Settings


def likely_vms(nodes: Iterable[Node], snapshot: Snapshot, settings: Settings) -> set[VmId]:
    """Those with an id that a node names, or else with its name."""
    vmids, names = set[int](), set[str]()
    for node in nodes:
        hints = hints_of(node, settings)
        vmids |= hints.vmids
        if not hints.vmids:
            names.add(node.name.partition(".")[0])
    return {
        vm
        for vm, state in snapshot.vms.items()
        if vm.vmid in vmids or state.vm.name.partition(".")[0] in names
    }


class Search:
    """A VM that is no node is read rarely, so its uuid may be that of the VM it replaced."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._searched: Set[Hints] = frozenset()

    def candidates(self, report: Report) -> set[VmId]:
        """A node that gives only a uuid may be any VM, so all are read, but once for each uuid."""
        snapshot, cluster = report.snapshot, report.snapshot.cluster
        if not isinstance(cluster, Cluster):
            return set()
        unmapped = (f.node for f in report.findings if f.kind is Kind.UNMAPPED_NODE and f.node)
        nodes = [cluster.nodes[name] for name in unmapped]
        by_uuid = {h for node in nodes if not (h := hints_of(node, self._settings)).vmids}
        is_new, self._searched = not by_uuid <= self._searched, by_uuid
        if is_new:
            return set(snapshot.vms)
        return likely_vms(nodes, snapshot, self._settings) if nodes else set()
