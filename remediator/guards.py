"""The guards that the actions share. Each action's module has its own beside its steps.

A guard is a pure function of a case. It returns why it holds the subject, or None to let it pass.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from csi_ghost.clock import rfc3339
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.durations import format_duration
from csi_ghost.errors import Unknown
from csi_ghost.kube.objects import Volume, answers_to
from csi_ghost.ledger.entries import Outcome
from csi_ghost.ledger.ledger import backoff_after
from csi_ghost.proxmox.vms import Entry, VmId
from csi_ghost.volumes import VolumeId
from remediator.case import Case, Hold, Reason


class Guard(NamedTuple):
    reason: Reason
    check: Callable[[Case], str | None]


def guard(reason: Reason) -> Callable[[Callable[[Case], str | None]], Guard]:
    return partial(Guard, reason)


def first_hold(guards: Iterable[Guard], case: Case | Unknown) -> Hold | None:
    if isinstance(case, Unknown):
        return Hold(Reason.UNKNOWN, case.cause)
    for reason, check in guards:
        if detail := check(case):
            return Hold(reason, detail)
    return None


@guard(Reason.STORM)
def storm(case: Case) -> str | None:
    """After an etcd restore, every mounted disk looks like a ghost."""
    ledger = case.ledger.with_storm(case.storm_seen_at or 0)
    if ledger.storm_left(case.now) and not case.policy.ignore_storm:
        return (
            "in the last 15m, Kubernetes knew of too few of the disks or went back in time, so it "
            "may be the one that is wrong; once a person has checked, "
            "`ghostctl reconcile --ignore-storm` goes on"
        )
    return None


@guard(Reason.PAUSED)
def paused(case: Case) -> str | None:
    """A silence cannot recall an alert that was delivered. A pause can."""
    disk = case.disk
    for pause in case.ledger.active_pauses(case.now):
        scope = pause.scope
        is_here = scope.covers_vm(disk.pve_cluster, disk.vmid, disk.k8s_node)
        if is_here and (scope.volume is None or _is_called(case, scope.volume)):
            return f"paused by {pause.by}: {pause.reason}"
    return None


@guard(Reason.IGNORED)
def ignored(case: Case) -> str | None:
    """The operator knows something about this disk that we do not."""
    ignore = case.policy.settings.ignore
    if case.vm.node.name in ignore.nodes or any(_is_called(case, v) for v in ignore.volumes):
        return "it is listed under remediator.ignore"
    return None


@guard(Reason.UNVERIFIED_VM)
def unverified_vm(case: Case) -> str | None:
    """In another node's VM, or another cluster's, every live disk looks like a ghost."""
    return f"the VM may not be this node's: {case.vm.doubt}" if case.vm.doubt else None


@guard(Reason.QEMU_UNRESPONSIVE)
def qemu_unresponsive(case: Case) -> str | None:
    """A plug or unplug through a stuck monitor fails half-way and can ruin the slot."""
    if case.status.is_running and case.status.writes is None:
        return "QEMU does not answer, so a hot-plug or an unplug would fail"
    return None


@guard(Reason.UNKNOWN)
def unknown(case: Case) -> str | None:
    """A monitor that we may ask, and that gave no answer, may be hiding a damaged slot."""
    return case.vm.monitor.cause if isinstance(case.vm.monitor, Unknown) else None


@guard(Reason.NODE_NOT_READY)
def node_not_ready(case: Case) -> str | None:
    """Kubernetes force-detaches from a silent node, whose pods may still be running."""
    if not case.vm.node.is_ready:
        return "the Node is not Ready"
    if case.sighting.since_unready <= case.wait:
        return f"the Node was not Ready within the last {format_duration(case.wait)}"
    return None


@guard(Reason.VM_LOCKED)
def vm_locked(case: Case) -> str | None:
    """A backup, snapshot or migration is at work on the VM."""
    return f"the VM is locked ({case.vm.config.lock})" if case.vm.config.lock else None


@guard(Reason.VM_PROTECTED)
def vm_protected(case: Case) -> str | None:
    """Someone asked that no disk be removed from this VM."""
    return "the VM has protection turned on" if case.vm.config.is_protected else None


@guard(Reason.VM_STOPPED)
def vm_stopped(case: Case) -> str | None:
    """Any write to a stopped VM applies everyone's pending changes, forced deletes included."""
    return None if case.status.is_running else f"the VM is {case.status.state}, not running"


