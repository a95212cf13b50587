"""What QEMU's human monitor and the guest agent print."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from simulator.drives import NO_MEDIUM, bus_of, lun_of, wwn
from simulator.storage import format_of
from simulator.vm import Vm

_STAGING = "/var/lib/kubelet/plugins/kubernetes.io/csi/csi.proxmox.sinextra.dev"
_DIRECT = "    Cache mode:       writeback, direct"
_THROTTLED = "    Cache mode:       writeback"
_ZEROES = "    Detect zeroes:    on"


def info(vm: Vm, command: str) -> str:
    if command == "info block":
        return _paragraphs(_backends(vm))
    if command == "info block -n":
        return _paragraphs(_nodes(vm))
    if command == "info pci":
        return "".join(f"{line}\r\n" for line in _pci(vm))
    return f"unknown command: '{command}'\r\n"


def _paragraphs(paragraphs: Iterator[list[str]]) -> str:
    return "\r\n".join("".join(f"{line}\r\n" for line in lines) for lines in paragraphs)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _image(vm: Vm, volid: str) -> dict[str, Any]:
    return {"driver": format_of(volid), "file": vm.storage.protocol(volid)}


def _filename(options: dict[str, Any]) -> str:
    """QEMU prints a node's options in place of a file name that would not say it all."""
    return options.get("file", options).get("filename") or f"json:{json.dumps(options)}"


def _described(options: dict[str, Any]) -> str:
    return f"{_filename(options)} ({options['driver']})"


def _throttle_node(slot: str, image: dict[str, Any]) -> str:
    options = {"throttle-group": f"throttle-drive-{slot}", "driver": "throttle", "file": image}
    return f"drive-{slot}: {_described(options)}"


def _backends(vm: Vm) -> Iterator[list[str]]:
    for slot, device in vm.devices.items():
        name = f"/machine/peripheral/{slot}/virtio-backend" if bus_of(slot) == "virtio" else slot
        attached = f"    Attached to:      {name}"
        if device.volid == NO_MEDIUM:
            tray = "    Removable device: not locked, tray closed"
            backend = slot if vm.qemu.uses_blockdev else f"drive-{slot}"
            yield [f"{backend}: [not inserted]", attached, tray]
            continue
        image = _image(vm, device.volid)
        if vm.qemu.uses_blockdev:
            yield [_throttle_node(slot, image), attached, _THROTTLED, _ZEROES]
        else:
            title = f"drive-{slot} (#block{lun_of(slot)}86): {_described(image)}"
            yield [title, attached, _DIRECT, _ZEROES]


def _nodes(vm: Vm) -> Iterator[list[str]]:
    for slot, volid in sorted(vm.qemu.nodes.items(), key=lambda node: -lun_of(node[0])):
        image = _image(vm, volid)
        if vm.qemu.uses_blockdev:
            name = _hash(slot + volid)[:30]
            yield [_throttle_node(slot, image), _THROTTLED, _ZEROES]
            yield [f"f{name}: {_described(image)}", _DIRECT, _ZEROES]
            yield [f"e{name}: {_described(image['file'])}", _DIRECT, _ZEROES]
        else:
            yield [f"#block{lun_of(slot)}86: {_described(image)}", _DIRECT, _ZEROES]
            yield [f"#block{lun_of(slot)}47: {_described(image['file'])}", _DIRECT]


def _address(vm: Vm, slot: str) -> tuple[int, int]:
    """The PCI bus and device of the slot's controller."""
    lun, bus = lun_of(slot), bus_of(slot)
    if bus == "virtio":
        return (0, 10 + lun) if lun < 6 else (2, lun - 5)
    if bus == "scsi":
        return (1, lun + 1) if vm.qemu.has_own_controllers else (0, 5)
    return 0, 7 if bus == "sata" else 1


def _pci(vm: Vm) -> Iterator[str]:
    devices = [(0, 0, "Host bridge: PCI device 8086:1237", "")]
    controller = "SCSI controller: PCI device 1af4:1004"
    if vm.qemu.has_shared_controller:
        devices.append((0, 5, controller, "scsihw0"))
    for slot in vm.qemu.controllers:
        devices.append((*_address(vm, slot), controller, f"virtio{slot}"))
    for slot in vm.devices:
        if bus_of(slot) == "virtio":
            devices.append((*_address(vm, slot), "SCSI controller: PCI device 1af4:1001", slot))
    for bus, number, kind, name in sorted(devices):
        yield f"  Bus {bus:2}, device {number:3}, function 0:"
        yield f"    {kind}"
        yield f'      id "{name}"'


def filesystems(vm: Vm) -> list[dict[str, Any]]:
    """A mount whose disk was pulled is still listed, with no disk."""
    rows = [
        _filesystem(_device_name(slot), _mountpoint(slot, device.volid), [_disk(vm, slot)])
        for slot, device in vm.devices.items()
        if device.mounted and device.shows_in_agent
    ]
    dead = (device for device in vm.qemu.dead_mounts if device.mounted and device.shows_in_agent)
    return rows + [_filesystem("8:16", _mountpoint("", device.volid), []) for device in dead]


def _device_name(slot: str) -> str:
    first, last = divmod(lun_of(slot), 26)
    return ("vd" if bus_of(slot) == "virtio" else "sd") + "a" * first + chr(ord("a") + last)


def _mountpoint(slot: str, volid: str) -> str:
    return (
        "/"
        if slot in ("scsi0", "virtio0", "sata0", "ide0")
        else f"{_STAGING}/{_hash(volid)}/globalmount"
    )


def _disk(vm: Vm, slot: str) -> dict[str, Any]:
    bus, number = _address(vm, slot)
    return {
        "bus": 0,
        "bus-type": bus_of(slot),
        "dev": f"/dev/{_device_name(slot)}",
        "pci-controller": {"bus": bus, "domain": 0, "function": 0, "slot": number},
        "target": 0,
        "unit": 0 if bus_of(slot) == "virtio" else lun_of(slot),
    } | ({"serial": "3" + wwn(slot).removeprefix("0x")} if bus_of(slot) == "scsi" else {})


def _filesystem(name: str, mountpoint: str, disks: list[dict[str, Any]]) -> dict[str, Any]:
    sizes = {"total-bytes": 10 << 30, "total-bytes-privileged": 10 << 30, "used-bytes": 1 << 20}
    return {"name": name, "mountpoint": mountpoint, "type": "ext4", "disk": disks} | sizes
