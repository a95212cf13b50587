"""Cures for slots that are taken and should not be: ghosts, damage, and a full VM."""

from msgspec.structs import replace

from csi_ghost.advice.case import DRIVER_PODS, Case
from csi_ghost.advice.obstacles import (
    controller_behind,
    node_down,
    obstacle,
    obstacle_if_stopped,
    storm,
)
from csi_ghost.advice.steps import Advice, Step, decide, do, look
from csi_ghost.diagnosis.findings import Cause, Damage, Kind
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.durations import format_duration
from csi_ghost.errors import Unknown
from csi_ghost.proxmox.vms import Entry
from csi_ghost.volumes import DRIVER_SLOTS

_LIMIT_LABEL = "csi.proxmox.sinextra.dev/max-volume-attachments"
_FENCED = "Leave the fence that keeps its volume off this node: a pod can have it on any other."
_UNFENCED = (
    "The driver removes the entry if a pod with its volume comes here and goes, so cordon the node "
    "if the restart must wait."
)


def ghost(case: Case, vm: NodeVm) -> Advice:
    finding, context = case.finding, case.context
    entry = next(entry for entry in vm.config.entries.values() if entry.slot == finding.slot)
    status = look("See what is held, and why:", context.ghostctl("status"))
    if finding.is_ignored:
        if stopped := obstacle_if_stopped(case, vm):
            return stopped
        unlist = decide("To have it detached, take it out of `remediator.ignore`.")
        return Advice("It is listed under `remediator.ignore`, so it stays.", (status, unlist))
    if case.scene.is_storm:
        return storm(case)
    if entry.slot in vm.damage:
        return damaged_slot(case, vm)
    may_stay = vm.qemu_responsive is False or context.has_failed_on(vm.vm.id)
    if may_stay and entry.pending_delete and not (vm.doubt or vm.config.lock):
        text = "It may not come out now, and the driver takes its slot for free. "
        text += "The next pod here could mount this disk in place of its own."
        steps = _revert(case, vm, entry), *case.if_a_revert_fails(vm, entry)
        return Advice(text, steps, "quarantine")
    if hindrance := obstacle(case, vm, unplugs=True):
        return hindrance
    if not vm.node.is_ready:
        return node_down(case)
    if case.pods:
        return controller_behind(
            case.context,
            "Do not detach it: a pod here wants it, and Kubernetes should be attaching it.",
        )
    if use := _sign_of_use(case, vm, entry):
        return _by_hand(case, vm, entry, use)
    if pauses := context.pauses_of(finding, case.now):
        why = " and ".join(f"{pause.by} paused it ({pause.reason})" for pause in pauses)
        lines = dict.fromkeys(map(context.resume, pauses))
        resume = decide("When that reason is gone, end the pause:", *lines)
        return Advice(f"Nothing detaches it, because {why}.", (status, resume), "detach")

    cap, window = context.rules.max_detaches, format_duration(context.rules.window)
    note = (
        f"Check and detach the node's ghosts, at most {cap} per {window}. One that it holds back "
        "may be in use: do not remove that by hand."
    )
    detach = do(case.once_allowed("detach", note), case.reconcile())
    if context.unplugs_fail(vm.vm.id, case.now):
        return Advice(
            "The last unplug on this VM failed, and repeating it can ruin the slot.",
            (
                look("See the error, and when the next try is allowed:", *status.commands),
                decide("If the VM has been restarted cold since then, go to the last step."),
                *case.cold_restart(vm),
                detach,
            ),
            "limit",
        )
    text = "Nothing in Kubernetes uses the disk. Detaching it frees the slot and keeps the data."
    if context.has_failed_on(vm.vm.id):
        text += " The last unplug on this VM failed. Its back-off is over, so it gets one more try."
    return Advice(text, (detach,), "detach")


def _sign_of_use(case: Case, vm: NodeVm, entry: Entry) -> str | None:
    slot, drive = entry.slot, entry.drive
    if not isinstance(vm.mounts, Unknown) and (paths := (vm.mounts or {}).get(slot)):
        return f"the guest has it mounted at {paths[0]}"
    if case.context.was_written_to(case.finding, case.now):
        return "the guest wrote to it within the last hour"
    if slot == 0 or slot in vm.config.boot_slots:
        return "the VM may boot from it"
    if drive.wwn != slot.driver_wwn or (drive.volume and drive.volume.is_owned_by(vm.vm.id.vmid)):
        return "a person, not the driver, seems to have attached it"
    if entry.pending_add and case.machine(vm.vm.id).holds(slot):
        return "QEMU holds a disk in this slot, though the entry is only pending"
    return None


def _by_hand(case: Case, vm: NodeVm, entry: Entry, use: str) -> Advice:
    machine = case.machine(vm.vm.id)
    steps = [
        look(f"{machine.on_host}, save the line of {entry.slot}:", machine.qm("pending")),
        decide(
            "Proxmox pulls a mounted disk without complaint. In the guest, find it with "
            "`lsblk -o NAME,HCTL,WWN,MOUNTPOINT`, stop what uses it, and unmount it."
        ),
    ]
    if entry.drive.wwn != entry.slot.driver_wwn and entry.slot not in vm.config.boot_slots:
        delete = machine.set("--delete", str(entry.slot))
        steps.append(decide("Only then, and if nobody needs it there, remove it:", delete))
    return Advice(f"Do not detach it yet: {use}.", tuple(steps))


