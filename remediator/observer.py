"""The reader of those who also act: the same reads, through clients that can write."""

from typing import cast

from csi_ghost.kube.writer import Kube
from csi_ghost.proxmox.writer import Proxmox
from csi_ghost.reading import Reader


class Observer(Reader):
    """Not for use by two threads at once."""

    _kube_client = Kube
    _proxmox_client = Proxmox
    kube: Kube

    def proxmox(self, region: str) -> Proxmox:
        return cast(Proxmox, super().proxmox(region))
