"""`detach`: takes a ghost out of its VM, behind a fence. The data stays."""

from collections.abc import Iterator

from msgspec.structs import replace

from csi_ghost.clock import rfc3339
from csi_ghost.diagnosis.findings import Damage, Kind
from csi_ghost.durations import format_duration
from csi_ghost.errors import Unknown
from csi_ghost.ledger.entries import DETACH, GHOST_ALERT, QUIET_FOR, Attempt
from csi_ghost.proxmox.vms import Entry
from csi_ghost.volumes import SLOTS
from remediator import guards
from remediator.action import Action, Plan, Scene, Subject, Write
from remediator.case import Case, Reason
from remediator.guards import guard
from remediator.tools import Tools
from remediator.writes.unplug import Unplug

_DAMAGE = {
    Damage.LEAK: "QEMU has a leaked block node in this slot",
    Damage.EJECT: "QEMU has dropped the disk, but the guest has yet to release its controller",
    Damage.UNSEEN: "QEMU has dropped the disk, and may not have cleaned up after it",
}


@guard(Reason.NOT_FROM_DRIVER)
def not_from_driver(case: Case) -> str | None:
    """A disk that a person attached never had a VolumeAttachment, and may well be mounted."""
    return guards.foreign(case.vm, _entry(case))


@guard(Reason.POD_WANTS_VOLUME)
def pod_wants_volume(case: Case) -> str | None:
    """The pod has it mounted still, or the driver is about to adopt it."""
    for pod in case.pods:
        if any(pv.claim and pod.uses(pv.claim) for pv in case.pvs):
            return f"pod {pod.namespace}/{pod.name} on this node uses its claim"
    return None


@guard(Reason.SLOT_CLAIMED)
def slot_claimed(case: Case) -> str | None:
    """A pod finds its disk by the slot alone, so it may be using this one under another name."""
    for va in case.vm.attachments:
        if va.volume is None:
            return f"VolumeAttachment {va.name} on this node cannot be resolved to a volume"
        if va.slot == case.slot:
            return f"the VolumeAttachment of {va.volume} names this slot"
        # The driver adopts any entry that merely contains the disk's name, on whatever storage.
        if va.slot is None and va.volume.disk in _entry(case).drive.text:
            return f"the driver may take this disk for {va.volume}, which it is attaching"
    for va in case.cluster.nodeless_attachments:
        if va.volume == case.volume and va.slot == case.slot:
            return f"it is attached in this slot to {va.node}, which may be this node's former name"
    return None


@guard(Reason.GUEST_MOUNTED)
def guest_mounted(case: Case) -> str | None:
    """The guest's own word. It misses raw use and other namespaces, so it can only veto."""
    mounts = case.vm.mounts
    if mounts and not isinstance(mounts, Unknown) and (paths := mounts.get(case.slot)):
        return f"the guest has it mounted at {paths[0]}"
    return None


@guard(Reason.GUEST_WRITING)
def guest_writing(case: Case) -> str | None:
    """QEMU's own counter does not depend on Kubernetes. A database can be idle for long."""
    stored = case.now - case.ledger.last_guest_write(case.disk)
    if min(case.sighting.since_write, stored) <= max(QUIET_FOR, case.wait):
        return f"the guest wrote to it within the last {format_duration(max(QUIET_FOR, case.wait))}"
    return None


@guard(Reason.CONFIG_OUT_OF_STEP)
def config_out_of_step(case: Case) -> str | None:
    """Deleting a pending entry unplugs nothing, so the disk would stay in the guest, unlisted."""
    if _entry(case).pending_add and case.slot in (case.status.writes or {}):
        return "the entry is only pending, yet QEMU holds a disk in this slot"
    return None


@guard(Reason.UNKNOWN)
def unknown(case: Case) -> str | None:
    """An agent that we may ask, and that gave no answer, might have vetoed."""
    mounts = case.vm.mounts
    return guards.unknown.check(case) or (mounts.cause if isinstance(mounts, Unknown) else None)


