"""Compares one VM's slots with its node's VolumeAttachments. The definition of a ghost is here."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from csi_ghost.findings import Finding, Kind
from csi_ghost.kube.objects import Attachment, Cluster
from csi_ghost.proxmox.vms import Entry, VmConfig, VmId, VmStatus
from csi_ghost.report import NodeVm
from csi_ghost.volumes import DRIVER_SLOTS, Slot, VolumeId, attachment_name


def csi_slots(vm: VmId, config: VmConfig, cluster: Cluster) -> frozenset[Slot]:
    return frozenset(
        entry.slot
        for entry in config.entries.values()
        for drive in entry.drives
        if drive.volume
        and (drive.volume in cluster.volumes or drive.volume.is_named_like_a_claim(vm.vmid))
    )


def disk_findings(vm: NodeVm, cluster: Cluster) -> Iterator[Finding]:
    return _Comparison(vm, cluster).findings()


class _Comparison:
    def __init__(self, vm: NodeVm, cluster: Cluster) -> None:
        self._vm = vm
        self._cluster = cluster
        self._attached = {va.volume for va in vm.attachments if va.volume}
        self._claimants: dict[Slot | None, list[Attachment]] = defaultdict(list)
        for va in vm.attachments:
            self._claimants[va.slot].append(va)
        self._entries: dict[VolumeId | None, list[Entry]] = defaultdict(list)
        for entry in vm.config.entries.values():
            for drive in entry.drives:
                self._entries[drive.volume].append(entry)

    def findings(self) -> Iterator[Finding]:
        for entry in self._vm.config.entries.values():
            yield from self._of_entry(entry)
        for va in self._vm.attachments:
            if va.volume and va.is_settled:
                for finding in self._of_attachment(va.volume, va.slot):
                    yield replace(finding, attachment_uid=va.uid)
        yield from self._duplicates()
        yield from self._limit()

    def _finding(
        self, kind: Kind, detail: str, slot: Slot | None = None, volume: VolumeId | None = None
    ) -> Finding:
        return Finding(kind, detail, self._vm.vm.id, self._vm.node.name, slot, volume)

    def _of_entry(self, entry: Entry) -> Iterator[Finding]:
        slot, volume = entry.slot, entry.drive.volume
        if conflict := self._conflict(entry):
            yield self._finding(Kind.SLOT_CONFLICT, conflict, slot, volume)
        if not volume or slot not in self._vm.csi_slots or self._has_attachment(volume, slot):
            return
        if volume in self._vm.node.volumes_in_use:
            detail = "It has no VolumeAttachment, yet the Node lists it as in use or attached."
            yield self._finding(Kind.IN_USE_WITHOUT_ATTACHMENT, detail, slot, volume)
        elif not conflict:
            yield self._finding(Kind.GHOST, _describe_ghost(entry), slot, volume)

    def _conflict(self, entry: Entry) -> str | None:
        held = entry.drive
        if entry.replacement and entry.slot in self._vm.csi_slots:
            return f"The slot holds {held.file} while {entry.replacement.file} is pending in it."
        for va in self._claimants[entry.slot]:
            # The driver may refill a slot a moment before the old VolumeAttachment is gone.
            is_handover = va.deleted_at is not None and held.volume in self._attached
            if va.volume and va.volume != held.volume and not is_handover:
                return f"Kubernetes expects {va.volume} in this slot, which holds {held.file}."
        return None

    def _has_attachment(self, volume: VolumeId, slot: Slot) -> bool:
        """In any state. One whose PV is gone still betrays its disk by its slot or its name."""
        if volume in self._attached:
            return True
        vm, node = self._vm.vm, self._vm.node
        names = {
            attachment_name(volume.handle(region, zone), node.name)
            for region in (vm.id.region, node.region)
            for zone in (vm.host, "")
        }
        unresolved = (va for va in self._vm.attachments if va.volume is None)
        return any(va.slot == slot or va.name in names for va in unresolved)

    def _of_attachment(self, volume: VolumeId, expected: Slot | None) -> Iterator[Finding]:
        entries = [entry for entry in self._entries[volume] if not entry.pending_delete]
        current = [e.slot for e in entries if e.drive.volume == volume and not e.pending_add]
        status = self._vm.status
        in_qemu = status.writes if isinstance(status, VmStatus) and status.is_running else None
        if not entries:
            state = "being removed from" if self._entries[volume] else "not in"
            detail = f"Kubernetes takes it to be attached, but it is {state} the VM."
            yield self._finding(Kind.MISSING_DISK, detail, expected, volume)
        elif not current:
            detail = "Kubernetes takes it to be attached, but its hot-plug is only pending."
            yield self._finding(Kind.HALF_ATTACHED, detail, entries[0].slot, volume)
        elif in_qemu is not None and in_qemu.keys().isdisjoint(current):
            detail = "Kubernetes and the VM's config have it attached, but QEMU does not."
            yield self._finding(Kind.NOT_IN_QEMU, detail, current[0], volume)

    def _duplicates(self) -> Iterator[Finding]:
        for volume, entries in self._entries.items():
            if volume and len(entries) > 1 and entries[0].slot in self._vm.csi_slots:
                detail = f"It is in {' and '.join(str(entry.slot) for entry in entries)} at once."
                yield self._finding(Kind.DUPLICATE_SLOT, detail, entries[-1].slot, volume)

    def _limit(self) -> Iterator[Finding]:
        limit = self._vm.node.attach_limit
        usable = len(DRIVER_SLOTS - (self._vm.config.entries.keys() - self._vm.csi_slots))
        if limit is not None and limit > usable:
            detail = f"The scheduler may place {limit} volumes here, but only {usable} can fit."
            yield self._finding(Kind.LIMIT_EXCEEDS_SLOTS, detail)


def _describe_ghost(entry: Entry) -> str:
    if entry.pending_delete:
        return "It has no VolumeAttachment. Its removal is pending, so `qm config` hides it."
    if entry.pending_add:
        return "It has no VolumeAttachment, and its hot-plug never finished."
    return "It takes a slot but has no VolumeAttachment."
