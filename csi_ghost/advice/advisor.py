"""Sends each kind of finding to its cure."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from csi_ghost.advice import attachments, disks, obstacles, slots
from csi_ghost.advice.case import MIGRATION_FAILS, Case, Scene
from csi_ghost.advice.context import Context
from csi_ghost.advice.steps import Advice, Step, look
from csi_ghost.diagnosis.findings import Finding, Kind
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.proxmox.vms import QemuView

# These kinds are only found on a VM that was judged.
_ON_A_VM: Mapping[Kind, Callable[[Case, NodeVm], Advice]] = {
    Kind.SLOT_CONFLICT: disks.slot_conflict,
    Kind.MISSING_DISK: disks.lost_disk,
    Kind.HALF_ATTACHED: disks.lost_disk,
    Kind.NOT_IN_QEMU: disks.lost_disk,
    Kind.DUPLICATE_SLOT: disks.duplicate_slot,
    Kind.IN_USE_WITHOUT_ATTACHMENT: attachments.in_use_without_attachment,
    Kind.DAMAGED_SLOT: slots.damaged_slot,
    Kind.NO_FREE_SLOTS: slots.no_free_slots,
    Kind.GHOST: slots.ghost,
    Kind.STALE_ENTRY: lambda case, _: _look(
        case, "Take no snapshot or backup of this VM, and do not start it, while this entry stands."
    ),
    Kind.LIMIT_EXCEEDS_SLOTS: slots.limit_exceeds_slots,
    Kind.QUARANTINED_SLOT: slots.quarantined_slot,
}
_ANYWHERE: Mapping[Kind, Callable[[Case], Advice]] = {
    Kind.UNSUPPORTED_DRIVER: lambda _: Advice(
        "Change no disk by these findings: csi-ghost does not know this driver's disk names."
    ),
    Kind.INCOMPLETE_ATTACHMENT: lambda case: _look(
        case, "Only a reattach that runs to its end gives the attachment its device back."
    ),
    Kind.STUCK_ATTACHING: attachments.stuck,
    Kind.STUCK_DETACHING: attachments.stuck,
    Kind.UNRESOLVED_ATTACHMENT: attachments.unresolved_attachment,
    Kind.STRANDED: attachments.stranded,
    Kind.UNMAPPED_NODE: attachments.unmapped_node,
    Kind.STALE_FENCE: attachments.stale_fence,
}
_GAINS = {
    "reattach": "does this by itself",
    "quarantine": "keeps the driver out of the slot meanwhile",
    "limit": "keeps new volumes off this node meanwhile",
}


class Advisor:
    """For many findings of one report. Give it the whole report, or it cannot see a storm."""

    def __init__(self, report: Report, context: Context | None = None) -> None:
        self.context = context or Context()
        by_node = defaultdict(list)
        for finding in report.findings:
            by_node[finding.node].append(finding)
        self.sees_storm = report.is_storm
        is_storm = self.sees_storm or self.context.remembers_storm(report.snapshot.taken_at)
        vms = {vm.vm.id: vm for vm in report.vms}
        self._by_name = {vm.node.name: vm for vm in report.vms}
        self._scene = Scene(report, self.context, is_storm, dict(vms.items()), dict(by_node))

    def advise(self, finding: Finding) -> Advice:
        case, vm = Case(finding, self._scene), self._by_name.get(finding.node or "")
        if vm and not self._scene.is_storm and (urgent := obstacles.exposed(case, vm)):
            return urgent
        if finding.kind in _ANYWHERE:
            return _minding_the_limit(_ANYWHERE[finding.kind](case), vm)
        if finding.kind is Kind.DAMAGED_SLOT:
            case = case.conflict or case
        return _minding_the_limit(
            _ON_A_VM[case.finding.kind](case, self._scene.vms[finding.vm]), vm
        )

    def advise_on_vm(self, vm: NodeVm, *, unplugs: bool = False) -> Advice | None:
        """What keeps this VM from taking or giving up any disk, which need not be a finding yet."""
        finding = Finding(Kind.STUCK_ATTACHING, "", vm.vm.id, vm.node.name)
        advice = obstacles.obstacle(Case(finding, self._scene), vm, unplugs=unplugs)
        return advice and _minding_the_limit(advice, vm)

    def warn_of_leaving(self, vm: NodeVm) -> list[Advice]:
        """What could go wrong when the node is drained, or its VM is moved."""
        warnings = []
        if isinstance(vm.monitor, QemuView) and vm.monitor.leftover:
            slots = " and ".join(map(str, sorted(vm.monitor.leftover)))
            text = f"In {vm.vm.id}, {slots} has a controller and no disk, so {MIGRATION_FAILS}."
            warnings.append(Advice(text))
        return warnings

    def action_hint(self, advice: Advice) -> Step | None:
        """How an action of ours would help, unless that is among the steps already."""
        action = advice.action
        is_step = any(f"--action {action}" in command for command in advice.commands)
        if action not in _GAINS or is_step or advice.is_applied or self._scene.is_storm:
            return None
        line = self.context.ghostctl("reconcile", "--action", action)
        return look(f"csi-ghost's {action} action {_GAINS[action]}. See what it would do:", line)

    def plan(self, findings: Iterable[Finding]) -> list[tuple[Finding, Advice]]:
        """What to do now. A fix outdates the rest of its node's advice, so each node gets one."""
        plan: dict[Advice, Finding] = {}
        changed = set()
        for finding in findings:
            place = finding.node or finding.vm
            if place not in changed:
                advice = self.advise(finding)
                plan.setdefault(advice, finding)
                if advice.changes_something:
                    changed.add(place)
        return [(finding, advice) for advice, finding in plan.items()]


def _look(case: Case, text: str) -> Advice:
    return Advice(text, (look("See what is under way or held:", case.context.ghostctl("status")),))


def _minding_the_limit(advice: Advice, vm: NodeVm | None) -> Advice:
    if advice.action != "limit" or vm is None or vm.node.original_limit is None:
        return advice
    text = f"{advice.text} csi-ghost has lowered the node's limit, to keep new volumes away."
    return replace(advice, text=text, is_applied=True)