def damaged_slot(case: Case, vm: NodeVm) -> Advice:
    slot, damage = next(item for item in vm.damage.items() if item[0] == case.finding.slot)
    machine, entry = case.machine(vm.vm.id), vm.config.entries.get(slot)
    is_ghost = any(other.finding.slot == slot for other in case.beside(Kind.GHOST))
    if is_ghost and case.scene.is_storm:
        return storm(case)
    if hindrance := obstacle(case, vm, unplugs=is_ghost):
        return hindrance
    if damage is Damage.LEAK:
        steps = [machine.drop_leak(slot)]
        if is_ghost:
            note = "Then delete the entry. QEMU has no disk there, so nothing is unplugged:"
            steps.append(do(note, machine.set("--delete", str(slot))))
        text = "A failed unplug left a block node in QEMU. It can be dropped with no restart."
        return Advice(text, tuple(steps), "quarantine")

    if damage is Damage.UNSEEN:
        text = "Only a cold restart is sure to make this slot safe. Until then its entry must stay."
        text += " With Sys.Audit on the VM, csi-ghost could tell if less would do."
    else:
        text = "The slot's entry must stay until the guest answers, or the VM is restarted cold."
    finish = do("Then detach what is left, once the VM's back-off is over:", case.reconcile())
    steps = [*case.cold_restart(vm), finish]
    if not (entry and entry.pending_delete):
        return Advice(f"{text} {_FENCED if case.fences else _UNFENCED}", tuple(steps))
    if entry in case.dead_entries(vm):
        # A revert would fail, or have the start plug the disk in. Left alone, the entry goes.
        text += " The driver takes it for free, so cordon the node if the restart must wait."
        return Advice(text, tuple(steps), "quarantine")
    return Advice(f"{text} {_UNFENCED}", (_revert(case, vm, entry), *steps), "quarantine")


def _revert(case: Case, vm: NodeVm, entry: Entry) -> Step:
    machine = case.machine(vm.vm.id)
    return do(
        f"{machine.on_host}, make the driver skip the slot:",
        machine.set("--revert", str(entry.slot)),
    )


def quarantined_slot(case: Case, vm: NodeVm) -> Advice:
    steps = [do("Take the placeholder out:", case.reconcile("--action", "quarantine"))]
    if case.finding.cause == Cause.CURED:
        return Advice("The slot is sound again.", tuple(steps), "quarantine")
    if case.finding.cause == Cause.LEAKING and case.finding.slot is not None:
        steps.insert(0, case.machine(vm.vm.id).drop_leak(case.finding.slot))
        text = "It does no harm, and costs one slot until the leak is gone."
        return Advice(text, tuple(steps), "quarantine")
    return Advice(
        "It does no harm. Without QEMU's monitor, nothing shows whether the slot still leaks.",
        (
            look("See whether this token has Sys.Audit:", case.context.ghostctl("doctor")),
            decide("Go on with a token that has it."),
            *steps,
        ),
        "quarantine",
    )


def no_free_slots(case: Case, vm: NodeVm) -> Advice:
    cures = [ghost(other, vm) for other in case.beside(Kind.GHOST)]
    cures += [quarantined_slot(other, vm) for other in case.beside(Kind.QUARANTINED_SLOT)]
    if cures:
        return next((cure for cure in cures if cure.changes_something), cures[0])

    pods = case.scene.report.pods.get(case.node, ())
    waiting = [pod for pod in pods if f"{pod.namespace}/{pod.name}" in case.finding.pods]
    steps: list[Step] = []
    if vm.node.attach_limit is None or vm.node.attach_limit > _usable(vm):
        steps += _lower_limit(case, vm)
    if waiting:
        steps += case.cordoned(case.delete_pods(waiting))
    steps += [
        look("See where the node's pods could go:", case.context.ghostctl("can-drain", case.node)),
        decide("To have a slot to spare, move a pod with a volume away, or add a node."),
    ]
    return Advice(
        "Every slot is really in use, so volumes must go elsewhere.", tuple(steps), "limit"
    )


def limit_exceeds_slots(case: Case, vm: NodeVm) -> Advice:
    return Advice("Tell the scheduler how many volumes really fit.", _lower_limit(case, vm))


def _usable(vm: NodeVm) -> int:
    return len(DRIVER_SLOTS - (vm.config.entries.keys() - vm.csi_slots))


def _lower_limit(case: Case, vm: NodeVm) -> tuple[Step, ...]:
    kubectl = case.context.kubectl
    # To the driver, 0 means no limit.
    label = f"{_LIMIT_LABEL}={max(_usable(vm), 1)}"
    node_plugin = f"{DRIVER_PODS},app.kubernetes.io/component=node"
    here = f"--field-selector=spec.nodeName={case.node}"
    return (
        do("Lower the node's limit:", kubectl("label", "node", case.node, "--overwrite", label)),
        do(
            "Restart the driver there, so that it reports the new limit. Mounts stay:",
            kubectl("delete", "pod", "-A", "-l", node_plugin, here),
        ),
    )


def freeing_a_slot(case: Case, vm: NodeVm) -> Advice | None:
    """For a finding whose own cure needs a slot, if there is none."""
    for full in case.beside(Kind.NO_FREE_SLOTS):
        cure = no_free_slots(full, vm)
        return replace(cure, text=f"The VM has no free slot for it. {cure.text}")
    return None
