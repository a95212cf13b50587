"""The guards: pure functions, each of which can hold a detach and say why.

A guard is named after its reason. It returns the explanation, or None to let the ghost pass.
"""

from collections.abc import Callable
from enum import StrEnum, auto

from msgspec import Struct

from csi_ghost.clock import rfc3339
from csi_ghost.durations import format_duration
from csi_ghost.errors import Unknown
from remediator._deciding.case import Case

CALM_AFTER = 15 * 60


class Reason(StrEnum):
    UNKNOWN = auto()
    STORM = auto()
    PAUSED = auto()
    IGNORED = auto()
    UNVERIFIED_VM = auto()
    NOT_FROM_DRIVER = auto()
    POD_WANTS_VOLUME = auto()
    SLOT_CLAIMED = auto()
    GUEST_WRITING = auto()
    CONFIG_OUT_OF_STEP = auto()
    QEMU_UNRESPONSIVE = auto()
    NODE_NOT_READY = auto()
    VM_LOCKED = auto()
    VM_PROTECTED = auto()
    VM_STOPPED = auto()
    HOTPLUG_DISABLED = auto()
    BACKOFF = auto()
    UNCONFIRMED = auto()
    BUDGET = auto()
    DRY_RUN = auto()


class Hold(Struct, frozen=True):
    reason: Reason
    detail: str


def storm(case: Case) -> str | None:
    """After an etcd restore, every mounted disk looks like a ghost."""
    seen_at = max(case.storm_seen_at or 0, case.ledger.storm_seen_at or 0)
    if case.now - seen_at < CALM_AFTER and not case.policy.ignore_storm:
        return (
            "so many disks looked like ghosts in the last 15m that Kubernetes may be the one "
            "that is wrong; once a person has checked, `ghostctl reconcile --ignore-storm` goes on"
        )
    return None


def paused(case: Case) -> str | None:
    """A silence cannot recall an alert that was delivered. A pause can."""
    for pause in case.ledger.active_pauses(case.now):
        if pause.scope.covers(case.ghost):
            return f"paused by {pause.by}: {pause.reason}"
    return None


def ignored(case: Case) -> str | None:
    """The operator knows something about this disk that we do not."""
    ignore = case.policy.settings.ignore
    if case.vm.node.name in ignore.nodes or any(map(case.ghost.answers_to, ignore.volumes)):
        return "it is listed under remediator.ignore"
    return None


def unverified_vm(case: Case) -> str | None:
    """In another node's VM, or another cluster's, every live disk looks like a ghost."""
    return f"the VM may not be this node's: {case.vm.doubt}" if case.vm.doubt else None


def not_from_driver(case: Case) -> str | None:
    """A disk that a person attached never had a VolumeAttachment, and may well be mounted."""
    slot, drive = case.entry.slot, case.entry.drive
    if slot == 0 or slot in case.vm.config.boot_slots or drive.is_cdrom:
        return "it is scsi0, a CD-ROM or in the boot order"
    if case.volume.is_owned_by(case.vm.vm.id.vmid):
        return "the VM owns this disk"
    if drive.wwn != slot.driver_wwn:
        return "it lacks the driver's wwn for its slot, so a person may have attached it"
    return None


def pod_wants_volume(case: Case) -> str | None:
    """The pod has it mounted still, or the driver is about to adopt it."""
    for pod in case.pods:
        if any(pv.claim and pod.uses(pv.claim) for pv in case.pvs):
            return f"pod {pod.namespace}/{pod.name} on this node uses its claim"
    return None


def slot_claimed(case: Case) -> str | None:
    """A pod finds its disk by the slot alone, so it may be using this one under another name."""
    for va in case.vm.attachments:
        if va.volume is None:
            return f"VolumeAttachment {va.name} on this node cannot be resolved to a volume"
        if va.slot == case.entry.slot:
            return f"the VolumeAttachment of {va.volume} names this slot"
        # The driver adopts any entry that merely contains the disk's name, on whatever storage.
        if va.slot is None and va.volume.disk in case.entry.drive.text:
            return f"the driver may take this disk for {va.volume}, which it is attaching"
    for va in case.nodeless_attachments:
        if va.volume == case.volume and va.slot == case.entry.slot:
            return f"it is attached in this slot to {va.node}, which may be this node's former name"
    return None


