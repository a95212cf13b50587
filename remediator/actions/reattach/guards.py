"""What holds a reattach: at its start, and again before each of its steps."""

from csi_ghost.clock import rfc3339
from csi_ghost.kube.lists import read_all_pods
from csi_ghost.kube.objects import Claim
from csi_ghost.ledger.entries import TRIED_FOR, Outcome
from csi_ghost.proxmox.vms import QemuView
from csi_ghost.volumes import Slot
from remediator import guards
from remediator.actions.reattach.state import GIVEN_BACK, NAME, Stage, State
from remediator.case import Case, Reason
from remediator.guards import guard
from remediator.needs import Need
from remediator.observer import Observer
from remediator.writes import placeholder

# The node plugin polls for a device for 10 s, by the metadata that it was started with.
_SETTLE_FOR = 15
_ATTACHES_WITHIN = 3 * 60


@guard(Reason.POD_RUNNING)
def pod_running(case: Case) -> str | None:
    """A pod that has ever started may have the disk, whatever Proxmox says."""
    pods = [pod for pod in case.pods if any(pv.claim and pod.uses(pv.claim) for pv in case.pvs)]
    for pod in pods:
        if pod.has_started:
            return f"pod {pod.namespace}/{pod.name} has started a container"
    if all(pod.is_deleting for pod in pods):
        return "no pod on this node waits for the volume"
    # A pod elsewhere is a reason not to begin, and none to leave this one unable to mount.
    is_ending = case.aim == GIVEN_BACK
    return None if is_ending else guards.unmet(case, Reason.POD_RUNNING)


@guard(Reason.NOT_FROM_DRIVER)
def not_from_driver(case: Case) -> str | None:
    """An entry that a person wrote is not ours to delete."""
    return next(filter(None, (guards.foreign(case.vm, e) for e in _state(case).entries)), None)


@guard(Reason.SLOT_IN_USE)
def slot_in_use(case: Case) -> str | None:
    """If QEMU has a disk there after all, it may be mounted."""
    state, entries = _state(case), case.vm.config.entries
    ours = {entry.slot for entry in state.entries}
    if state.attachment and state.attachment.slot is not None:
        ours.add(state.attachment.slot)
    # After a cold start the disk is simply there, and the driver adopts it with no write.
    for slot in sorted(state.in_qemu - (set() if _is_removing(case) else state.plugged_in)):
        # The driver takes any device in the slot that it picks for the one that it was to plug.
        if slot in ours or slot not in entries or entries[slot].pending_add:
            return f"QEMU holds a disk in {slot}, which may be mounted"
    return None


@guard(Reason.CONFIG_OUT_OF_STEP)
def config_out_of_step(case: Case) -> str | None:
    """Over a pending change, the driver would plug the disk into a second slot."""
    state = _state(case)
    if len(state.entries) > 1:
        return "the volume is in more than one slot"
    for entry in state.entries:
        # A failed attach to a poisoned slot stays pending over the entry that poisoned it. A
        # placeholder covers both, and QEMU has neither.
        is_over_a_dead_one = state.is_pending_over(entry) and (
            state.is_poisoned or not _is_removing(case)
        )
        if entry.pending_delete or (entry.replacement and not is_over_a_dead_one):
            return f"a removal or a replacement is pending in {entry.slot}"
    slot = state.attachment.slot if state.attachment else None
    named = None if slot is None else case.vm.config.entries.get(slot)
    if named and named not in state.entries and not named.is_quarantined:
        return f"its attachment names {named.slot}, which holds another disk"
    return None


@guard(Reason.SLOT_CLAIMED)
def slot_claimed(case: Case) -> str | None:
    """Another waiting pod would mount our disk, since it finds its own by the slot alone."""
    state = _state(case)
    slots = {*_next_slots(case), *(entry.slot for entry in state.entries)}
    for va in case.vm.attachments:
        if va is not state.attachment and va.slot in slots:
            return f"VolumeAttachment {va.name} names {va.slot}, where the disk would go"
    return None


@guard(Reason.HELD_ELSEWHERE)
def held_elsewhere(case: Case) -> str | None:
    """Two guests that write to one disk ruin it."""
    assert case.volume is not None
    return guards.other_holder(case.report, case.disk.vm, case.volume, case.pvs)


@guard(Reason.SLOT_DAMAGED)
def slot_damaged(case: Case) -> str | None:
    """The driver picks its lowest free slot, however often that has failed."""
    state, vm = _state(case), case.vm
    if state.entries and _is_removing(case):
        slot = state.entries[0].slot
        if state.is_poisoned:
            if why := _cannot_quarantine(case, slot):
                return f"{slot} is poisoned, and cannot be quarantined: {why}"
        elif not state.entries[0].pending_add and _may_eject(case, slot):
            return f"an unplug of {slot} did not finish, and its next disk could be ejected"
    for slot in _next_slots(case):
        entry = vm.config.entries.get(slot)
        if slot in vm.damage or (entry and entry.pending_delete):
            return f"the driver would pick {slot}, which is damaged or still has a disk in it"
    return None


