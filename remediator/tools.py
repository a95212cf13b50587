"""What the actions write with."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from csi_ghost.clock import Clock
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.ledger.entries import Attempt
from csi_ghost.proxmox.session import WRITE_TIMEOUT
from csi_ghost.proxmox.vms import VmId, VmStatus
from csi_ghost.proxmox.writer import Proxmox
from remediator.events import Announcer
from remediator.observer import Observer
from remediator.state.fences import Fences
from remediator.state.lease import Lease
from remediator.state.store import LedgerStore


@dataclass(frozen=True)
class Tools:
    observer: Observer
    store: LedgerStore
    lease: Lease
    fences: Fences
    announcer: Announcer
    clock: Clock
    window: float
    # When each VM's status last went unanswered, while a write to it might still land.
    silent_at: dict[VmId, float] = field(default_factory=dict)

    def proxmox(self, vm: VmId) -> Proxmox:
        return self.observer.proxmox(vm.region)

    def record(self, attempt: Attempt) -> Attempt:
        """Store how far an attempt has got, and announce it if it has ended."""
        now = self.clock.now()
        attempt = replace(attempt, step_at=now)
        if attempt.outcome and attempt.counts_until:
            attempt = replace(attempt, counts_until=now + self.window)
        self.store.insist(lambda ledger: ledger.with_attempt(attempt, self.clock.now()))
        if attempt.outcome:
            self.announcer.ended(attempt)
        return attempt

    def note_silence(self, vm: VmId) -> None:
        self.silent_at[vm] = self.clock.uptime()

    def has_drained(self, vm: NodeVm) -> bool:
        """Whether its host and QEMU answer, and have done so for long enough to clear a queue."""
        if not isinstance(vm.status, VmStatus) or vm.qemu_responsive is False:
            self.note_silence(vm.vm.id)
            return False
        return self.clock.uptime() - self.silent_at.get(vm.vm.id, float("-inf")) >= WRITE_TIMEOUT
