"""What must be put right before any disk of a VM can be plugged or unplugged."""

from collections.abc import Iterable

from csi_ghost.advice.case import Case, Machine
from csi_ghost.advice.context import Context
from csi_ghost.advice.steps import Advice, Step, decide, do, look
from csi_ghost.diagnosis.findings import STORM_WARNING, Kind
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.volumes import Slot

_BRING_BACK = "Unless it is down on purpose, bring it back:"


def storm(case: Case) -> Advice:
    context = case.context
    hold = do(
        "Keep the remediator still, even when the count dips:",
        context.ghostctl("pause", "--reason", "storm"),
    )
    return Advice(
        STORM_WARNING,
        (
            *(() if context.pauses_of(case.finding, case.now) else (hold,)),
            look("See what Kubernetes remembers:", context.kubectl("get", "pv,volumeattachments")),
            decide(
                "If etcd was restored, restore the PVs and claims and let the pods return: the "
                "driver adopts each disk where it is. If `lsblk` in every guest shows the disks "
                "unused, follow the CsiGhostStorm runbook."
            ),
        ),
    )


def exposed(case: Case, vm: NodeVm) -> Advice | None:
    """The journal may be behind a revert made by hand, so the config has the last word."""
    ours = {(disk.slot, disk.volume) for disk in case.context.exposed_on(vm.vm.id, case.now)}
    entries = [
        entry
        for slot, entry in vm.config.entries.items()
        if entry.pending_delete and (str(slot), str(entry.drive.volume)) in ours
    ]
    if not entries:
        return None
    machine, slots = case.machine(vm.vm.id), [str(entry.slot) for entry in entries]
    steps = [
        do(
            f"{machine.on_host}, cancel the removal. This does not touch QEMU:",
            machine.set("--revert", ",".join(slots)),
        ),
        *case.if_a_revert_fails(vm, *entries),
    ]
    if (vm.doubt or vm.config.lock) and (hindrance := obstacle(case, vm, unplugs=False)):
        steps = [*hindrance.steps, decide("Ask again for the line that cancels the removal.")]
    return Advice(
        f"A detach on this VM failed and left {' and '.join(slots)} exposed: the driver takes "
        "such a slot for free, and the next pod there could mount the old disk. Detach nothing "
        "more here until that is put right.",
        case.cordoned(*steps),
        "quarantine",
    )


def unverified(case: Case) -> Advice:
    return Advice(
        "The node's VM is not certain, so nothing may be changed on it.",
        (
            look("See why:", case.context.ghostctl("doctor")),
            decide("Grant VM.Audit on the right VM, or name it under `nodes` in the settings."),
        ),
    )


def obstacle(case: Case, vm: NodeVm, *, unplugs: bool) -> Advice | None:
    config, machine = vm.config, case.machine(vm.vm.id)
    pending = look(f"{machine.on_host}, see the VM's state:", machine.qm("pending"))
    if vm.doubt:
        return unverified(case)
    if config.lock:
        unlock = decide(
            f"Let the {config.lock} end. Only if the VM's task history shows that none is running:",
            machine.qm("unlock"),
        )
        text = f"The VM is locked ({config.lock}), so no disk can come or go."
        return Advice(text, (pending, unlock))
    if machine.is_stopped:
        return _stopped(case, vm, pending)
    if machine.status and not machine.status.is_running:
        steps = pending, decide(_BRING_BACK, machine.qm("resume")), *_any_uncordon(case)
        return Advice(f"The VM is {machine.status.state}.", steps)
    if vm.qemu_responsive is False:
        return Advice(
            "QEMU does not answer, so every hot-plug on this VM fails or ruins its slot.",
            (
                look(
                    f"{machine.on_host}, ask again. It is back when `blockstat` is listed:",
                    machine.qm("status", "--verbose"),
                ),
                decide("Go on only if it stays silent for minutes, on a host that is not busy."),
                *case.cold_restart(vm),
            ),
            "limit",
        )
    if not config.hotplugs_disks:
        allow = decide(
            "Add `disk` to the features that it has now, which for the default ones is:",
            machine.set("--hotplug", "network,disk,usb"),
        )
        text = "The VM's `hotplug` option lacks `disk`, so disks change only at a cold start."
        return Advice(text, (pending, allow))
    if unplugs and config.is_protected:
        text = "The VM has protection turned on, so no disk can be removed from it."
        return Advice(text, (pending, _unprotect(machine)))
    return None


def obstacle_if_stopped(case: Case, vm: NodeVm) -> Advice | None:
    """For a finding that needs no hot-plug, but whose entry could spoil the VM's start."""
    return obstacle(case, vm, unplugs=False) if case.machine(vm.vm.id).is_stopped else None


def _stopped(case: Case, vm: NodeVm, pending: Step) -> Advice:
    machine, text, steps = case.machine(vm.vm.id), "The VM is stopped.", [pending]
    unattached = case.beside(Kind.GHOST, Kind.IN_USE_WITHOUT_ATTACHMENT)
    cases = {c.finding.slot: c for c in unattached if c.finding.slot is not None}
    theirs = {0, *vm.config.boot_slots, *(s for s, c in cases.items() if c.finding.is_ignored)}
    dead = {slot for slot, other in cases.items() if other.spoils_a_start}
    if dead:
        text += (
            f" What is in {_names(dead)} may be deleted, which fails a start, or another node's."
        )
    if dead & theirs:
        note = (
            f"No line removes {_names(dead & theirs)}: it is ignored, or the VM may boot from it. "
            "Go on only if its volume exists and no other VM has it."
        )
        steps.append(decide(note))
    if dead - theirs:
        if vm.config.is_protected:
            return Advice(f"{text} Protection keeps it there.", (pending, _unprotect(machine)))
        note = "Unless the guest itself needs that, remove it before the start. It keeps its data:"
        steps.append(decide(note, machine.delete_while_stopped(*sorted(dead - theirs))))
    steps.append(decide(_BRING_BACK, machine.qm("start")))
    # A PV can outlive its volume, and only Proxmox's error says which one that is.
    if cases.keys() - dead:
        note = (
            "If that fails on a volume that does not exist, remove that one entry and no other, "
            "and start again. Protection, or its slot in the boot order, would have to go first."
        )
        steps.append(decide(note))
    return Advice(text, (*steps, *_any_uncordon(case)))


def _any_uncordon(case: Case) -> tuple[Step, ...]:
    return (case.uncordon(),) if case.is_cordoned else ()


def _names(slots: Iterable[Slot]) -> str:
    return " and ".join(map(str, sorted(slots)))


def _unprotect(machine: Machine) -> Step:
    note = "If whoever turned it on agrees, turn it off until the disk is out, and ask again:"
    return decide(note, machine.set("--protection", "0"))


def node_down(case: Case) -> Advice:
    return Advice(
        "The Node is not Ready, so its pods may still be using the disk.",
        (
            look("See since when:", case.context.kubectl("describe", "node", case.node)),
            decide("Bring its kubelet back, or shut its VM down. Detach nothing before that."),
        ),
    )


def controller_behind(context: Context, text: str) -> Advice:
    lease = "get", "lease", "kube-controller-manager", "-n", "kube-system", "-o", "yaml"
    return Advice(
        text,
        (
            look("Its `renewTime` should be seconds old:", context.kubectl(*lease)),
            decide("If this is still so in two minutes, restart kube-controller-manager."),
        ),
    )