@guard(Reason.NO_FREE_SLOT)
def no_free_slot(case: Case) -> str | None:
    """While an attach keeps failing, Kubernetes no longer keeps the volume off other nodes."""
    state = _state(case)
    is_adopted = state.entries and not _is_removing(case)
    return None if is_adopted or _next_slots(case) else "the VM has no free slot"


@guard(Reason.VM_PROTECTED)
def vm_protected(case: Case) -> str | None:
    return guards.vm_protected.check(case) if _state(case).entries else None


@guard(Reason.ALREADY_TRIED)
def already_tried(case: Case) -> str | None:
    """What one attempt did not cure for good needs a person."""
    for attempt in case.ledger.attempts_of(NAME):
        is_recent = (
            case.now - attempt.started_at < TRIED_FOR and attempt.outcome is not Outcome.REJECTED
        )
        if is_recent and attempt.disk.key == case.disk.key:
            return f"it was tried in this slot at {rfc3339(attempt.started_at)}"
    return None


@guard(Reason.UNCONFIRMED)
def settling(case: Case) -> str | None:
    """A mount that began before the metadata went could still find the slot's next disk."""
    assert case.attempt is not None
    if case.now - case.attempt.step_at < _SETTLE_FOR:
        return f"the kubelet gets {_SETTLE_FOR}s to give up its mount"
    return None


@guard(Reason.UNCONFIRMED)
def unanswered(case: Case) -> str | None:
    """The same disk in the same slot gives the same digest, so a late delete could pull it."""
    assert case.attempt is not None
    return f"its delete went unanswered, and may land until {rfc3339(case.attempt.lands_by)}"


@guard(Reason.UNCONFIRMED)
def attaching(case: Case) -> str | None:
    assert case.attempt is not None
    state, attempt = _state(case), case.attempt
    is_handed = attempt.step in (Stage.HAND_BACK, Stage.ATTACH) and state.attachment is not None
    if is_handed and not state.is_cured and case.now - attempt.step_at < _ATTACHES_WITHIN:
        return "the driver is attaching it again"
    return None


_SAFE_TO_ATTACH = (
    guards.unverified_vm,
    pod_running,
    guards.qemu_unresponsive,
    guards.unknown,
    slot_in_use,
    config_out_of_step,
    slot_claimed,
    held_elsewhere,
    slot_damaged,
    no_free_slot,
    guards.vm_locked,
    guards.vm_stopped,
    guards.hotplug_disabled,
    guards.not_permitted,
)
# This ends what we began, so a pause does not hold it: the pod can mount nothing until it is done.
HAND_BACK = _SAFE_TO_ATTACH
GIVE_BACK = (*HAND_BACK, guards.backoff, guards.only_shown)
GO_ON = (
    guards.storm,
    guards.paused,
    guards.ignored,
    *_SAFE_TO_ATTACH,
    not_from_driver,
    vm_protected,
    guards.node_not_ready,
)
START = (
    *GO_ON,
    already_tried,
    guards.backoff,
    guards.unconfirmed,
    guards.budget,
    guards.dry_run,
)


def no_pod_elsewhere(claim: Claim, node: str) -> Need:
    return Need(Reason.POD_RUNNING, _pod_elsewhere, (claim, node))


def _pod_elsewhere(observer: Observer, claim: Claim, node: str) -> str | None:
    for pod in read_all_pods(observer.kube, claim.namespace):
        if pod.uses(claim) and pod.node != node:
            return f"pod {pod.namespace}/{pod.name} uses the claim too, and is not on this node"
    return None


def _state(case: Case) -> State:
    return State.of(case.vm, case.disk.volume)


def _is_removing(case: Case) -> bool:
    return case.aim != GIVEN_BACK


def _next_slots(case: Case) -> list[Slot]:
    return _state(case).next_slots(is_removing=_is_removing(case))


def _cannot_quarantine(case: Case, slot: Slot) -> str | None:
    if placeholder.NAME not in case.policy.settings.actions:
        return "quarantine is not among remediator.actions"
    if not guards.has_budget(case, placeholder.NAME):
        return "quarantine's cap is spent"
    return guards.unmet(case, Reason.SLOT_DAMAGED) or placeholder.boot_obstacle(
        case.vm.config, slot
    )


def _may_eject(case: Case, slot: Slot) -> bool:
    """With no monitor, we know only of the entries that we put back ourselves."""
    if isinstance(view := case.vm.monitor, QemuView):
        return slot in view.leftover
    return any(
        attempt.disk.key == case.disk.key
        and (attempt.went_wrong or attempt.action == placeholder.NAME)
        for attempt in case.ledger.attempts
    )
