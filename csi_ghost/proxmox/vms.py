"""What we know of a VM."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from msgspec import Struct

from csi_ghost.volumes import Drive, Slot, VolumeId

# The guest's mount points, by the slot of their disk.
Mounts: TypeAlias = Mapping[Slot, Sequence[str]]


class VmId(Struct, frozen=True, order=True):
    region: str
    vmid: int

    def __str__(self) -> str:
        return f"VM {self.vmid} in {self.region}"


class Vm(Struct, frozen=True):
    """A row of the cluster's listing."""

    id: VmId
    host: str
    name: str


class Entry(Struct, frozen=True, gc=False):
    """An occupied slot. `drive` is the current value, or the pending one if there is no other."""

    slot: Slot
    drive: Drive
    pending_add: bool = False
    pending_delete: bool = False
    replacement: Drive | None = None

    @property
    def drives(self) -> tuple[Drive, ...]:
        return (self.drive, self.replacement) if self.replacement else (self.drive,)

    @property
    def is_plain(self) -> bool:
        """It is current, and no change of it is pending."""
        return not (self.pending_add or self.pending_delete or self.replacement)

    @property
    def is_quarantined(self) -> bool:
        """Our placeholder is what the driver sees here, current or pending."""
        return (self.replacement or self.drive).is_placeholder

    @property
    def was_let_go(self) -> bool:
        """The driver has asked for its removal, or has since chosen its slot for another disk."""
        waiting = self.replacement
        return self.pending_delete or (waiting is not None and waiting.wwn == self.slot.driver_wwn)

    @property
    def is_leaving(self) -> bool:
        """It is hidden by a pending removal, or covered by our placeholder. A start drops it."""
        return self.pending_delete or self.is_quarantined


class VmConfig(Struct, frozen=True):
    """The current and the pending config, from a single read.

    `boot_order` is the current `order=`, and None for the legacy form or no `boot` at all.
    `pending_boot` is the raw pending value, which is empty if the key's removal is pending.
    `other_disks` are the keys and volumes of the other buses, such as `virtio1`, pending or not.
    """

    digest: str
    entries: Mapping[Slot, Entry]
    name: str
    uuid: str
    lock: str
    boot_slots: frozenset[Slot]
    is_protected: bool
    is_template: bool
    hotplugs_disks: bool
    boot_order: tuple[str, ...] | None = None
    pending_boot: str | None = None
    scsihw: str = "lsi"
    has_agent: bool = False
    other_disks: tuple[tuple[str, VolumeId], ...] = ()
    absent_boot_devices: tuple[str, ...] = ()
    hotplug: str = "1"

    @property
    def hotplug_with_disks(self) -> str:
        """The value of `hotplug` that adds disks and keeps the VM's other features."""
        if self.hotplugs_disks:
            return self.hotplug
        return ",".join([*re.findall(r"[a-z]+", self.hotplug), "disk"])

    @property
    def shares_controller(self) -> bool:
        return self.scsihw != "virtio-scsi-single"

    @property
    def volumes(self) -> set[VolumeId]:
        """On every bus, current or pending."""
        scsi = (drive.volume for entry in self.entries.values() for drive in entry.drives)
        return {volume for volume in scsi if volume} | {volume for _, volume in self.other_disks}


class VmStatus(Struct, frozen=True):
    """`writes` has a counter for each slot that QEMU holds. It is None if QEMU did not answer.

    `idle` has the seconds since each slot's last read or write, for those that had one.
    """

    state: str
    writes: Mapping[Slot, int] | None
    idle: Mapping[Slot, float] = {}

    @property
    def is_running(self) -> bool:
        return self.state == "running"


class QemuView(Struct, frozen=True):
    """What QEMU's monitor shows.

    `attached` has the file that is open in each slot. Of the slots with no disk, those in `leaked`
    still have a block node, and those in `leftover` a controller. A shared controller with no disk
    at all is left over in every slot.
    """

    attached: Mapping[Slot, str]
    leaked: frozenset[Slot]
    leftover: frozenset[Slot]
    has_shared_controller: bool = False
