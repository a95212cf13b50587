"""What advice depends on besides the report: who is asking, and what has been tried."""

import shlex
from typing import Any, Self

from msgspec import Struct

from csi_ghost.findings import Finding
from csi_ghost.proxmox.vms import VmId
from csi_ghost.settings import RemediatorSettings, Settings

Records = Any


class Context(Struct, frozen=True):
    """The flags make a printed line reach the same clusters as the command that printed it."""

    records: Records | None = None
    flags: tuple[str, ...] = ()
    kubectl_flags: tuple[str, ...] = ()
    rules: RemediatorSettings = RemediatorSettings()

    @classmethod
    def of(cls, settings: Settings, records: Records | None = None) -> Self:
        kubernetes = settings.kubernetes
        given = {"--kubeconfig": kubernetes.kubeconfig, "--context": kubernetes.context}
        kubectl_flags = tuple(f"{flag}={value}" for flag, value in given.items() if value)
        return cls(records, settings.flags, kubectl_flags, settings.remediator)

    def ghostctl(self, *words: str) -> str:
        return shlex.join(["ghostctl", *words, *self.flags])

    def kubectl(self, *words: str) -> str:
        return shlex.join(["kubectl", *words, *self.kubectl_flags])

    def remembers_storm(self, now: float) -> bool:
        """Kubernetes may look whole again before it is."""
        seen_at = self.records.ledger.storm_seen_at if self.records else None
        return seen_at is not None and now - seen_at < 15 * 60

    def pause_of(self, finding: Finding, now: float) -> str | None:
        for pause in self.records.ledger.active_pauses(now) if self.records else ():
            if pause.scope.covers(finding):
                return f"{pause.by} paused it: {pause.reason}"
        return None

    def hold_of(self, finding: Finding) -> str | None:
        """The reason for which the remediator last held this ghost."""
        for held in self.records.ledger.holds if self.records else ():
            if (held.disk.vm, held.disk.volume) == (finding.vm, str(finding.volume)):
                return str(held.reason)
        return None

    def unplugs_fail(self, vm: VmId, now: float) -> bool:
        """One failure earns another try once its back-off is over. A second one does not."""
        backoffs = self.records.ledger.backoffs if self.records else ()
        return any(b.vm == vm and (now < b.until or b.failures > 1) for b in backoffs)

    def has_reattached(self, finding: Finding) -> bool:
        return False
