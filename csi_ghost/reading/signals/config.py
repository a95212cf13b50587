"""The VM's current and pending config."""

from csi_ghost.clock import Clock
from csi_ghost.diagnosis.snapshot import VmState
from csi_ghost.proxmox.reader import ProxmoxReader
from csi_ghost.proxmox.vms import VmConfig


def read(proxmox: ProxmoxReader, state: VmState, _: Clock) -> VmConfig:
    return proxmox.config(state.vm, state.config if isinstance(state.config, VmConfig) else None)
