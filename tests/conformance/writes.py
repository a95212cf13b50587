"""The checks that change the scratch VM. Each starts with an empty slot, and is undone after."""

import re

from tests.conformance.reads import uses_blockdev
from tests.conformance.scratch import Scratch
from tests.conformance.target import SkippedError, expect

PLACEHOLDER = "none,media=cdrom,serial=csi-ghost"
_STALE = "0" * 40


def plug(scratch: Scratch) -> None:
    """Setting a slot plugs the disk, and changes the digest"""
    digest = scratch.vm.digest()
    scratch.plug()
    expect((set(scratch.row()), scratch.is_in_qemu()), ({"value"}, True), "the row, and in QEMU")
    expect(scratch.vm.digest() == digest, False, "the digest is the same")


def stale_digest(scratch: Scratch) -> None:
    """A delete, revert or set with a stale digest is refused, and writes nothing"""
    vm, slot = scratch.vm, scratch.slot
    volid, rows = scratch.plug(), vm.rows()
    for change in ({"delete": slot}, {"revert": slot}, {slot: volid}):
        vm.put(digest=_STALE, **change).expect(500, "checksum miss?match")
    expect(vm.rows(), rows, "the config")


def absent_key(scratch: Scratch) -> None:
    """Deleting or reverting an empty slot gets 200, and deleting an unknown one 400"""
    scratch.vm.put(delete=scratch.slot).expect(200)
    scratch.vm.put(revert=scratch.slot).expect(200)
    scratch.vm.put(delete="scsi31").expect(400, "unknown option")


def unplug(scratch: Scratch) -> None:
    """A delete unplugs the disk and keeps its data"""
    volid = scratch.plug()
    scratch.vm.put(delete=scratch.slot).expect(200)
    expect((scratch.row(), scratch.is_in_qemu()), ({}, False), "the row, and in QEMU")
    path = f"/nodes/{scratch.vm.host}/storage/{scratch.storage}/content"
    volids = [row["volid"] for row in scratch.vm.target.get(path, vmid=scratch.vm.vmid)]
    expect(volid in volids, True, "the volume is on its storage")


def clean_unplug(scratch: Scratch) -> None:
    """A delete that succeeds leaves no block node and no controller"""
    vm, slot = scratch.vm, scratch.slot
    vm.need("Sys.Audit")

    def traces() -> tuple[bool, bool]:
        node, controller = f"drive-{slot}: ", f'id "virtio{slot}"'
        return node in vm.monitor("info block -n"), controller in vm.monitor("info pci")

    scratch.plug()
    has_controller = scratch.before.get("scsihw") == {"value": "virtio-scsi-single"}
    expect(traces(), (uses_blockdev(vm), has_controller), "its node and controller before")
    vm.put(delete=slot).expect(200)
    expect(traces(), (False, False), "its node and controller after")


def hidden(scratch: Scratch) -> None:
    """A delete that is not carried out hides the slot from `config`, but not from `pending`"""
    vm, slot = scratch.vm, scratch.slot
    drive = _defer_a_delete(scratch)
    expect(scratch.row(), {"value": drive, "delete": 1}, "the row")
    shown = (slot in vm.get("config"), slot in vm.get("config", current=1), scratch.is_in_qemu())
    expect(shown, (False, True, True), "in the default view, the current one and QEMU")


def revert(scratch: Scratch) -> None:
    """`revert` puts a hidden slot back, and leaves QEMU alone"""
    drive = _defer_a_delete(scratch)
    scratch.vm.put(revert=scratch.slot).expect(200)
    expect((scratch.row(), scratch.is_in_qemu()), ({"value": drive}, True), "the row, and in QEMU")


def replace(scratch: Scratch) -> None:
    """Setting another volume in an occupied slot replaces its disk without asking"""
    first, second = scratch.plug(), scratch.plug()
    expect((first == second, set(scratch.row())), (False, {"value"}), "the same volume, the row")


def protection(scratch: Scratch) -> None:
    """A protected VM refuses a delete, and writes nothing"""
    scratch.vm.need("VM.Config.Options")
    scratch.plug()
    scratch.vm.put(protection=1).expect(200)
    scratch.vm.put(delete=scratch.slot).expect(500, "protection mode enabled")
    expect(set(scratch.row()), {"value"}, "the row")


def placeholder_in_empty_slot(scratch: Scratch) -> None:
    """The placeholder gets 400 and stays pending, where `config` shows it; a delete removes it"""
    _set_placeholder(scratch)
    expect((scratch.row(), scratch.is_in_qemu()), ({"pending": PLACEHOLDER}, False), "the slot")
    expect(scratch.vm.get("config").get(scratch.slot), PLACEHOLDER, "the default view")
    scratch.vm.put(delete=scratch.slot).expect(200)
    expect(scratch.row(), {}, "the row")


