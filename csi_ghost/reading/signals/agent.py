"""What the guest has mounted. It can show that a disk is in use, and never that it is not."""

from csi_ghost.clock import Clock
from csi_ghost.diagnosis.snapshot import VmState
from csi_ghost.errors import ApiError
from csi_ghost.proxmox.reader import ProxmoxReader
from csi_ghost.proxmox.vms import Mounts, VmConfig
from csi_ghost.reading.signals.status import qemu_answered

# Proxmox 9 takes either of the first two, and Proxmox 8 the last.
PRIVILEGES = frozenset({"VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted", "VM.Monitor"})


def read(proxmox: ProxmoxReader, state: VmState, _: Clock) -> Mounts | None:
    if not (isinstance(state.config, VmConfig) and state.config.has_agent):
        return None
    if not qemu_answered(state):
        return None
    try:
        return proxmox.mounts(state.vm)
    except ApiError as error:
        if "No QEMU guest agent configured" in str(error):
            return None
        if "guest agent is not running" in str(error):
            vmid = state.vm.id.vmid
            fix = (
                f"start qemu-guest-agent in the guest, or turn it off with `qm set {vmid} "
                "--agent 0`, which takes effect at the VM's next start"
            )
            raise ApiError(error.problem, error.status, fix=fix) from None
        raise
