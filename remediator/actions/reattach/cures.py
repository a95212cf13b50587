"""The reattaches that take one write: a pending entry is set again, or a refused one deleted."""

from collections.abc import Iterator

from msgspec.structs import replace

from csi_ghost.diagnosis.findings import Damage, Finding
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.hazards.hazard import Hazard
from csi_ghost.hazards.holders import attach_hazards
from csi_ghost.hazards.mounting import Cure, ejecting_slots
from csi_ghost.hazards.reasons import Reason
from csi_ghost.hazards.use import guest_hazards
from csi_ghost.ledger.entries import Attempt, Outcome
from csi_ghost.proxmox.vms import Entry, QemuView
from csi_ghost.refusals import Fault, Refusal
from remediator import guards, needs
from remediator.action import Plan, Scene, Subject, Write
from remediator.actions.reattach.guards import (
    already_tried,
    no_pod_elsewhere,
    not_from_driver,
    pod_running,
)
from remediator.case import Case
from remediator.guards import guard
from remediator.state.refusals import mark
from remediator.tools import Tools
from remediator.writes.plug import plug
from remediator.writes.unplug import Unplug


def of_refusals(scene: Scene) -> Iterator[Subject]:
    for cure, plan, aim in (
        (Cure.SET_AGAIN, SET_REFUSED, _PLUGGED),
        (Cure.DELETE, DELETE, _REMOVED),
    ):
        for finding, _ in scene.refusals(cure):
            subject = _subject(scene, finding, plan, aim)
            yield replace(subject, is_unasked=True, wait=scene.short_wait)


def of_a_pending_entry(scene: Scene, finding: Finding) -> Subject:
    return _subject(scene, finding, SET_AGAIN, _PLUGGED)


def _subject(scene: Scene, finding: Finding, plan: Plan, aim: str) -> Subject:
    assert finding.volume is not None
    rights = needs.to_set(scene.vm.vm.id, finding.volume)
    rights += (no_pod_elsewhere(pv, scene.vm.node.name) for pv in finding.pvs if pv.claim)
    return Subject(scene.disk(finding), plan, aim, finding.detail, finding, needs=rights)


def _entry(case: Case) -> Entry:
    return case.vm.config.entries[case.slot]


def _holders(case: Case) -> Iterator[Hazard]:
    assert case.volume is not None
    return guards.as_far_as_read(attach_hazards(case.vm.vm, case.volume, case.report), case)


def _in_the_guest(case: Case) -> Iterator[Hazard]:
    """Nothing of Kubernetes has mounted a refused disk, but the slot may have another one."""
    seen = case.sighting.since_write
    return guest_hazards(case.vm, _entry(case), since_write=seen)


@guard(Reason.SLOT_CLAIMED)
def slot_claimed(case: Case) -> str | None:
    others = (va for va in case.vm.attachments if va.volume != case.volume)
    claimant = next((va for va in others if va.slot == case.slot), None)
    return f"VolumeAttachment {claimant.name} still names this slot" if claimant else None


@guard(Reason.SLOT_IN_USE)
def unseen_disk(case: Case) -> str | None:
    """Proxmox takes any device in the slot for the one that it was to plug."""
    if case.slot in (case.status.writes or ()) and not isinstance(case.vm.monitor, QemuView):
        return "QEMU holds a disk in this slot, and only its monitor could tell which"
    return None


@guard(Reason.UNKNOWN)
def agent_unknown(case: Case) -> str | None:
    is_plugged = case.slot in (case.status.writes or ())
    return case.vm.mounts.cause if is_plugged and isinstance(case.vm.mounts, Unknown) else None