def placeholder_over_disk(scratch: Scratch) -> None:
    """The placeholder over a disk leaves its entry and QEMU alone"""
    scratch.vm.need("VM.Config.CDROM")
    scratch.plug()
    row = scratch.row() | {"pending": PLACEHOLDER}
    _set_placeholder(scratch)
    expect((scratch.row(), scratch.is_in_qemu()), (row, True), "the row, and in QEMU")


def placeholder_boot(scratch: Scratch) -> None:
    """The placeholder queues its slot into `boot`, and `revert=boot` undoes only that"""
    _set_placeholder(scratch)
    boot = scratch.before["boot"]
    queued = boot | {"pending": f"{boot['value']};{scratch.slot}"}
    expect(scratch.vm.rows()["boot"], queued, "boot")
    scratch.vm.put(revert="boot").expect(200)
    expect((scratch.vm.rows()["boot"], set(scratch.row())), (boot, {"pending"}), "boot, the row")


def absent_boot_device(scratch: Scratch) -> None:
    """A boot order that names an absent device gets 500, and nothing is written"""
    vm, rows = scratch.vm, scratch.vm.rows()
    vm.put(boot=f"order={scratch.slot}").expect(500, "invalid bootorder")
    # Only `qm create` makes such an order, so most VMs cannot show that a revert meets it too.
    if _boots_from_nothing(scratch):
        vm.put(revert="boot").expect(500, "invalid bootorder")
    expect(vm.rows(), rows, "the config")


def set_again(scratch: Scratch) -> None:
    """Setting the same value again plugs a disk that is only pending"""
    _need_hotplug_option(scratch)
    scratch.vm.put(hotplug="network,usb").expect(200)
    scratch.set(f"{scratch.storage}:1,backup=0").expect(200)
    scratch.vm.put(hotplug="network,disk,usb").expect(200)
    expect((set(scratch.row()), scratch.is_in_qemu()), ({"pending"}, False), "the slot before")
    scratch.set(scratch.row()["pending"]).expect(200)
    expect((set(scratch.row()), scratch.is_in_qemu()), ({"value"}, True), "the slot after")


def no_image_lock(scratch: Scratch) -> None:
    """Nothing stops a volume that QEMU holds from being plugged a second time"""
    second = scratch.another("scsi", 30)
    second.set(f"{scratch.plug()},backup=0").expect(200)
    expect((scratch.is_in_qemu(), second.is_in_qemu()), (True, True), "both slots in QEMU")


def other_buses(scratch: Scratch) -> None:
    """A VirtIO disk is plugged and shows in the status, and a SATA disk stays pending"""
    virtio, sata = scratch.another("virtio", 6), scratch.another("sata", 6)
    virtio.plug()
    expect((set(virtio.row()), virtio.is_in_qemu()), ({"value"}, True), virtio.slot)
    sata.set(f"{scratch.storage}:1,backup=0").expect(200)
    expect((set(sata.row()), sata.is_in_qemu()), ({"pending"}, False), sata.slot)


def booleans(scratch: Scratch) -> None:
    """A boolean inside a property string is stored as it was typed"""
    scratch.vm.need("VM.Config.Options")
    for typed in ("enabled=true", "on", "enabled=yes"):
        scratch.vm.put(agent=typed).expect(200)
        expect(scratch.vm.get("config").get("agent"), typed, "agent")


def _boots_from_nothing(scratch: Scratch) -> bool:
    order = scratch.before.get("boot", {}).get("value", "").partition("order=")[2]
    return any(device not in scratch.before for device in re.findall("[^;,]+", order))


def _need_hotplug_option(scratch: Scratch) -> None:
    scratch.vm.need("VM.Config.HWType")
    if {"cpu", "memory"} & set(str(scratch.before.get("hotplug", {}).get("value")).split(",")):
        raise SkippedError("with CPU or memory hot-plug, `hotplug` cannot change while it runs")


def _defer_a_delete(scratch: Scratch) -> str:
    """Without disk hot-plug a delete stays pending, as it does after a failed unplug."""
    _need_hotplug_option(scratch)
    scratch.plug()
    drive = scratch.row()["value"]
    scratch.vm.put(hotplug="network,usb").expect(200)
    scratch.vm.put(delete=scratch.slot).expect(200)
    return drive


def _set_placeholder(scratch: Scratch) -> None:
    scratch.vm.need("VM.Config.CDROM")
    if not scratch.before.get("boot", {}).get("value", "").startswith("order="):
        raise SkippedError("the VM has no `boot: order=`")
    if _boots_from_nothing(scratch):
        raise SkippedError("the VM's boot order names an absent device")
    scratch.set(PLACEHOLDER).expect(400, "hotplug problem")


CHECKS = (
    plug,
    stale_digest,
    absent_key,
    unplug,
    clean_unplug,
    hidden,
    revert,
    replace,
    protection,
    placeholder_in_empty_slot,
    placeholder_over_disk,
    placeholder_boot,
    absent_boot_device,
    set_again,
    no_image_lock,
    other_buses,
    booleans,
)
