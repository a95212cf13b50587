"""`ghostctl scan`."""

from msgspec.structs import replace

from csi_ghost.clock import SystemClock
from csi_ghost.errors import SettingsError
from csi_ghost.findings import ADVICE, Finding
from csi_ghost.kube.objects import Cluster
from csi_ghost.observer import Observer
from csi_ghost.report import BlindVm, Report
from csi_ghost.settings import Settings
from csi_ghost.slotmap import SlotMap, Use, slot_maps
from ghostctl.exits import Exit
from ghostctl.lookup import unknown_node
from ghostctl.terminal import Terminal
from ghostctl.views import show_findings, show_slots, show_verdict


def run(settings: Settings, node: str | None, *, as_json: bool) -> Exit:
    with Observer(settings, SystemClock()) as observer:
        report = observer.refresh()
    is_storm, terminal = report.is_storm, Terminal()
    if node:
        report = _narrowed(report, node)
    if as_json:
        terminal.json({**_as_json(report), "storm": is_storm})
    else:
        show_slots(terminal, report)
        show_findings(terminal, report)
        show_verdict(terminal, report, is_storm=is_storm)
    if report.unread:
        return Exit.UNREADABLE
    return Exit.TROUBLE if report.findings else Exit.OK


def _narrowed(report: Report, node: str) -> Report:
    snapshot = report.snapshot
    if isinstance(snapshot.cluster, Cluster) and (problem := unknown_node(node, snapshot.cluster)):
        raise SettingsError(problem)
    if own := [vm for vm, name in report.node_vms.items() if name == node]:
        # Its VM is known, so what failed elsewhere has no bearing on it.
        snapshot = replace(
            snapshot,
            regions={vm.region: snapshot.regions[vm.region] for vm in own},
            vms={vm: snapshot.vms[vm] for vm in own},
        )
    return Report(
        snapshot,
        [vm for vm in report.vms if vm.node.name == node],
        [vm for vm in report.blind if vm.node == node],
        [finding for finding in report.findings if finding.node == node],
    )


def _as_json(report: Report) -> dict[str, object]:
    return {
        "complete": not report.unread,
        "unread": report.unread,
        "vms": [*map(_judged_vm, slot_maps(report)), *map(_blind_vm, report.blind)],
        "findings": [_finding(finding) for finding in report.findings],
    }


def _judged_vm(slot_map: SlotMap) -> dict[str, object]:
    vm = slot_map.vm
    return {
        "pve_cluster": vm.vm.id.region,
        "vmid": vm.vm.id.vmid,
        "k8s_node": vm.node.name,
        "up": True,
        "pve_node": vm.vm.host,
        "vm_name": vm.config.name,
        "verified": not vm.doubt,
        "qemu_responsive": vm.qemu_responsive,
        "scsi_disks": len(vm.config.entries),
        "csi_disks": len(vm.csi_slots),
        "volume_attachments": len(vm.attachments),
        "ghost_disks": slot_map.ghosts,
        "free_slots": vm.free_slots,
        "attach_limit": vm.node.attach_limit,
        "slots": [
            {"slot": str(cell.slot), "use": cell.use.name.lower(), "volume": cell.file or None}
            for cell in slot_map.cells
            if cell.use is not Use.FREE
        ],
    }


def _blind_vm(vm: BlindVm) -> dict[str, object]:
    labels = {"pve_cluster": vm.region or None, "vmid": vm.vmid, "k8s_node": vm.node}
    return {**labels, "up": False, "cause": vm.cause}


def _finding(finding: Finding) -> dict[str, object]:
    vm, claim = finding.vm, finding.claim
    return {
        "kind": finding.kind,
        "pve_cluster": vm.region if vm else None,
        "vmid": vm.vmid if vm else None,
        "k8s_node": finding.node,
        "slot": None if finding.slot is None else str(finding.slot),
        "volume": str(finding.volume) if finding.volume else None,
        "pv": finding.pv,
        "claim_namespace": claim.namespace if claim else None,
        "claim": claim.name if claim else None,
        "detail": finding.detail,
        "advice": ADVICE[finding.kind],
    }
