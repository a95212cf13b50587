"""What failed unplugs left behind in QEMU."""

from csi_ghost.clock import Clock
from csi_ghost.diagnosis.snapshot import VmState
from csi_ghost.errors import ApiError
from csi_ghost.proxmox.reader import ProxmoxReader
from csi_ghost.proxmox.vms import QemuView
from csi_ghost.reading.signals.status import qemu_answered

# Proxmox 9 takes either of the first two, and Proxmox 8 the last.
PRIVILEGES = frozenset({"Sys.Audit", "Sys.Modify", "VM.Monitor"})
# A healthy detach looks like a leak for about a second.
_SETTLING_TIME = 2
_CLEAN = QemuView({}, frozenset(), frozenset())


def read(proxmox: ProxmoxReader, state: VmState, clock: Clock) -> QemuView | None:
    """Every slot that the view calls leaked or leftover was so in two reads."""
    # A stalled QEMU would keep one of Proxmox's three workers for 25 s.
    if not qemu_answered(state):
        return None
    first = proxmox.monitor(state.vm)
    if _bears_out(state.monitor if isinstance(state.monitor, QemuView) else _CLEAN, first):
        return first
    clock.sleep(_SETTLING_TIME)
    second = proxmox.monitor(state.vm)
    if not _bears_out(first, second):
        raise ApiError("two reads of QEMU's monitor differ, as they do while a disk is unplugged")
    return second


def _bears_out(earlier: QemuView, later: QemuView) -> bool:
    return later.leaked <= earlier.leaked and later.leftover <= earlier.leftover
