"""The one shape of an action. The engine knows nothing else of any of them.

An action turns what a look shows of a VM into subjects. Each subject has a plan: the guards that
may hold it, and the steps to take once none does.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from msgspec import Struct

from csi_ghost.diagnosis.findings import Finding, Kind
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.kube.objects import Claim, Cluster
from csi_ghost.ledger.journal import Act
from csi_ghost.ledger.ledger import Attempt, Disk
from csi_ghost.ledger.records import Records
from csi_ghost.ledger.scope import Scope
from remediator.case import Case, Matter, Policy
from remediator.guards import Hold
from remediator.needs import Need

if TYPE_CHECKING:
    from remediator.turn import Tools, Turn
    from remediator.watching.look import Look

C = TypeVar("C", Case, Matter)
# None if there turned out to be nothing to do.
Result: TypeAlias = Attempt | Act | Hold | None


@dataclass(frozen=True, eq=False)
class Plan(Generic[C]):
    """With `needs_qemu`, a look counts towards the wait only if QEMU was there to witness it."""

    guards: Sequence[Callable[[C], str | None]]
    steps: Callable[["Turn", C], Result]
    case: Callable[[Matter], C]
    needs_qemu: bool = False


class Subject(Struct, frozen=True):
    """One thing that an action would do. `aim` completes "it would be ...".

    `act` is its attempt, if one is under way. What `is_unasked` needs no request: it finishes or
    takes back something of ours.
    """

    disk: Disk
    plan: Plan[Any]
    aim: str
    why: str
    finding: Finding | None = None
    act: Act | None = None
    is_unasked: bool = False
    needs: Sequence[Need] = ()


class Scene(Struct, frozen=True):
    """One node's VM, as a look shows it."""

    vm: NodeVm
    findings: Sequence[Finding]
    cluster: Cluster
    records: Records
    policy: Policy
    now: float

    def of_kind(self, *kinds: Kind) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind in kinds]

    def under_way(self, action: str) -> list[Act]:
        acts = self.records.journal.acts_of(action)
        return [act for act in acts if act.outcome is None and act.disk.vm == self.vm.vm.id]

    def disk(self, finding: Finding | None = None) -> Disk:
        """With no finding, the whole VM."""
        claim = (finding and finding.claim) or Claim("", "")
        return Disk(
            pve_cluster=self.vm.vm.id.region,
            vmid=self.vm.vm.id.vmid,
            k8s_node=self.vm.node.name,
            slot="" if finding is None or finding.slot is None else str(finding.slot),
            volume=str(finding.volume) if finding and finding.volume else "",
            node_uid=self.vm.node.uid,
            claim_namespace=claim.namespace,
            claim=claim.name,
            claim_uid=claim.uid,
        )


@dataclass(frozen=True)
class Action:
    """`standing` are the VMs that need a look with no request, for what we have left there.

    `tidy` runs after every look, whether or not the action is listed.
    """

    name: str
    alerts: frozenset[str]
    subjects: Callable[[Scene], Iterable[Subject]]
    standing: Callable[[Report, Records, Policy, float], Iterable[Scope]] = lambda *_: ()
    tidy: Callable[["Tools", "Look", Records], None] = lambda *_: None
    is_about_whole_vms: bool = False


def plan(
    guards: Sequence[Callable[[Matter], str | None]],
    steps: Callable[["Turn", Matter], Result],
    *,
    needs_qemu: bool = False,
) -> Plan[Matter]:
    return Plan(guards, steps, lambda matter: matter, needs_qemu)
