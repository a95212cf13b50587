"""What QEMU's human monitor and the guest agent print."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from simulator.drives import NO_MEDIUM, lun_of, wwn
from simulator.storage import path_of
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


def _protocol(path: str) -> str:
    return "host_device" if path.startswith("/dev/") else "file"


def _throttle_node(slot: str, path: str) -> str:
    image = {"driver": "raw", "file": {"driver": _protocol(path), "filename": path}}
    options = {"throttle-group": f"throttle-drive-{slot}", "driver": "throttle", "file": image}
    return f"drive-{slot}: json:{json.dumps(options)} (throttle)"


def _backends(vm: Vm) -> Iterator[list[str]]:
    for slot, device in vm.devices.items():
        path, attached = path_of(device.volid), f"    Attached to:      {slot}"
        if device.volid == NO_MEDIUM:
            tray = "    Removable device: not locked, tray closed"
            yield [f"{slot}: [not inserted]", attached, tray]
        elif vm.qemu.uses_blockdev:
            yield [_throttle_node(slot, path), attached, _THROTTLED, _ZEROES]
        else:
            yield [
                f"drive-{slot} (#block{lun_of(slot)}86): {path} (raw)",
                attached,
                _DIRECT,
                _ZEROES,
            ]


def _nodes(vm: Vm) -> Iterator[list[str]]:
    for slot, volid in sorted(vm.qemu.nodes.items(), key=lambda node: -lun_of(node[0])):
        path = path_of(volid)
        if vm.qemu.uses_blockdev:
            name = _hash(slot + volid)[:30]
            yield [_throttle_node(slot, path), _THROTTLED, _ZEROES]
            yield [f"f{name}: {path} (raw)", _DIRECT, _ZEROES]
            yield [f"e{name}: {path} ({_protocol(path)})", _DIRECT, _ZEROES]
        else:
            yield [f"#block{lun_of(slot)}86: {path} (raw)", _DIRECT, _ZEROES]
            yield [f"#block{lun_of(slot)}47: {path} ({_protocol(path)})", _DIRECT]


def _pci(vm: Vm) -> Iterator[str]:
    devices = [(0, 0, "Host bridge: PCI device 8086:1237", "")]
    controller = "SCSI controller: PCI device 1af4:1004"
    if not vm.qemu.has_own_controllers:
        devices.append((0, 5, controller, "scsihw0"))
    for lun in sorted(map(lun_of, vm.qemu.controllers)):
        devices.append((1, lun + 1, controller, f"virtioscsi{lun}"))
    for bus, number, kind, name in devices:
        yield f"  Bus {bus:2}, device {number:3}, function 0:"
        yield f"    {kind}"
        yield f'      id "{name}"'


def filesystems(vm: Vm) -> list[dict[str, Any]]:
    """A mount whose disk was pulled is still listed, with no disk."""
    rows = [
        _filesystem(f"sd{_letters(slot)}", _mountpoint(slot, device.volid), [_disk(vm, slot)])
        for slot, device in vm.devices.items()
        if device.mounted and device.shows_in_agent
    ]
    dead = (device for device in vm.qemu.dead_mounts if device.mounted and device.shows_in_agent)
    return rows + [_filesystem("8:16", _mountpoint("", device.volid), []) for device in dead]


def _letters(slot: str) -> str:
    first, last = divmod(lun_of(slot), 26)
    return "a" * first + chr(ord("a") + last)


def _mountpoint(slot: str, volid: str) -> str:
    return "/" if slot == "scsi0" else f"{_STAGING}/{_hash(volid)}/globalmount"


def _disk(vm: Vm, slot: str) -> dict[str, Any]:
    bus, number = (1, lun_of(slot) + 1) if vm.qemu.has_own_controllers else (0, 5)
    return {
        "bus": 0,
        "bus-type": "scsi",
        "dev": f"/dev/sd{_letters(slot)}",
        "pci-controller": {"bus": bus, "domain": 0, "function": 0, "slot": number},
        "serial": "3" + wwn(slot).removeprefix("0x"),
        "target": 0,
        "unit": lun_of(slot),
    }


def _filesystem(name: str, mountpoint: str, disks: list[dict[str, Any]]) -> dict[str, Any]:
    sizes = {"total-bytes": 10 << 30, "total-bytes-privileged": 10 << 30, "used-bytes": 1 << 20}
    return {"name": name, "mountpoint": mountpoint, "type": "ext4", "disk": disks} | sizes