@guard(Reason.HOTPLUG_DISABLED)
def hotplug_disabled(case: Case) -> str | None:
    """Proxmox would answer 200, unplug nothing, and hide the disk from the driver."""
    return None if case.vm.config.hotplugs_disks else "the VM's hotplug option lacks `disk`"


@guard(Reason.NOT_PERMITTED)
def not_permitted(case: Case) -> str | None:
    """A right that turns out to be missing half-way would leave a change half done."""
    return unmet(case, Reason.NOT_PERMITTED)


@guard(Reason.BACKOFF)
def backoff(case: Case) -> str | None:
    """One attempt of an action at a time on a VM, and ever fewer while they go wrong."""
    attempts = [
        attempt
        for attempt in case.ledger.attempts_of(case.action)
        if attempt.disk.vm == case.disk.vm
    ]
    if any(attempt.outcome is None for attempt in attempts):
        return "an earlier attempt on this VM is still under way"
    latest_first = (
        attempt for attempt in reversed(attempts) if attempt.outcome is not Outcome.REJECTED
    )
    if wrong := list(takewhile(lambda attempt: attempt.went_wrong, latest_first)):
        until = wrong[0].step_at + backoff_after(len(wrong) - 1)
        if case.now < until:
            return f"the VM's last attempt did not succeed; next try after {rfc3339(until)}"
    return None


@guard(Reason.UNCONFIRMED)
def unconfirmed(case: Case) -> str | None:
    """One look can catch the driver half-way, and a part of the fleet can hide a storm."""
    if case.sighting.watched_for < case.wait:
        return f"it must stay as it is for {format_duration(case.wait)}"
    if not case.is_surveyed:
        return "not every node's VM has been tried yet, so there may be a storm"
    return None


@guard(Reason.BUDGET)
def budget(case: Case) -> str | None:
    """Whatever the other guards get wrong, they get wrong only a few times."""
    return None if has_budget(case, case.action) else f"the cap of {_cap(case)} is spent"


@guard(Reason.DRY_RUN)
def dry_run(case: Case) -> str | None:
    """Last, so that it tells what would really have happened."""
    return f"it would be {case.aim}, but this is a dry run" if case.policy.is_dry_run else None


@guard(Reason.DRY_RUN)
def only_shown(case: Case) -> str | None:
    """A service in dry run takes back what we left. `ghostctl` without --apply writes nothing."""
    return dry_run.check(case) if case.policy.read_only else None


def has_budget(case: Case, action: str) -> bool:
    cap, window = case.policy.settings.max_detaches, case.policy.settings.window
    return case.ledger.budget_left(action, cap, window, case.now) > 0


def unmet(case: Case, reason: Reason) -> str | None:
    return next((hold.detail for hold in case.unmet if hold.reason is reason), None)


def foreign(vm: NodeVm, entry: Entry) -> str | None:
    """Why this entry may not be the driver's work."""
    slot, drive = entry.slot, entry.drive
    if slot == 0 or slot in vm.config.boot_slots or drive.is_cdrom:
        return "it is scsi0, a CD-ROM or in the boot order"
    if drive.volume and drive.volume.is_owned_by(vm.vm.id.vmid):
        return "the VM owns this disk"
    if drive.wwn != slot.driver_wwn:
        return "it lacks the driver's wwn for its slot, so a person may have attached it"
    return None


def other_holder(report: Report, own: VmId, volume: VolumeId, pvs: Sequence[Volume]) -> str | None:
    """Which other VM has the disk, or may have. One that owns it is its replication helper."""
    nodes, hosts = report.node_vms, {pv.handle.split("/")[1] for pv in pvs} or {""}
    for vm, state in report.snapshot.vms.items():
        if vm == own or vm.region != own.region or volume.is_owned_by(vm.vmid):
            continue
        if isinstance(state.config, Unknown):
            # A handle names a host unless the storage is shared.
            if vm in nodes and hosts & {"", state.vm.host}:
                return f"{vm} cannot be read, and may hold this disk"
            continue
        for entry in state.config.entries.values():
            if not entry.is_quarantined and any(d.volume == volume for d in entry.drives):
                return f"{vm} holds this disk too"
    return None


def _is_called(case: Case, name: str) -> bool:
    return case.volume is not None and answers_to(name, case.volume, case.pvs)


def _cap(case: Case) -> str:
    return f"{case.policy.settings.max_detaches} per {format_duration(case.policy.settings.window)}"
