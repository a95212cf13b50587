"""What we know of a VM."""

from collections.abc import Mapping

from msgspec import Struct

from csi_ghost.volumes import Drive, Slot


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


class VmConfig(Struct, frozen=True):
    """The current and the pending config, from a single read."""

    digest: str
    entries: Mapping[Slot, Entry]
    name: str
    uuid: str
    lock: str
    boot_slots: frozenset[Slot]
    is_protected: bool
    is_template: bool
    hotplugs_disks: bool


class VmStatus(Struct, frozen=True):
    """`writes` has a counter for each slot that QEMU holds. It is None if QEMU did not answer."""

    state: str
    writes: Mapping[Slot, int] | None

    @property
    def is_running(self) -> bool:
        return self.state == "running"
