"""Compares one VM's slots with its node's VolumeAttachments. The definition of a ghost is here."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from csi_ghost.diagnosis.findings import Cause, Finding, Kind
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.hazards.room import capacity
from csi_ghost.kube.objects import Attachment, Cluster
from csi_ghost.proxmox.vms import Entry, VmConfig, VmId, VmStatus
from csi_ghost.volumes import Drive, Slot, VolumeId, attachment_name


def csi_slots(vm: VmId, config: VmConfig, cluster: Cluster) -> frozenset[Slot]:
    return frozenset(
        entry.slot
        for entry in config.entries.values()
        for drive in entry.drives
        if (drive.volume in cluster.volumes or _looks_like_csi(drive, entry.slot, vm.vmid))
        and not entry.is_quarantined
    )


def _looks_like_csi(drive: Drive, slot: Slot, vmid: int) -> bool:
    """For a disk with no PV. A static PV's disk may have any name, but bears the driver's wwn."""
    volume = drive.volume
    return volume is not None and (
        volume.is_named_like_a_claim(vmid)
        or (drive.wwn == slot.driver_wwn and not volume.is_owned_by(vmid))
    )


def disk_findings(vm: NodeVm, cluster: Cluster) -> Iterator[Finding]:
    return _Comparison(vm).findings()


class _Comparison:
    def __init__(self, vm: NodeVm) -> None:
        self._vm = vm
        self._attached = {va.volume for va in vm.attachments if va.volume}
        self._claimants: dict[Slot | None, list[Attachment]] = defaultdict(list)
        for va in vm.attachments:
            self._claimants[va.slot].append(va)
        self._entries: dict[VolumeId | None, list[Entry]] = defaultdict(list)
        self._quarantined: set[Slot] = set()
        for entry in vm.config.entries.values():
            if entry.is_quarantined:
                self._quarantined.add(entry.slot)
                continue
            for drive in entry.drives:
                self._entries[drive.volume].append(entry)

    def findings(self) -> Iterator[Finding]:
        for entry in self._vm.config.entries.values():
            if entry.slot not in self._quarantined:
                yield from self._of_entry(entry)
        for va in self._vm.attachments:
            if va.volume and va.is_settled:
                for finding in self._of_attachment(va.volume, va.slot):
                    yield replace(finding, attachment_uid=va.uid, attachment=va.name)
        yield from self._duplicates()
        yield from self._limit()

    def _finding(
        self,
        kind: Kind,
        detail: str,
        slot: Slot | None = None,
        volume: VolumeId | None = None,
        cause: str = "",
    ) -> Finding:
        return Finding(kind, detail, self._vm.vm.id, self._vm.node.name, slot, volume, cause=cause)

    def _of_entry(self, entry: Entry) -> Iterator[Finding]:
        slot, volume = entry.slot, entry.drive.volume
        if conflict := self._conflict(entry):
            yield conflict
        if not volume or slot not in self._vm.csi_slots or self._has_attachment(volume, slot):
            return
        if volume in self._vm.node.volumes_in_use:
            detail = "It has no VolumeAttachment, yet the Node lists it as in use or attached."
            yield self._finding(Kind.IN_USE_WITHOUT_ATTACHMENT, detail, slot, volume)
        elif not conflict:
            detail, cause = _describe_ghost(entry)
            yield self._finding(Kind.GHOST, detail, slot, volume, cause)

    def _conflict(self, entry: Entry) -> Finding | None:
        held = entry.drive

        def conflict(detail: str, cause: Cause, va: Attachment | None) -> Finding:
            finding = self._finding(Kind.SLOT_CONFLICT, detail, entry.slot, held.volume, cause)
            return replace(finding, attachment=va.name) if va else finding

        if entry.replacement and entry.slot in self._vm.csi_slots:
            detail = f"The slot holds {held.file} while {entry.replacement.file} is pending in it."
            wronged = (va for va in self._claimants[entry.slot] if va.volume != held.volume)
            return conflict(detail, Cause.PENDING_REPLACEMENT, next(wronged, None))
        for va in self._claimants[entry.slot]:
            # The driver may refill a slot a moment before the old VolumeAttachment is gone.
            is_handover = va.deleted_at is not None and held.volume in self._attached
            if va.volume and va.volume != held.volume and not is_handover:
                detail = f"Kubernetes expects {va.volume} in this slot, which holds {held.file}."
                is_csi = entry.slot in self._vm.csi_slots
                return conflict(detail, Cause.OTHER_VOLUME if is_csi else Cause.NOT_CSI, va)
        return None

    def _has_attachment(self, volume: VolumeId, slot: Slot) -> bool:
        """In any state. An attachment whose PV is gone is matched by its slot or its name."""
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
        if expected in self._quarantined:
            detail = "Kubernetes takes it to be attached, but its slot is quarantined."
            yield self._finding(Kind.MISSING_DISK, detail, expected, volume, Cause.QUARANTINED)
        elif not entries:
            is_going = bool(self._entries[volume])
            state = "being removed from" if is_going else "not in"
            detail = f"Kubernetes takes it to be attached, but it is {state} the VM."
            cause = Cause.PENDING_DELETE if is_going else Cause.ABSENT
            yield self._finding(Kind.MISSING_DISK, detail, expected, volume, cause)
        elif not current:
            detail = "Kubernetes takes it to be attached, but its hot-plug is only pending."
            yield self._finding(Kind.HALF_ATTACHED, detail, entries[0].slot, volume)
        elif in_qemu is not None and in_qemu.keys().isdisjoint(current):
            detail = "Kubernetes and the VM's config have it attached, but QEMU does not."
            yield self._finding(Kind.NOT_IN_QEMU, detail, current[0], volume)

    def _duplicates(self) -> Iterator[Finding]:
        for volume, entries in self._entries.items():
            if volume and len(entries) > 1 and not entries[0].drive.is_cdrom:
                detail = f"It is in {' and '.join(str(entry.slot) for entry in entries)} at once."
                is_csi = any(entry.slot in self._vm.csi_slots for entry in entries)
                is_own = volume.is_owned_by(self._vm.vm.id.vmid)
                cause = "" if is_csi and not is_own else Cause.NOT_CSI
                yield self._finding(Kind.DUPLICATE_SLOT, detail, entries[-1].slot, volume, cause)

    def _limit(self) -> Iterator[Finding]:
        limit = self._vm.node.attach_limit
        usable = capacity(self._vm)
        if limit is not None and limit > usable:
            detail = f"The scheduler may place {limit} volumes here, but only {usable} can fit."
            yield self._finding(Kind.LIMIT_EXCEEDS_SLOTS, detail)


def _describe_ghost(entry: Entry) -> tuple[str, str]:
    if entry.pending_delete:
        detail = "It has no VolumeAttachment. Its removal is pending, so `qm config` hides it."
        return detail, Cause.PENDING_DELETE
    if entry.pending_add:
        return "It has no VolumeAttachment, and its hot-plug never finished.", Cause.PENDING_ADD
    return "It takes a slot but has no VolumeAttachment.", ""
