"""One Proxmox cluster's configs and statuses, for programs that do their own scheduling."""

from collections.abc import Collection, Mapping
from typing import TypeAlias, TypeVar

from csi_ghost._reading.memory import NOT_READ
from csi_ghost._reading.poller import Poller, Visit
from csi_ghost._reading.signals import CONFIG, STATUS, Signal
from csi_ghost.clock import Clock
from csi_ghost.errors import Unknown
from csi_ghost.proxmox.client import Proxmox
from csi_ghost.proxmox.vms import VmId
from csi_ghost.snapshot import VmState

T = TypeVar("T")
Lane: TypeAlias = tuple[str, str]

READ_DEADLINE = 30


class Region:
    """A VM that a round does not reach keeps its last answer, and goes first in the next."""

    def __init__(self, proxmox: Proxmox, timeout: float, clock: Clock) -> None:
        self.proxmox = proxmox
        self._clock = clock
        self._poller = Poller(proxmox, timeout, clock)
        self._seconds_left: float = READ_DEADLINE

    @property
    def failure(self) -> Unknown | None:
        return self._poller.memory.failure

    @property
    def states(self) -> Mapping[VmId, VmState]:
        return self._poller.memory.states

    def relist(self, allowance: float) -> None:
        """Start a round. Its reads may take `allowance` seconds between them."""
        self._seconds_left = allowance
        self._poller.relist()

    def never_read(self) -> set[VmId]:
        return {vm for vm, state in self._poller.memory.known.items() if state.config is NOT_READ}

    def unread(self) -> set[VmId]:
        memory = self._poller.memory
        return {vm for vm in memory.known if memory.has_failed(vm, CONFIG)}

    def read_configs(self, vms: Collection[VmId]) -> None:
        self._read(CONFIG, vms)

    def read_statuses(self, vms: Collection[VmId]) -> None:
        self._read(STATUS, vms)

    def close(self) -> None:
        self._poller.close()

    def _read(self, signal: Signal, vms: Collection[VmId]) -> None:
        until = self._clock.uptime() + self._seconds_left
        self._poller.read([Visit(vm, [signal]) for vm in vms], until=until)
        self._seconds_left = until - self._clock.uptime()