@guard(Reason.SLOT_DAMAGED)
def slot_damaged(case: Case) -> str | None:
    """A delete would clean only the config: the evidence would go, and the damage stay."""
    if damage := case.vm.damage.get(case.slot):
        return f"{_DAMAGE[damage]}, so its next disk could fail or be ejected"
    return None


@guard(Reason.BACKOFF)
def backoff(case: Case) -> str | None:
    """Unplugs that are repeated into a wedged VM make it worse."""
    for entry in case.ledger.active_backoffs(case.now):
        if entry.vm == case.vm.vm.id:
            return f"the VM's last attempt did not succeed; next try after {rfc3339(entry.until)}"
    # One disk that will not go must not starve the others. Two mean that the VM is at fault.
    exposed = {SLOTS[e.disk.slot] for e in case.ledger.exposures if e.disk.vm == case.disk.vm}
    entries = case.vm.config.entries.values()
    stuck = (exposed & {entry.slot for entry in entries if entry.pending_delete}) - {
        *case.vm.damage
    }
    if len(stuck) > 1 and not _entry(case).pending_delete:
        return f"our unplugs have hidden {len(stuck)} slots of this VM, and only those are retried"
    if case.fences:
        return (
            f"another attempt's fence stands, and expires at {rfc3339(case.fences[0].expires_at)}"
        )
    return None


# Those that a person must see come first, and those that time alone ends come last.
GUARDS = (
    guards.storm,
    guards.paused,
    guards.ignored,
    guards.unverified_vm,
    not_from_driver,
    pod_wants_volume,
    slot_claimed,
    guest_mounted,
    guest_writing,
    config_out_of_step,
    guards.qemu_unresponsive,
    unknown,
    slot_damaged,
    guards.node_not_ready,
    guards.vm_locked,
    guards.vm_protected,
    guards.vm_stopped,
    guards.hotplug_disabled,
    backoff,
    guards.unconfirmed,
    guards.budget,
    guards.dry_run,
)


def _prepare(tools: Tools, case: Case, new: Attempt) -> Write:
    entry = _entry(case)
    attempt = replace(
        new, drive=entry.drive.text, why="It took a slot but had no VolumeAttachment."
    )
    unplug = Unplug(tools, attempt, case.vm, entry)
    return Write(
        attempt,
        lambda: attempt.ended(*unplug.run()),
        exposure=unplug.exposure,
        may_go_on=lambda: _may_go_on(tools, case, unplug),
    )


def _may_go_on(tools: Tools, case: Case, unplug: Unplug) -> bool:
    """A silent QEMU may yet carry out a failed unplug, and a slow guest its eject.

    A pod would meanwhile adopt the entry, and the driver would free the slot when that pod goes.
    """
    if unplug.qemu_holds_it is not False:
        return unplug.qemu_holds_it is None
    vms = tools.observer.look({case.disk.vm}, consistent=False).vms
    vm = next((vm for vm in vms if vm.vm.id == case.disk.vm), None)
    if vm is None or vm.qemu_responsive is False:
        return True
    # With no right to the monitor, nothing could ever show that the guest has answered.
    return vm.monitor is not None and vm.may_eject(case.volume)


def _entry(case: Case) -> Entry:
    return case.vm.config.entries[case.slot]


def _subjects(scene: Scene) -> Iterator[Subject]:
    for ghost in scene.of_kind(Kind.GHOST):
        # A disk with no PV cannot be fenced, and is also how a restored etcd looks.
        wait = 0 if ghost.pvs else scene.policy.settings.confirm_orphans_after
        yield Subject(scene.disk(ghost), PLAN, "detached", ghost.detail, ghost, least_wait=wait)


PLAN = Plan(GUARDS, _prepare, needs_qemu=True, is_fenced=True)
ACTION = Action(DETACH, frozenset({GHOST_ALERT}), _subjects)
