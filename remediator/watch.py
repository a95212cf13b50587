"""A released name: `_deciding.lookout`, for ghosts alone. It is no Kubernetes watch."""

from collections.abc import Iterable, Sequence, Set

from csi_ghost._records.ledger import Disk, Ledger
from csi_ghost._records.records import DETACH, Records
from csi_ghost._records.scope import Scope
from csi_ghost.clock import Clock
from csi_ghost.errors import Unknown
from csi_ghost.observer import Observer
from csi_ghost.proxmox.vms import VmId
from remediator._acting.detach import ACTION, PLAN
from remediator._deciding.case import Policy
from remediator._deciding.look import Look
from remediator._deciding.lookout import Lookout


class Watch:
    def __init__(self, observer: Observer, policy: Policy, clock: Clock) -> None:
        self._lookout = Lookout(observer, [ACTION], policy, clock)

    @property
    def storm_seen_at(self) -> float | None:
        return self._lookout.survey.storm_seen_at

    def look(self, scopes: Sequence[Scope], ledger: Ledger | Unknown) -> Look:
        return self._lookout.look({DETACH: scopes}, _records(ledger))[DETACH]

    def look_at(self, vms: Set[VmId], scopes: Sequence[Scope], ledger: Ledger | Unknown) -> Look:
        looks = self._lookout.look_at(vms, {DETACH: scopes}, _records(ledger), consistent=True)
        return looks[DETACH]

    def restart_waits(self, disks: Iterable[Disk]) -> None:
        for disk in disks:
            self._lookout.restart_wait(PLAN, disk)


def _records(ledger: Ledger | Unknown) -> Records | Unknown:
    return ledger if isinstance(ledger, Unknown) else Records(ledger)
