"""Cures for a pod that lacks its disk, or may have another one.

None deletes the VolumeAttachment, which pulls the disk if it is mounted after all. A pod that has
run gets a fresh attachment by going away, so that its kubelet unmounts first.
"""

from msgspec.structs import replace

from csi_ghost.advice.attachments import stranded
from csi_ghost.advice.case import Case
from csi_ghost.advice.obstacles import controller_behind, obstacle, storm
from csi_ghost.advice.slots import freeing_a_slot, ghost
from csi_ghost.advice.steps import Advice, Step, decide, do, look
from csi_ghost.diagnosis.findings import Cause, Damage, Kind
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.proxmox.vms import QemuView
from csi_ghost.volumes import DRIVER_SLOTS

_DETACHED = '{"status":{"attached":false,"attachmentMetadata":null}}'


def lost_disk(case: Case, vm: NodeVm) -> Advice:
    """Kubernetes says attached, and the guest has no such disk."""
    finding, machine = case.finding, case.machine(vm.vm.id)
    if conflict := case.conflict:
        return slot_conflict(conflict, vm)
    if cure := _under_way(case):
        return cure
    if finding.cause == Cause.PENDING_DELETE and (cure := _still_held(case, vm)):
        return cure
    if hindrance := obstacle(case, vm, unplugs=finding.cause != Cause.ABSENT):
        return hindrance
    if finding.cause in (Cause.ABSENT, Cause.QUARANTINED) and (cure := freeing_a_slot(case, vm)):
        return cure
    if cure := _in_the_way(case, vm):
        return cure
    if case.pods is not None and not case.pods:
        return controller_behind(
            case.context, "No pod here wants it, so Kubernetes should detach it."
        )

    # The driver takes the lowest free slot, however often it has failed there.
    leaks = [
        other.finding.slot
        for other in case.beside(Kind.DAMAGED_SLOT)
        if other.finding.cause == Damage.LEAK and other.finding.slot is not None
    ]
    first = (machine.drop_leak(*leaks),) if leaks else ()
    has_tried = case.context.has_reattached(finding, case.now) and not leaks
    is_waiting = bool(case.pods) and not any(pod.has_started for pod in case.pods or ())
    is_absent = finding.cause == Cause.ABSENT and machine.holds(finding.slot) is False
    if is_waiting and is_absent:
        patch = "patch", "volumeattachment", finding.attachment or "", "--subresource=status"
        ask = do(
            "Have it attached again. The pod mounts it within about two minutes:",
            case.context.kubectl(*patch, "--type=merge", "-p", _DETACHED),
        )
        text = "The driver never looks again. Proxmox's cluster log shows who removed the disk."
        return Advice(text, (*first, ask), "reattach")

    is_visible = isinstance(vm.monitor, QemuView)
    may_reattach = is_waiting and finding.cause != Cause.PENDING_DELETE
    if may_reattach and case.scene.is_storm:
        return storm(case)
    if may_reattach and not has_tried:
        reattach = do(
            case.once_allowed(
                "reattach", "Take out the dead entry and have the driver attach the disk again:"
            ),
            case.reconcile("--volume", str(finding.volume), "--action", "reattach"),
        )
        otherwise = decide("Go on only if that is held or fails.")
        rest = _afresh(case) if is_visible else case.cold_restart(vm)
        text = "The driver reads only the config, so its retries never help."
        return Advice(text, (*first, reattach, otherwise, *rest), "reattach")
    if is_absent or (is_visible and not has_tried):
        text = "The pod needs a new attachment, and a new mount."
        return Advice(text, (*first, *_afresh(case)))
    cause = "Attaching it again has been tried" if has_tried else "The slot may be damaged"
    return Advice(f"{cause}, and only a new QEMU is sure to take the disk.", case.cold_restart(vm))


def _under_way(case: Case) -> Advice | None:
    """Another cure would get between the steps of a reattach."""
    volume = case.finding.volume
    act = case.context.last_reattach(case.node, volume, case.now)
    if act is None or act.outcome is not None:
        return None
    go_on = decide(
        "Only if neither a remediator nor that `ghostctl reconcile` still runs, carry it on:",
        case.reconcile("--volume", str(volume), "--action", "reattach"),
    )
    return Advice(
        "A reattach is under way, and the pod waits for it. Change nothing meanwhile.",
        (look("See its step, and what holds it:", case.context.ghostctl("status")), go_on),
        "reattach",
        is_applied=True,
    )


def _in_the_way(case: Case, vm: NodeVm) -> Advice | None:
    """What would make a new attach worse than no disk."""
    for other in case.scene.findings.get(None, ()):
        if other.kind is Kind.STRANDED and other.volume == case.finding.volume:
            return stranded(Case(other, case.scene))
    lowest = min(DRIVER_SLOTS - (vm.config.entries.keys() - {case.finding.slot}), default=0)
    for hidden in case.beside(Kind.GHOST):
        slot = hidden.finding.slot
        if hidden.finding.cause == Cause.PENDING_DELETE and slot is not None and slot < lowest:
            cure = ghost(hidden, vm)
            why = f"The driver would put it in {slot}, where a ghost's removal is still pending."
            return replace(cure, text=f"{why} {cure.text}")
    return None


def _still_held(case: Case, vm: NodeVm) -> Advice | None:
    machine = case.machine(vm.vm.id)
    for slot, entry in vm.config.entries.items():
        is_ours = entry.drive.volume == case.finding.volume and slot == case.finding.slot
        if is_ours and machine.holds(slot) is not False and not vm.config.lock and not vm.doubt:
            note = f"{machine.on_host}, cancel the removal. This does not touch QEMU:"
            return Advice(
                "Someone tried to remove the disk. The VM's next stop, or the driver's next "
                "attach, would take it from its pod.",
                (do(note, machine.set("--revert", str(slot))),),
            )
    return None


