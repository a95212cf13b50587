"""Every kind of read. A new one is a module here, a row below, and a field of `VmState`."""

from csi_ghost.diagnosis.findings import Kind
from csi_ghost.reading.signals import agent, config, monitor, status
from csi_ghost.reading.signals.shape import Signal

__all__ = ["AGENT", "CONFIG", "MONITOR", "OF_NODES", "OTHER_VMS", "SIGNALS", "STATUS", "Signal"]

_MINUTE = 60

# In the order in which a VM is asked.
SIGNALS = (
    CONFIG := Signal("config", "config", config.read, period=0, allowance=30 * _MINUTE),
    STATUS := Signal(
        "status",
        "status",
        status.read,
        period=2 * _MINUTE,
        allowance=90,
        evidence_for={Kind.NOT_IN_QEMU, Kind.DAMAGED_SLOT},
    ),
    MONITOR := Signal(
        "monitor",
        "monitor",
        monitor.read,
        period=10 * _MINUTE,
        allowance=30,
        suspect_period=2 * _MINUTE,
        evidence_for={Kind.DAMAGED_SLOT},
        follows=STATUS,
        privileges=monitor.PRIVILEGES,
    ),
    AGENT := Signal(
        "agent",
        "mounts",
        agent.read,
        period=None,
        allowance=15,
        suspect_period=2 * _MINUTE,
        follows=STATUS,
        privileges=agent.PRIVILEGES,
    ),
    OTHER_VMS := Signal(
        "other VMs", "config", config.read, period=10 * _MINUTE, allowance=60, of_nodes=False
    ),
)
OF_NODES = tuple(signal for signal in SIGNALS if signal.of_nodes)
