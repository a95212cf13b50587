"""What one look found, and what it cannot vouch for."""

from collections.abc import Mapping, Sequence, Set

from msgspec import Struct

from csi_ghost._records.ledger import Disk
from csi_ghost._records.scope import Scope
from csi_ghost.errors import Unknown
from csi_ghost.proxmox.vms import VmId
from csi_ghost.report import Report
from remediator._deciding.case import Case


class Look(Struct, frozen=True):
    """`missed` are the VMs that turned out to matter only after the look had begun."""

    report: Report
    cases: Mapping[Disk, Case | Unknown]
    missed: Set[VmId]

    def blind_spots(self, scopes: Sequence[Scope]) -> dict[Scope, Unknown]:
        """The scopes that may have ghosts which the look did not see, and why."""
        report = self.report
        nodes = report.node_vms
        # The exporter's token may see a VM that ours does not.
        lost = {finding.node: finding.detail for finding in report.lost_nodes}

        def cause(scope: Scope) -> str | None:
            for (_, region), failure in report.sources.items():
                if failure and (not region or scope.pve_cluster in (None, region)):
                    return failure.cause
            for blind in report.blind:
                if scope.covers_vm(blind.region, blind.vmid, blind.node):
                    return blind.cause
            for vm in self.missed if scope.names_a_vm else ():
                if scope.covers_vm(vm.region, vm.vmid, nodes[vm]):
                    return f"{vm} was not looked at"
            return lost.get(scope.k8s_node)

        return {scope: Unknown(why) for scope in scopes if (why := cause(scope))}

    def blind_spot(self, scope: Scope) -> Unknown | None:
        return self.blind_spots([scope]).get(scope)

    def without_ghosts(self, scopes: Sequence[Scope]) -> set[Scope]:
        """The scopes in which it saw no ghost, blind spots included."""
        ghosts = self.report.ghosts
        by_volume = {str(ghost.volume): ghost for ghost in ghosts}

        def has_ghost(scope: Scope) -> bool:
            likeliest = by_volume.get(scope.volume or "")
            return bool(likeliest and scope.covers(likeliest)) or any(map(scope.covers, ghosts))

        return {scope for scope in scopes if not has_ghost(scope)}
