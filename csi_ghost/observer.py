"""The reader of those who also act: the same reads, through clients that can write."""

from typing import cast

from csi_ghost._reading import Reader
from csi_ghost.kube.api import Kube
from csi_ghost.proxmox.client import Proxmox

# The periods of two rows in `csi_ghost._reading.signals`, under their released names.
STATUS_PERIOD = 2 * 60
OTHER_VMS_PERIOD = 10 * 60


class Observer(Reader):
    """Not for use by two threads at once."""

    _kube_client = Kube
    _proxmox_client = Proxmox
    kube: Kube

    def proxmox(self, region: str) -> Proxmox:
        return cast(Proxmox, super().proxmox(region))
