"""A PUT of a VM's config, in the order of qemu-server's checks, and the errors it can end in."""

import itertools
from contextlib import suppress
from dataclasses import dataclass, field

from simulator.access import Account
from simulator.drives import NO_MEDIUM, is_cdrom, is_drive, owner_of, volid_of
from simulator.region import Region
from simulator.storage import Image
from simulator.vm import HotplugError, Vm
from simulator.witness import Witness


class ProxmoxError(Exception):
    def __init__(
        self, status: int, reason: str, errors: dict[str, str] | None = None, delay: float = 0
    ) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.errors = errors
        self.delay = delay


def invalid(errors: dict[str, str], delay: float = 0) -> ProxmoxError:
    return ProxmoxError(400, "Parameter verification failed.", errors, delay)


def require(account: Account, privileges: str, path: str) -> None:
    """Any one of `privileges` will do. Bars separate them, as in Proxmox's message."""
    if account.privileges(path).isdisjoint(privileges.split("|")):
        raise ProxmoxError(403, f"Permission check failed ({path}, {privileges})")


def require_volume(account: Account, volid: str) -> None:
    storage = f"/storage/{volid.partition(':')[0]}"
    if not account.may("Datastore.Allocate", storage):
        require(account, "Datastore.Audit", storage)
        require(account, "VM.Config.Disk", f"/vms/{owner_of(volid)}")


def find_vm(region: Region, host: str, vmid: int, kind: str = "qemu") -> Vm:
    """A VM that has moved and one that is gone give the same error."""
    vm = region.vms.get(vmid)
    if vm is None or vm.host != host or vm.kind != kind:
        folder = "qemu-server" if kind == "qemu" else "lxc"
        path = f"nodes/{host}/{folder}/{vmid}.conf"
        raise ProxmoxError(500, f"Configuration file '{path}' does not exist")
    return vm


@dataclass
class Update:
    region: Region
    witness: Witness
    account: Account
    host: str
    vmid: int
    keys: list[str]  # to delete
    digest: str
    force: bool
    sent_at: float
    holding: Vm | None = None  # the VM whose file lock a begun update holds
    values: dict[str, str] = field(default_factory=dict)
    reverts: list[str] = field(default_factory=list)

    def run(self) -> None:
        vm = self._check()
        with self.witness.watching(vm):
            self._queue(vm)
            self._apply(vm)

    def begin(self) -> None:
        """Go as far as the pending delete, and leave the unplug to `land`."""
        vm = self._check()
        with self.witness.watching(vm):
            self._queue(vm)
        vm.file_locked = True
        self.holding = vm

    def land(self) -> None:
        """Finish with nobody left to hear the outcome."""
        with suppress(ProxmoxError):
            if self.holding is None:
                self.run()
                return
            self.holding.file_locked = False
            with self.witness.watching(self.holding):
                self._apply(self.holding)

    def _check(self) -> Vm:
        vm = find_vm(self.region, self.host, self.vmid)
        if vm.file_locked or vm.driver_task:
            path = f"/var/lock/qemu-server/lock-{vm.vmid}.conf"
            raise ProxmoxError(500, f"can't lock file '{path}' - got timeout", delay=10)
        if self.digest and self.digest != vm.digest():
            word = "missmatch" if self.region.old_errors else "mismatch"
            raise ProxmoxError(500, f"checksum {word} (file change by other user?)")
        if "lock" in vm.config:
            raise ProxmoxError(500, f"VM is locked ({vm.config['lock']})")
        if not self.region.quorate:
            path = f"/etc/pve/nodes/{vm.host}/qemu-server/{vm.vmid}.conf.tmp.1234"
            raise ProxmoxError(500, f"unable to open file '{path}' - Permission denied")
        return vm

    def _queue(self, vm: Vm) -> None:
        """A revert is a set of the current value or, if there is none, a delete."""
        self.values |= {key: str(vm.config[key]) for key in self.reverts if key in vm.config}
        self.keys += [key for key in self.reverts if key not in vm.config]
        for key in self.keys:
            if (value := vm.config.get(key, vm.pending.get(key))) is None:
                continue
            if is_drive(key):
                if vm.config.get("protection") in (1, "1"):
                    raise ProxmoxError(500, f"can't remove drive '{key}' - protection mode enabled")
                self._require_drive(value)
            if key.startswith("unused"):
                self._delete_unused(vm, key)
            else:
                vm.queue_delete(key, force=self.force)
        for key, value in self.values.items():
            if key == "boot":
                self._check_boot_order(vm, value)
            vm.queue_add(key, self._admit(vm, key, value) if is_drive(key) else value)

    def _check_boot_order(self, vm: Vm, boot: str) -> None:
        """`qm create` makes no such check, so the order that a revert sets again may fail it."""
        for device in filter(None, boot.partition("order=")[2].split(";")):
            if device in self.keys or device not in (*vm.config, *vm.pending, *self.values):
                raise ProxmoxError(500, f"invalid bootorder: device '{device}' does not exist'")

    def _require_drive(self, drive: object) -> None:
        privilege = "VM.Config.CDROM" if is_cdrom(drive) else "VM.Config.Disk"
        require(self.account, privilege, f"/vms/{self.vmid}")

    def _admit(self, vm: Vm, slot: str, drive: str) -> str:
        """The entry as it will be written. `storage:N` makes a new volume of N GiB."""
        if slot in vm.config:
            self._require_drive(vm.config[slot])
        self._require_drive(drive)
        volid = volid_of(drive)
        storage, _, name = volid.partition(":")
        if name.isdecimal():
            require(self.account, "Datastore.AllocateSpace", f"/storage/{storage}")
            return f"{drive.replace(volid, self._allocate(vm, storage, int(name)))},size={name}G"
        if volid != NO_MEDIUM:
            require_volume(self.account, volid)
            if not vm.storage.has(volid, vm.host):
                raise ProxmoxError(500, f"volume '{volid}' does not exist")
        return drive

    def _allocate(self, vm: Vm, storage: str, gibibytes: int) -> str:
        taken = {*vm.storage.images, *map(volid_of, (*vm.config.values(), *vm.pending.values()))}
        names = (f"{storage}:vm-{vm.vmid}-disk-{index}" for index in itertools.count())
        volid = next(name for name in names if name not in taken)
        vm.storage.add(volid, Image(vm.host, vm.clock(), gibibytes << 30))
        return volid

    def _delete_unused(self, vm: Vm, key: str) -> None:
        volid = volid_of(vm.config[key])
        try:
            vm.deallocate(volid, self._may_destroy)
        except HotplugError as error:
            raise ProxmoxError(500 if self._may_destroy(volid) else 403, str(error)) from None
        del vm.config[key]

    def _apply(self, vm: Vm) -> None:
        if errors := vm.apply_pending([*self.keys, *self.values], self._may_destroy):
            raise invalid(errors, vm.seconds_waited)

    def _may_destroy(self, volid: str) -> bool:
        return self.account.may("Datastore.AllocateSpace", f"/storage/{volid.partition(':')[0]}")
