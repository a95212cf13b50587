"""Compares a VM with its node, and caches the result until one of its inputs changes.

Most VMs are as they were a refresh ago, and comparing their disks is most of a diagnosis.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from csi_ghost.diagnosis.disks import csi_slots, disk_findings
from csi_ghost.diagnosis.findings import Finding
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.diagnosis.slots import damage, slot_findings
from csi_ghost.kube.objects import Cluster
from csi_ghost.proxmox.vms import VmId
from csi_ghost.volumes import VolumeId


class _Result(Struct, frozen=True):
    bare: NodeVm
    vm: NodeVm
    findings: Sequence[Finding]


class Compared:
    def __init__(self) -> None:
        self._volumes: Mapping[VolumeId, object] = {}
        self._results: Mapping[VmId, _Result] = {}

    def all(self, bare: Sequence[NodeVm], cluster: Cluster) -> tuple[list[NodeVm], list[Finding]]:
        """`bare` lack their CSI slots and their damage. Of the cluster, only its volumes count."""
        is_same = cluster.volumes is self._volumes or cluster.volumes.keys() == self._volumes.keys()
        known = self._results if is_same else {}
        results, vms = {}, []
        for vm in bare:
            timeless, last = replace(vm, read_at=None), known.get(vm.vm.id)
            results[vm.vm.id] = (
                last if last and last.bare == timeless else _compare(timeless, cluster)
            )
            done = results[vm.vm.id].vm
            vms.append(replace(vm, csi_slots=done.csi_slots, damage=done.damage))
        self._volumes, self._results = cluster.volumes, results
        return vms, [finding for result in results.values() for finding in result.findings]


def _compare(bare: NodeVm, cluster: Cluster) -> _Result:
    vm = replace(bare, csi_slots=csi_slots(bare.vm.id, bare.config, cluster))
    of_disks = list(disk_findings(vm, cluster))
    vm = replace(vm, damage=damage(vm, of_disks))
    return _Result(bare, vm, [*of_disks, *slot_findings(vm)])
