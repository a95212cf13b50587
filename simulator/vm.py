"""A VM as qemu-server keeps it: a config file, and a QEMU process that may disagree with it."""

import hashlib
import itertools
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from simulator.drives import DRIVER_SLOTS, csi_drive, is_drive, owner_of, volid_of

Config = dict[str, str | int]
DiskState = Literal["plain", "hidden", "pending-add"]
UnplugFault = Literal["timeout", "timeout-after", "busy"]


class HotplugError(Exception):
    pass


@dataclass(eq=False)
class Device:
    """A disk that QEMU holds."""

    volid: str
    mounted: bool = False
    writing_since: float | None = None
    written_before: float = 0

    def seconds_written(self, now: float) -> float:
        return self.written_before + (0 if self.writing_since is None else now - self.writing_since)

    def use(self, now: float, *, mounted: bool, writing: bool = False) -> None:
        self.written_before = self.seconds_written(now)
        self.writing_since = now if writing else None
        self.mounted = mounted


@dataclass(eq=False)
class Vm:
    """Tests set the fields directly. `lock`, `protection` and `hotplug` are keys of `config`."""

    region: str
    vmid: int
    host: str
    mutex: threading.RLock = field(repr=False)
    clock: Callable[[], float] = field(repr=False)
    kind: Literal["qemu", "lxc"] = "qemu"
    running: bool = True
    config: Config = field(default_factory=dict, repr=False)  # the main section
    pending: Config = field(default_factory=dict, repr=False)
    deletes: dict[str, bool] = field(default_factory=dict, repr=False)  # key -> forced
    snapshots: dict[str, Config] = field(default_factory=dict, repr=False)
    devices: dict[str, Device] = field(default_factory=dict, repr=False)
    destroyed: list[str] = field(default_factory=list, repr=False)

    # Until cleared. "timeout" strikes before the device goes, the other two after.
    unplug_fault: UnplugFault | None = None
    plug_fails: bool = False
    monitor_stuck: bool = False
    file_locked: bool = False
    # The next PUT gets a 596. "begun" has written its pending delete and holds the file lock;
    # "queued" has not even checked its digest. Both wait for World.land_late_puts().
    late_put: Literal["begun", "queued"] | None = None
    # The rest of the driver's current operation, which holds the file lock.
    driver_task: Callable[[], dict[str, str]] | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return str(self.config.get("name") or self.config.get("hostname") or f"VM {self.vmid}")

    @property
    def boot_order(self) -> list[str]:
        return str(self.config.get("boot", "")).removeprefix("order=").split(";")

    @property
    def hotplugs_disks(self) -> bool:
        features = str(self.config.get("hotplug", "1"))
        return features == "1" or "disk" in features.split(",")

    def digest(self) -> str:
        """A hash of the content and not a counter: the same file gives the same digest again."""
        sections: list[Mapping[str, object]] = [self.config, self.pending, self.deletes]
        sections += self.snapshots.values()
        text = repr([list(self.snapshots), *(sorted(section.items()) for section in sections)])
        return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()

    def default_view(self) -> Config:
        """The config as if every pending change had been made, which is what the driver reads."""
        view = self.config | self.pending
        for key in self.deletes:
            view.pop(key, None)
        return view

    def disks(self) -> dict[str, str]:
        """Volume ids by scsi slot, hidden and pending ones included."""
        with self.mutex:
            return {
                key: volid_of(drive)
                for key, drive in (self.pending | self.config).items()
                if key.startswith("scsi") and is_drive(key)
            }

    def slot_of(self, volid: str) -> str | None:
        return next((slot for slot, held in self.disks().items() if held == volid), None)

    def empty_slot(self) -> str:
        for slot in DRIVER_SLOTS:
            if slot not in self.config and slot not in self.pending:
                return slot
        raise ValueError(f"VM {self.vmid} has no empty slot")

    def add_disk(
        self,
        volid: str,
        slot: str | None = None,
        *,
        state: DiskState = "plain",
        options: str | None = None,
    ) -> str:
        """Put a disk in place with no questions asked. `options` replaces the driver's own."""
        with self.mutex:
            slot = slot or self.empty_slot()
            drive = csi_drive(volid, slot) if options is None else f"{volid},{options}".rstrip(",")
            if state == "pending-add":
                self.pending[slot] = drive
                return slot
            self.config[slot] = drive
            if self.running:
                self.devices[slot] = Device(volid)
            if state == "hidden":
                self.deletes[slot] = False
            return slot

    def remove_disk(self, slot: str) -> None:
        """Take a disk out of the config and QEMU with no questions asked."""
        with self.mutex:
            for section in (self.config, self.pending, self.deletes, self.devices):
                section.pop(slot, None)

    def mount(self, slot: str, *, writing: bool = False) -> None:
        with self.mutex:
            self.devices[slot].use(self.clock(), mounted=True, writing=writing)

    def unmount(self, slot: str) -> None:
        with self.mutex:
            self.devices[slot].use(self.clock(), mounted=False)

    def migrate(self, host: str) -> None:
        self.host = host

    def snapshot(self, name: str) -> None:
        with self.mutex:
            self.snapshots[name] = dict(self.config)
            self.config["parent"] = name

    def stop(self, *, apply_pending: bool = True) -> None:
        """Stop through the API or, without `apply_pending`, as a crash would."""
        with self.mutex:
            self.running = False
            self.devices.clear()
            if apply_pending:
                self.apply_pending()

    def start(self) -> None:
        with self.mutex:
            if self.running:
                return
            self.apply_pending()
            self.running = True
            self.devices = {slot: Device(volid) for slot, volid in self.disks().items()}

    def queue_add(self, slot: str, drive: str) -> None:
        self.deletes.pop(slot, None)
        self.pending.pop(slot, None)
        if self.config.get(slot) != drive:
            self.pending[slot] = drive

    def queue_delete(self, key: str, *, force: bool = False) -> None:
        self.pending.pop(key, None)
        if key in self.config:
            self.deletes[key] = force
        if key in self.boot_order:
            self.pending["boot"] = "order=" + ";".join(k for k in self.boot_order if k != key)

    def apply_pending(
        self, keys: Iterable[str] = (), may_destroy: Callable[[str], bool] = lambda _: True
    ) -> dict[str, str]:
        """Carry out the pending changes of `keys`, or everyone's if stopped. Errors by key."""
        if not self.running:
            keys = [*self.deletes, *self.pending]
        errors = {}
        for key in keys:
            if self.running and not (is_drive(key) and self.hotplugs_disks):
                continue
            try:
                if key in self.deletes:
                    self._delete(key, may_destroy)
                elif key in self.pending:
                    self._add(key)
            except HotplugError as error:
                stopped = f"unable to apply pending change {key} :"
                errors[key] = f"{'hotplug problem -' if self.running else stopped} {error}\n"
        return errors

    def deallocate(self, volid: str, may_destroy: Callable[[str], bool]) -> None:
        """Destroy the volume if this VM owns it."""
        if owner_of(volid) != self.vmid:
            return
        if not may_destroy(volid):
            storage = volid.partition(":")[0]
            raise HotplugError(
                f"Permission check failed (/storage/{storage}, Datastore.AllocateSpace)"
            )
        if any(volid in map(volid_of, section.values()) for section in self.snapshots.values()):
            raise HotplugError(f"unable to delete '{volid}' - volume is still in use (snapshot?)")
        self.destroyed.append(volid)

    def _add(self, key: str) -> None:
        volid = volid_of(self.pending[key])
        if is_drive(key) and key in self.config and volid_of(self.config[key]) != volid:
            self._unplug(key)
            self._keep_as_unused(volid_of(self.config.pop(key)))
        # Proxmox takes a device that already has this slot's id for the one it was to plug.
        if self.running and key not in self.devices:
            self._ask_monitor()
            if self.plug_fails:
                raise HotplugError(f"attempt to add duplicate property 'throttle-drive-{key}'")
            self.devices[key] = Device(volid)
        self.config[key] = self.pending.pop(key)

    def _delete(self, key: str, may_destroy: Callable[[str], bool]) -> None:
        if is_drive(key) and key in self.config:
            self._unplug(key)
            if self.deletes[key]:
                self.deallocate(volid_of(self.config[key]), may_destroy)
            else:
                self._keep_as_unused(volid_of(self.config[key]))
        self.config.pop(key, None)
        del self.deletes[key]

    def _keep_as_unused(self, volid: str) -> None:
        if owner_of(volid) == self.vmid:
            keys = (f"unused{index}" for index in itertools.count())
            self.config[next(key for key in keys if key not in self.config)] = volid

    def _unplug(self, slot: str) -> None:
        """Nothing here asks whether the guest has the disk mounted, and neither does Proxmox."""
        if not self.running:
            return
        self._ask_monitor(times_out=self.unplug_fault == "timeout")
        if slot not in self.devices:
            return
        if slot in self.boot_order:
            raise HotplugError(f"can't unplug bootdisk '{slot}'")
        del self.devices[slot]
        self._ask_monitor(times_out=self.unplug_fault == "timeout-after")
        if self.unplug_fault == "busy":
            raise HotplugError(
                f"error on hot-unplugging device 'virtio{slot}' - still busy in guest?"
            )

    def _ask_monitor(self, *, times_out: bool = False) -> None:
        if times_out or self.monitor_stuck:
            raise HotplugError(f"VM {self.vmid} qmp command 'query-pci' failed - got timeout")
