"""The drive strings of a VM's config, and the volume ids inside them."""

import re

_DRIVE_KEY = re.compile(r"(scsi|ide|sata|virtio|unused)\d+")
_OWNER = re.compile(r"(?:vm|base)-(\d+)-")

DRIVER_SLOTS = tuple(f"scsi{lun}" for lun in range(1, 30))
NO_MEDIUM = "none"


def is_drive(key: str) -> bool:
    return _DRIVE_KEY.fullmatch(key) is not None


def bus_of(key: str) -> str:
    """Empty for a key that is no drive, and `unused` for one that the VM does not get."""
    match = _DRIVE_KEY.fullmatch(key)
    return match[1] if match else ""


def is_slot(key: str) -> bool:
    return bus_of(key) not in ("", "unused")


def is_true(value: object) -> bool:
    return str(value).lower() in ("1", "on", "yes", "true")


def is_enabled(properties: object) -> bool:
    """A property string keeps its booleans as they were typed, and may leave out `enabled=`."""
    return any(is_true(part.removeprefix("enabled=")) for part in str(properties).split(","))


def is_cdrom(drive: object) -> bool:
    return "media=cdrom" in str(drive).split(",")


def lun_of(slot: str) -> int:
    return int(slot.removeprefix(bus_of(slot)))


def volid_of(drive: object) -> str:
    for part in str(drive).split(","):
        name, equals, value = part.partition("=")
        if not equals:
            return part
        if name in ("file", "volume"):
            return value
    return ""


def owner_of(volid: str) -> int | None:
    """The vmid in the volume's own name, which for a linked clone is the last part."""
    match = _OWNER.match(volid.partition(":")[2].rpartition("/")[2])
    return int(match[1]) if match else None


def wwn(slot: str) -> str:
    return "0x" + f"PVC-ID{lun_of(slot):02d}".encode().hex()


def csi_drive(volid: str, slot: str) -> str:
    """The entry that proxmox-csi-plugin leaves for a volume."""
    return f"{volid},backup=0,iothread=1,replicate=0,size=10G,wwn={wwn(slot)}"