def guest_writing(case: Case) -> str | None:
    """QEMU's own counter is the one witness that does not depend on Kubernetes."""
    if case.sighting.since_write <= case.wait:
        return f"the guest wrote to it within the last {format_duration(case.wait)}"
    return None


def config_out_of_step(case: Case) -> str | None:
    """Deleting a pending entry unplugs nothing, so the disk would stay in the guest, unlisted."""
    if case.entry.pending_add and case.entry.slot in (case.status.writes or {}):
        return "the entry is only pending, yet QEMU holds a disk in this slot"
    return None


def qemu_unresponsive(case: Case) -> str | None:
    """An unplug through a stuck monitor fails half-way and can ruin the slot."""
    if case.status.is_running and case.status.writes is None:
        return "QEMU does not answer, so an unplug would fail"
    return None


def node_not_ready(case: Case) -> str | None:
    """Kubernetes force-detaches from a silent node, whose pods may still be running."""
    if not case.vm.node.is_ready:
        return "the Node is not Ready"
    if case.sighting.since_unready <= case.wait:
        return f"the Node was not Ready within the last {format_duration(case.wait)}"
    return None


def vm_locked(case: Case) -> str | None:
    """A backup, snapshot or migration is at work on the VM."""
    return f"the VM is locked ({case.vm.config.lock})" if case.vm.config.lock else None


def vm_protected(case: Case) -> str | None:
    """Someone asked that no disk be removed from this VM."""
    return "the VM has protection turned on" if case.vm.config.is_protected else None


def vm_stopped(case: Case) -> str | None:
    """Any write to a stopped VM applies everyone's pending changes, forced deletes included."""
    return None if case.status.is_running else f"the VM is {case.status.state}, not running"


def hotplug_disabled(case: Case) -> str | None:
    """Proxmox would answer 200, unplug nothing, and hide the disk from the driver."""
    return None if case.vm.config.hotplugs_disks else "the VM's hotplug option lacks `disk`"


def backoff(case: Case) -> str | None:
    """Unplugs that are repeated into a wedged VM make it worse."""
    for entry in case.ledger.active_backoffs(case.now):
        if entry.vm == case.vm.vm.id:
            return f"the VM's last attempt did not succeed; next try after {rfc3339(entry.until)}"
    if case.fences:
        return f"another attempt's fence stands, until {rfc3339(case.fences[0].expires_at)} at most"
    return None


def unconfirmed(case: Case) -> str | None:
    """One look can catch an ordinary detach half-way, or a controller that is catching up."""
    if case.sighting.watched_for < case.wait:
        return f"it must stay a ghost for {format_duration(case.wait)}"
    return None


def budget(case: Case) -> str | None:
    """Whatever the other guards get wrong, they get wrong only a few times."""
    cap, window = case.policy.settings.max_detaches, case.policy.settings.window
    if not case.ledger.budget_left(cap, window, case.now):
        return f"the cap of {cap} per {format_duration(window)} is spent"
    return None


def dry_run(case: Case) -> str | None:
    """Last, so that it tells what would really have happened."""
    return "it would be detached, but this is a dry run" if case.policy.is_dry_run else None


# Those that a person must see come first, and those that time alone ends come last.
GUARDS: tuple[Callable[[Case], str | None], ...] = (
    storm,
    paused,
    ignored,
    unverified_vm,
    not_from_driver,
    pod_wants_volume,
    slot_claimed,
    guest_writing,
    config_out_of_step,
    qemu_unresponsive,
    node_not_ready,
    vm_locked,
    vm_protected,
    vm_stopped,
    hotplug_disabled,
    backoff,
    unconfirmed,
    budget,
    dry_run,
)


def judge(case: Case | Unknown) -> Hold | None:
    """The first hold, or None if the ghost may go."""
    if isinstance(case, Unknown):
        return Hold(Reason.UNKNOWN, case.cause)
    for guard in GUARDS:
        if detail := guard(case):
            return Hold(Reason(guard.__name__), detail)
    return None
