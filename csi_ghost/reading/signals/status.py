"""Whether the VM runs, and which slots QEMU holds."""

from csi_ghost.clock import Clock
from csi_ghost.diagnosis.snapshot import VmState
from csi_ghost.proxmox.reader import ProxmoxReader
from csi_ghost.proxmox.vms import VmStatus


def read(proxmox: ProxmoxReader, state: VmState, _: Clock) -> VmStatus:
    return proxmox.status(state.vm)


def qemu_answered(state: VmState) -> bool:
    status = state.status
    return isinstance(status, VmStatus) and status.is_running and status.writes is not None
