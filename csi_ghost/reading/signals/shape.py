"""The definition of a signal."""

from collections.abc import Callable, Set
from dataclasses import dataclass

from csi_ghost.clock import Clock
from csi_ghost.diagnosis.findings import Kind
from csi_ghost.diagnosis.snapshot import VmState
from csi_ghost.proxmox.reader import ProxmoxReader


@dataclass(frozen=True, eq=False)
class Signal:
    """One kind of read of one VM.

    `read` returns the answer, None if there is nothing to ask, or raises `ApiError`, which makes
    this signal unknown for this VM and no other. The answer goes into `field` of the `VmState`.
    """

    name: str
    field: str
    read: Callable[[ProxmoxReader, VmState, Clock], object]
    # Seconds between two reads of a VM. 0 is every refresh, and None is never.
    period: float | None
    # Seconds of calls, added up, in one refresh. The VMs left over go first in the next.
    allowance: float
    # The period for a VM with a finding, where that is shorter.
    suspect_period: float | None = None
    # While a VM has a finding of these kinds, it is read at every refresh.
    evidence_for: Set[Kind] = frozenset()
    # Whether it is for the nodes' VMs, or for all the others.
    of_nodes: bool = True
    # It is asked only straight after this one.
    follows: "Signal | None" = None
    # It is optional, and takes any one of these.
    privileges: Set[str] = frozenset()
