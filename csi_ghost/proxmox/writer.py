"""The client that can also write. Only the remediator's actions and `ghostctl undo` use it."""

from csi_ghost.proxmox import replies
from csi_ghost.proxmox.reader import ProxmoxReader, vm_path
from csi_ghost.proxmox.vms import Vm


class Proxmox(ProxmoxReader):
    _is_read_only = False

    def update(self, vm: Vm, digest: str, **params: str) -> None:
        """One PUT of the config, which is never retried."""
        if not digest:
            raise ValueError("without a digest, Proxmox would skip its check")
        body = self._api.put(f"{vm_path(vm)}/config", **params, digest=digest)
        replies.decode_acknowledgement(body)
