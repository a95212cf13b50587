"""What an operator does to a whole VM. Each goes by the config's current entries, stale or not.

Each raises HotplugError where Proxmox's task fails.
"""

from collections import Counter
from typing import TYPE_CHECKING

from simulator.drives import NO_MEDIUM, is_cdrom, is_slot, volid_of
from simulator.qemu import HotplugError
from simulator.storage import format_of

if TYPE_CHECKING:
    from simulator.vm import Vm


def start(vm: "Vm") -> None:
    """Pending changes come first, so a hidden or covered entry is gone before QEMU starts."""
    if vm.running:
        return
    vm.apply_pending()
    entries = _current(vm)
    _require_volumes(vm, entries)
    vm.running = True
    for slot, volid in entries.items():
        vm.qemu.add_device(slot, volid, by_client=(slot, volid) in vm.revived_entries)


def snapshot(vm: "Vm", name: str) -> None:
    """Nothing locks an image, so two writers of one qcow2 file undo each other's metadata."""
    disks = {slot: volid for slot, volid in _current(vm).items() if not is_cdrom(vm.config[slot])}
    if not all(map(vm.storage.can_snapshot, disks.values())):
        raise HotplugError("snapshot feature is not available")
    _require_volumes(vm, disks)
    for volid, entries in Counter(disks.values()).items():
        has_two_writers = (vm.running and entries > 1) or vm.other_holders(volid)
        if has_two_writers and format_of(volid) == "qcow2":
            vm.storage.corrupted.add(volid)
    vm.snapshots[name] = dict(vm.config)
    vm.config["parent"] = name


def migrate(vm: "Vm", host: str) -> None:
    """The target's QEMU is built from the config, and exits if the source has more devices.

    Local volumes that the config names are copied along.
    """
    entries, qemu = _current(vm), vm.qemu
    leftovers = qemu.bare_controllers - entries.keys()
    is_shared_in_use = not qemu.has_own_controllers and any(s[:4] == "scsi" for s in entries)
    if leftovers and not is_shared_in_use:
        raise HotplugError("online migrate failure - aborting")
    for volid in vm.disks().values():
        vm.storage.bring(volid, host)
    vm.host = host


def _current(vm: "Vm") -> dict[str, str]:
    return {key: volid_of(drive) for key, drive in vm.config.items() if is_slot(key)}


def _require_volumes(vm: "Vm", entries: dict[str, str]) -> None:
    for volid in entries.values():
        if volid != NO_MEDIUM and not vm.storage.has(volid, vm.host):
            raise HotplugError(f"volume '{volid}' does not exist")
