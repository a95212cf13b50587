"""The volumes on a region's storages."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Image:
    host: str  # empty on shared storage
    created: float
    size: int = 10 << 30


class Storage:
    """A volume exists until it is deleted, so a test may name one in a config without making it."""

    def __init__(self) -> None:
        self.images: dict[str, Image] = {}
        self._deleted: set[str] = set()

    def add(self, volid: str, image: Image) -> None:
        self.images[volid] = image
        self._deleted.discard(volid)

    def delete(self, volid: str) -> None:
        self.images.pop(volid, None)
        self._deleted.add(volid)

    def has(self, volid: str) -> bool:
        return volid not in self._deleted


def path_of(volid: str) -> str:
    """What QEMU opens: a file on directory storage, a block device otherwise."""
    storage, _, name = volid.partition(":")
    if "/" in name:
        return f"{'/var/lib/vz' if storage == 'local' else f'/mnt/pve/{storage}'}/images/{name}"
    return f"/dev/{'pve' if storage == 'local-lvm' else storage}/{name}"
