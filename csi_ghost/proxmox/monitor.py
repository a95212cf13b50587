"""Reads what QEMU's human monitor prints."""

import re
from collections.abc import Iterator
from itertools import pairwise

from csi_ghost.errors import ApiError
from csi_ghost.proxmox.vms import QemuView
from csi_ghost.text import one_line
from csi_ghost.volumes import DRIVER_SLOTS, SLOTS, Slot

COMMANDS = ("info block", "info block -n", "info pci")

_FILENAME = re.compile(r'"filename": ?"([^"]*)"')
_FORMAT = re.compile(r" \([\w, -]+\)$")
_NODE = re.compile(r"^drive-(scsi\d+): ", re.MULTILINE)
_CONTROLLER = re.compile(r'id "virtio(scsi\d+)"')
_SHARED_CONTROLLER = 'id "scsihw0"'


def checked(output: str) -> str:
    """A stalled or stopped QEMU gives a 200, with the error in place of the output."""
    if output.startswith("ERROR"):
        raise ApiError(f"QEMU's monitor did not answer: {one_line(output.removeprefix('ERROR: '))}")
    return output


def parse(devices: str, nodes: str, pci: str) -> QemuView:
    # Every machine has a PCI bus, so a reply without one did not come from the monitor.
    if "Bus " not in pci:
        raise ApiError("QEMU's monitor did not list its devices")
    attached = open_files(devices)

    def without_a_disk(keys: list[str]) -> frozenset[Slot]:
        return frozenset(SLOTS[key] for key in keys if key in SLOTS).difference(attached)

    is_shared = _SHARED_CONTROLLER in pci
    leftover = without_a_disk(_CONTROLLER.findall(pci))
    if is_shared and not attached:
        leftover = DRIVER_SLOTS
    return QemuView(attached, without_a_disk(_NODE.findall(nodes)), leftover, is_shared)


def open_files(devices: str) -> dict[Slot, str]:
    """From `info block`."""
    return {SLOTS[key]: _file(text) for text, key in _devices(devices) if key in SLOTS}


def _devices(output: str) -> Iterator[tuple[str, str]]:
    """Each drive's description, and the device that the line under it names."""
    lines = filter(None, map(str.strip, output.split("\n")))
    for heading, line in pairwise(lines):
        if line.startswith("Attached to:"):
            yield heading.partition(": ")[2], line.removeprefix("Attached to:").strip()


def _file(description: str) -> str:
    named = _FILENAME.search(description)
    return named[1] if named else _FORMAT.sub("", description).replace("[not inserted]", "")
