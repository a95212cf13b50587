"""Which disks a request, a pause or a command is about."""

from msgspec import Struct

from csi_ghost.diagnosis.findings import Finding


class Scope(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Each field that is set narrows it. With none set, it covers everything."""

    pve_cluster: str | None = None
    vmid: int | None = None
    k8s_node: str | None = None
    volume: str | None = None

    def __str__(self) -> str:
        vm = None if self.vmid is None else f"VM {self.vmid}"
        parts = (self.k8s_node, vm, self.pve_cluster, self.volume)
        return ", ".join(part for part in parts if part) or "everything"

    @property
    def names_a_vm(self) -> bool:
        return self.vmid is not None or self.k8s_node is not None

    @property
    def whole_vm(self) -> "Scope":
        return Scope(self.pve_cluster, self.vmid, self.k8s_node)

    def covers_vm(self, region: str, vmid: int | None, node: str | None) -> bool:
        """A region or id that is not known might be the one meant, so it counts."""
        return (
            self.k8s_node in (None, node)
            and (vmid is None or self.vmid in (None, vmid))
            and (not region or self.pve_cluster in (None, region))
        )

    def covers(self, ghost: Finding) -> bool:
        return (
            ghost.vm is not None
            and self.covers_vm(ghost.vm.region, ghost.vm.vmid, ghost.node)
            and (self.volume is None or ghost.answers_to(self.volume))
        )