@guard(Reason.SLOT_DAMAGED)
def ejecting(case: Case) -> str | None:
    """A delete ends an eject only if it also asks for the controller, and the guest answers."""
    vm, plugged, va = case.vm, case.status.writes or {}, case.volume_in_vm.attachment
    if case.slot in plugged:
        is_eject = va and va.refusal and va.refusal.fault is Fault.EJECT
        is_waiting = is_eject and vm.may_lose_its_controller and len(plugged) > 1
    elif isinstance(view := vm.monitor, QemuView):
        is_waiting = case.slot in view.leftover and vm.damage.get(case.slot) is not Damage.LEAK
    else:
        ours = (a for a in case.ledger.attempts if a.disk.key == case.disk.key)
        is_waiting = any(attempt.went_wrong for attempt in ours)
    return "the guest has yet to release the slot's controller" if is_waiting else None


@guard(Reason.BACKOFF)
def backoff(case: Case) -> str | None:
    """A delete that only met a slow guest is no reason to wait once the guest has answered."""
    ours = [a for a in case.ledger.attempts_of(case.action) if a.disk.vm == case.disk.vm]
    met_an_eject = ours and ours[-1].disk.key == case.disk.key and ejecting_slots(ours[-1].detail)
    is_dead = case.slot not in (case.status.writes or ()) and not _entry(case).pending_add
    return None if met_an_eject and is_dead else guards.backoff.check(case)


def _set_again(tools: Tools, case: Case, new: Attempt) -> Write:
    """A delete could hide a plug that has timed out and will still happen."""
    drive = _entry(case).drive.text
    return Write(new, lambda: new.ended(*plug(tools, case.vm, case.slot, drive)))


def _delete(tools: Tools, case: Case, new: Attempt) -> Write:
    """From the moment that it is recorded, the check refuses this volume as being removed."""
    entry, va = _entry(case), case.volume_in_vm.attachment
    assert va is not None
    attempt = replace(new, drive=entry.drive.text)
    unplug = Unplug(tools, attempt, case.vm, entry)

    def send() -> Attempt:
        if case.slot in (case.status.writes or ()):
            # This fails if the check has passed the attach since our read. If not, that pass fails.
            removing = Refusal(case.slot, Fault.BEING_REMOVED)
            if isinstance(lost := or_unknown(mark, tools.observer.kube, va, removing), Unknown):
                unplug.call_off()
                return attempt.ended(Outcome.REJECTED, lost.cause)
        outcome, detail = unplug.run()
        if outcome is Outcome.DETACHED or unplug.is_attached_anew:
            return attempt.ended(Outcome.DONE, "its entry was deleted, so the driver starts afresh")
        return attempt.ended(outcome, detail)

    return Write(attempt, send, exposure=unplug.exposure)


_PLUGGED, _REMOVED = "plugged in again", "removed, so that the driver starts afresh"
_FIRST = (
    *guards.FIRST,
    guards.unverified_vm,
    pod_running,
    not_from_driver,
    slot_claimed,
    guards.qemu_unresponsive,
    guards.unknown,
    *guards.asking(_holders, Reason.HELD_ELSEWHERE),
    guards.node_not_ready,
    guards.vm_locked,
    guards.vm_stopped,
    guards.hotplug_disabled,
    guards.not_permitted,
)
_LAST = (backoff, guards.unconfirmed, guards.budget, guards.dry_run)
_TO_DELETE = (
    *guards.asking(_in_the_guest, Reason.GUEST_MOUNTED, Reason.GUEST_WRITING),
    agent_unknown,
    ejecting,
    guards.vm_protected,
)
SET_AGAIN = Plan(
    (*_FIRST, unseen_disk, guards.other_disk_open, already_tried, *_LAST),
    _set_again,
    needs_qemu=True,
    reads_region=True,
)
# If QEMU has another volume open, the check refuses again, and a delete can then unplug that.
SET_REFUSED = Plan((*_FIRST, unseen_disk, *_LAST), _set_again, needs_qemu=True, reads_region=True)
DELETE = Plan((*_FIRST, *_TO_DELETE, *_LAST), _delete, needs_qemu=True, reads_region=True)
