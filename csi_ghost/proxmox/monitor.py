"""Reads what QEMU's human monitor prints."""

import re

from csi_ghost.errors import ApiError
from csi_ghost.proxmox.vms import QemuView
from csi_ghost.text import one_line
from csi_ghost.volumes import SLOTS, Slot

COMMANDS = ("info block", "info block -n", "info pci")

_DEVICE = re.compile(r"^\S+(?: \(.*?\))?: (.*?)\s*\n\s+Attached to:\s+(scsi\d+)\s*$", re.MULTILINE)
_FILENAME = re.compile(r'"filename": ?"([^"]*)"')
_FORMAT = re.compile(r" \([\w, -]+\)$")
_NODE = re.compile(r"^drive-(scsi\d+): ", re.MULTILINE)
_CONTROLLER = re.compile(r'^\s*id "virtio(scsi\d+)"', re.MULTILINE)


def checked(output: str) -> str:
    """A stalled or stopped QEMU gives a 200, with the error in place of the output."""
    if output.startswith("ERROR"):
        raise ApiError(f"QEMU's monitor did not answer: {one_line(output.removeprefix('ERROR: '))}")
    return output


def parse(devices: str, nodes: str, pci: str) -> QemuView:
    # Every machine has a PCI bus, so this tells the monitor's words from anything else.
    if "Bus " not in pci:
        raise ApiError("QEMU's monitor did not list its devices")
    attached = {SLOTS[key]: _file(text) for text, key in _DEVICE.findall(devices) if key in SLOTS}

    def without_a_disk(keys: list[str]) -> frozenset[Slot]:
        return frozenset(SLOTS[key] for key in keys if key in SLOTS).difference(attached)

    return QemuView(
        attached, without_a_disk(_NODE.findall(nodes)), without_a_disk(_CONTROLLER.findall(pci))
    )


def _file(description: str) -> str:
    named = _FILENAME.search(description)
    return named[1] if named else _FORMAT.sub("", description).replace("[not inserted]", "")