def _afresh(case: Case) -> tuple[Step, ...]:
    attachment, pods = case.attachment, case.pods
    steps: list[Step] = []
    gate: tuple[Step, ...] = ()
    if pods is None:
        on_node = "get", "pods", "-A", f"--field-selector=spec.nodeName={case.node}"
        gate = (
            look("The node's pods were not read. List them:", case.context.kubectl(*on_node)),
            decide("Go on once you know which of them use the claim."),
        )
        steps.append(decide("Delete those pods."))
    elif pods:
        steps.append(case.delete_pods(pods))
    if attachment:
        steps.append(case.wait_for_detach("Wait for Kubernetes to detach it:", attachment.name))
    return *gate, *case.cordoned(*steps)


def slot_conflict(case: Case, vm: NodeVm) -> Advice:
    if hindrance := obstacle(case, vm, unplugs=True):
        return hindrance
    slot = case.finding.slot
    held = next(entry.drive.file for entry in vm.config.entries.values() if entry.slot == slot)
    if case.finding.cause == Cause.PENDING_REPLACEMENT:
        if case.machine(vm.vm.id).holds(slot) is False and (cure := _over_a_dead_entry(case, vm)):
            return cure
        check = decide(
            f"Check {held} before you trust it: the other volume's pod may have used it."
        )
        text = "The old disk would not come out, so the new volume's pod may be writing to it."
        return Advice(text, (*case.cold_restart(vm), check))
    text = (
        "Nothing is pending, so restarting the VM changes nothing. The pod finds its disk by the "
        "slot alone, and may be writing to the wrong one."
    )
    check = decide(f"Check {held} before you trust it: the pod may have used it.")
    if case.finding.cause == Cause.NOT_CSI:
        check = decide(
            f"{held} stays in {slot}. If a restore put it there, it is a copy of the volume, and "
            "has what the pod wrote since. Copy that over before you remove it."
        )
    return Advice(text, (*_afresh(case), check))


def _over_a_dead_entry(case: Case, vm: NodeVm) -> Advice | None:
    """A waiting pod's disk is pending over an entry that QEMU no longer has."""
    va, slot = case.attachment, case.finding.slot
    if va is None or slot is None or not case.pods or any(pod.has_started for pod in case.pods):
        return None
    waiting = replace(case, finding=replace(case.finding, volume=va.volume))
    if cure := _under_way(waiting):
        return cure
    text = f"QEMU has neither disk: a failed unplug damaged {slot}, and the driver chose it again."
    if not isinstance(vm.monitor, QemuView):
        text += " With Sys.Audit on the VM, `reattach` and `quarantine` might spare the restart."
    is_leak = vm.damage.get(slot) is Damage.LEAK
    if not is_leak or case.context.has_reattached(waiting.finding, case.now):
        return Advice(text, case.cold_restart(vm))
    if case.scene.is_storm:
        return storm(case)
    reattach = do(
        case.once_allowed("reattach", "Block the slot, and have the disk attached in another:"),
        case.reconcile(
            "--volume", str(va.volume), "--action", "reattach", "--action", "quarantine"
        ),
    )
    otherwise = decide("Go on only if that is held or fails.")
    return Advice(text, (reattach, otherwise, *case.cold_restart(vm)), "reattach")


def duplicate_slot(case: Case, vm: NodeVm) -> Advice:
    if case.finding.cause == Cause.NOT_CSI:
        return _own_disk_twice(case, vm)
    if hindrance := obstacle(case, vm, unplugs=True):
        return hindrance
    for va in vm.attachments:
        if va.volume == case.finding.volume:
            text = "Writing through both slots would corrupt it. One that stays behind is a ghost."
            return Advice(text, _afresh(case.about(va)))
    return Advice(
        "No attachment names it, so each slot has a finding of its own.",
        (look("See those:", case.context.ghostctl("scan", "--node", case.node)),),
    )


def _own_disk_twice(case: Case, vm: NodeVm) -> Advice:
    """The guest may have mounted it through any of the slots, so the VM is stopped first."""
    config, machine = vm.config, case.machine(vm.vm.id)
    order = config.boot_order or tuple(map(str, sorted(config.boot_slots)))
    keep, *extra = sorted(
        (slot for slot, e in config.entries.items() if e.drive.volume == case.finding.volume),
        key=lambda slot: (order.index(str(slot)) if str(slot) in order else len(order), slot),
    )
    text = (
        f"Keep {keep} and delete {' and '.join(map(str, extra))}. Never use `force`, and never "
        "remove an `unusedN` entry that names this disk: either destroys it."
    )
    if vm.doubt or config.lock or config.is_protected:
        return obstacle(case, vm, unplugs=True) or Advice(text)
    if machine.is_stopped:
        note = f"{machine.on_host}, while the VM is stopped:"
        delete = case.and_start(vm, note, machine.delete_while_stopped(*extra))
        uncordon = do("Undo the drain:", case.context.kubectl("uncordon", case.node))
        return Advice(text, (*delete, uncordon))
    stop = do(
        f"{machine.on_host}, stop the VM: the guest may have mounted any of these slots.",
        machine.qm("shutdown"),
    )
    again = look(
        "Get the line that deletes them, with the config's digest as it is by then:",
        case.context.ghostctl("explain", case.node),
    )
    return Advice(text, (*case.drain(), stop, again))
