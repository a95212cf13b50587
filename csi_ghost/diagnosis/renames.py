"""Recognises a driver that renames a disk when it attaches it.

Under such a driver no disk joins its PV, so every healthy volume looks missing and its slot in
conflict. A restored VM or a reused slot looks the same, but only on one VM, and with nothing in
the disk's name that points to the PV.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from csi_ghost.diagnosis.findings import Finding, Kind
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.kube.objects import Attachment, Cluster
from csi_ghost.proxmox.vms import Entry, VmId, VmStatus
from csi_ghost.volumes import Slot, VolumeId


class Rename(Struct, frozen=True):
    """An attached volume that is not in its VM, while a disk with no PV stands in for it."""

    vm: VmId
    slot: Slot
    expected: VolumeId
    found: VolumeId

    @property
    def keeps_the_pv_name(self) -> bool:
        pv = self.expected.original_pv
        return pv is not None and pv in self.found.disk


def possible_renames(
    vms: Iterable[NodeVm], findings: Iterable[Finding], cluster: Cluster
) -> list[Rename]:
    lacking = {finding.vm for finding in findings if finding.kind is Kind.MISSING_DISK}
    return [
        rename
        for vm in vms
        if vm.vm.id in lacking and not vm.doubt
        for rename in _renames(vm, cluster)
    ]


def driver_renames(possible: Sequence[Rename], vms: Iterable[NodeVm]) -> Sequence[Rename]:
    """Those that only a driver explains: most attachments, on several VMs, or names that tell."""
    settled = sum(va.is_settled for vm in vms for va in vm.attachments)
    if len({rename.vm for rename in possible}) > 1 and len(possible) > settled / 2:
        return possible
    telling = [rename for rename in possible if rename.keeps_the_pv_name]
    return telling if len(telling) > 1 else []


def with_one_finding(findings: Iterable[Finding], renames: Sequence[Rename]) -> list[Finding]:
    """`unsupported_driver` in place of the findings that the renames explain."""
    slots = {(rename.vm, rename.slot) for rename in renames}
    volumes = {(rename.vm, rename.expected) for rename in renames}
    vms = {rename.vm for rename in renames}

    def is_false(finding: Finding) -> bool:
        if finding.kind is Kind.LIMIT_EXCEEDS_SLOTS:
            return finding.vm in vms  # It took the renamed disks for the VM's own.
        return (finding.vm, finding.slot) in slots or (finding.vm, finding.volume) in volumes

    first = renames[0]
    detail = (
        f"{len(renames)} attached volumes are in their VMs under other names than their PVs give, "
        f"such as {first.found} for {first.expected}. The driver seems to rename disks, so a ghost "
        "cannot be told from a live disk."
    )
    return [Finding(Kind.UNSUPPORTED_DRIVER, detail), *(f for f in findings if not is_false(f))]


def _renames(vm: NodeVm, cluster: Cluster) -> Iterator[Rename]:
    held = vm.config.volumes
    for va in vm.attachments:
        if va.is_settled and va.volume and va.volume not in held:
            for entry in vm.config.entries.values():
                found = entry.drive.volume
                if found and found not in cluster.volumes and _looks_healthy(vm, entry):
                    rename = Rename(vm.vm.id, entry.slot, va.volume, found)
                    if _fits(rename, va):
                        yield rename


def _looks_healthy(vm: NodeVm, entry: Entry) -> bool:
    in_qemu = vm.status.writes if isinstance(vm.status, VmStatus) else None
    return entry.is_plain and (in_qemu is None or entry.slot in in_qemu)


def _fits(rename: Rename, va: Attachment) -> bool:
    # The same name on another storage is a copy, which the supported driver adopts by mistake.
    if rename.found.disk == rename.expected.disk:
        return False
    if rename.keeps_the_pv_name:
        return va.slot in (None, rename.slot)
    # A disk that is named after another PV is another volume's ghost.
    return va.slot == rename.slot and rename.found.original_pv is None
