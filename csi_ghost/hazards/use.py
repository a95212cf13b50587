"""Is this disk in use?"""

import math
from collections.abc import Iterable, Iterator, Sequence

from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.durations import format_duration
from csi_ghost.errors import Unknown
from csi_ghost.hazards.hazard import Hazard, Sign, unknown
from csi_ghost.hazards.reasons import Reason
from csi_ghost.kube.objects import Attachment, Cluster, Pod, Volume
from csi_ghost.proxmox.vms import Entry, VmStatus

# A database can be idle for long.
QUIET_FOR = 3600


def pods_using(pvs: Iterable[Volume], pods: Iterable[Pod]) -> list[Pod]:
    """Those that name the claim of any of these PVs."""
    claims = [pv.claim for pv in pvs if pv.claim]
    return [pod for pod in pods if any(map(pod.uses, claims))]


def use_hazards(
    vm: NodeVm,
    entry: Entry,
    cluster: Cluster,
    pods: Sequence[Pod] | Unknown | None,
    *,
    since_write: float = math.inf,
    quiet_for: float = QUIET_FOR,
) -> list[Hazard]:
    """Every sign that the disk of an entry with no VolumeAttachment is in use after all.

    `pods` are the node's, or None if they were not listed. `since_write` is how many seconds ago
    the caller last saw QEMU's write counter move.
    """
    volume = entry.drive.volume
    pvs = cluster.volumes.get(volume, ()) if volume else ()
    found = foreign_hazards(vm, entry)
    if isinstance(pods, Sequence):
        found += map(_wanted_by, pods_using(pvs, pods))
    found += _claims(vm, entry, cluster)
    found += guest_hazards(vm, entry, since_write, quiet_for)
    if not isinstance(pods, Sequence) and any(pv.claim for pv in pvs):
        cause = pods.cause if pods else "the node's pods were not listed"
        found.append(unknown(Sign.PODS_UNKNOWN, cause))
    # An agent that we may ask, and that gave no answer, might have shown a mount.
    if isinstance(vm.mounts, Unknown):
        found.append(unknown(Sign.AGENT_UNKNOWN, vm.mounts.cause))
    return found


def foreign_hazards(vm: NodeVm, entry: Entry) -> list[Hazard]:
    """A disk that a person attached never had a VolumeAttachment, and may well be mounted."""
    slot, drive, signs = entry.slot, entry.drive, {}
    if slot == 0 or slot in vm.config.boot_slots or drive.is_cdrom:
        signs[Sign.BOOT_DISK] = "it is scsi0, a CD-ROM or in the boot order"
    if drive.volume and drive.volume.is_owned_by(vm.vm.id.vmid):
        signs[Sign.OWN_DISK] = "the VM owns this disk"
    if drive.wwn != slot.driver_wwn:
        signs[Sign.NO_WWN] = (
            "it lacks the driver's wwn for its slot, so a person may have attached it"
        )
    return [Hazard(Reason.NOT_FROM_DRIVER, sign, text, slot=slot) for sign, text in signs.items()]


def _wanted_by(pod: Pod) -> Hazard:
    """The pod has it mounted still, or the driver is about to adopt it."""
    detail = f"pod {pod.namespace}/{pod.name} on this node uses its claim"
    return Hazard(Reason.POD_WANTS_VOLUME, Sign.POD, detail, pod=pod)


def _claims(vm: NodeVm, entry: Entry, cluster: Cluster) -> Iterator[Hazard]:
    """A pod finds its disk by the slot alone, so it may be using this one under another name."""

    def claimed(va: Attachment, sign: Sign, detail: str) -> Hazard:
        return Hazard(Reason.SLOT_CLAIMED, sign, detail, slot=entry.slot, attachment=va)

    for va in vm.attachments:
        if va.volume is None:
            detail = f"VolumeAttachment {va.name} on this node cannot be resolved to a volume"
            yield claimed(va, Sign.UNRESOLVED_ATTACHMENT, detail)
        elif va.slot == entry.slot:
            detail = f"the VolumeAttachment of {va.volume} names this slot"
            yield claimed(va, Sign.SLOT_NAMED, detail)
        # The driver adopts any entry that merely contains the disk's name, on whatever storage.
        elif va.slot is None and va.volume.disk in entry.drive.text:
            detail = f"the driver may take this disk for {va.volume}, which it is attaching"
            yield claimed(va, Sign.MAY_BE_ADOPTED, detail)
    for va in cluster.nodeless_attachments:
        if va.volume == entry.drive.volume and va.slot == entry.slot:
            detail = (
                f"it is attached in this slot to {va.node}, which may be this node's former name"
            )
            yield claimed(va, Sign.FORMER_NODE_NAME, detail)


def guest_hazards(
    vm: NodeVm, entry: Entry, since_write: float, quiet_for: float = QUIET_FOR
) -> Iterator[Hazard]:
    slot, status = entry.slot, vm.status
    writes, idle = (status.writes or {}, status.idle) if isinstance(status, VmStatus) else ({}, {})
    # The agent misses raw use and other mount namespaces, so its silence proves nothing.
    if not isinstance(vm.mounts, Unknown) and (paths := (vm.mounts or {}).get(slot)):
        detail = f"the guest has it mounted at {paths[0]}"
        yield Hazard(Reason.GUEST_MOUNTED, Sign.MOUNTED, detail, slot=slot, name=paths[0])
    lately = f"within the last {format_duration(quiet_for)}"
    if since_write <= quiet_for:
        detail = f"the guest wrote to it {lately}"
        yield Hazard(Reason.GUEST_WRITING, Sign.SEEN_WRITING, detail, slot=slot)
    # The driver asks for a removal only after the unmount, so earlier I/O is no sign of use.
    elif not entry.was_let_go and writes.get(slot) and idle.get(slot, math.inf) <= quiet_for:
        detail = f"the guest has written to it, and read or wrote it {lately}"
        yield Hazard(Reason.GUEST_WRITING, Sign.NOT_IDLE, detail, slot=slot)
    # Deleting a pending entry unplugs nothing, so the disk would stay in the guest, unlisted.
    if entry.pending_add and slot in writes:
        detail = "the entry is only pending, yet QEMU holds a disk in this slot"
        yield Hazard(Reason.CONFIG_OUT_OF_STEP, Sign.ONLY_PENDING, detail, slot=slot)
