"""A PUT of a VM's config, in the order of qemu-server's checks, and the errors it can end in."""

from contextlib import suppress
from dataclasses import dataclass

from simulator.access import Account
from simulator.drives import is_drive, volid_of
from simulator.region import Region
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


def invalid(errors: dict[str, str]) -> ProxmoxError:
    return ProxmoxError(400, "Parameter verification failed.", errors)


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
    keys: list[str]
    digest: str
    force: bool
    sent_at: float
    holding: Vm | None = None  # the VM whose file lock a begun update holds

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
        for key in self.keys:
            if key not in vm.config and key not in vm.pending:
                continue
            if is_drive(key) and vm.config.get("protection") in (1, "1"):
                raise ProxmoxError(500, f"can't remove drive '{key}' - protection mode enabled")
            if key.startswith("unused"):
                self._delete_unused(vm, key)
            else:
                vm.queue_delete(key, force=self.force)

    def _delete_unused(self, vm: Vm, key: str) -> None:
        volid = volid_of(vm.config[key])
        try:
            vm.deallocate(volid, self._may_destroy)
        except HotplugError as error:
            raise ProxmoxError(500 if self._may_destroy(volid) else 403, str(error)) from None
        del vm.config[key]

    def _apply(self, vm: Vm) -> None:
        if errors := vm.apply_pending(self.keys, self._may_destroy):
            raise invalid(errors)

    def _may_destroy(self, volid: str) -> bool:
        return self.account.may("Datastore.AllocateSpace", f"/storage/{volid.partition(':')[0]}")
