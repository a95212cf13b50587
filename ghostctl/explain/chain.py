"""Follows one volume from its claim to the guest, and says how each link is. Pure."""

from collections.abc import Iterator, Sequence
from enum import StrEnum, auto

from msgspec import Struct

from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.durations import format_duration
from csi_ghost.errors import Unknown
from csi_ghost.hazards.room import room
from csi_ghost.kube.objects import Attachment, Cluster, Fence, Pod
from csi_ghost.proxmox.vms import Entry, VmStatus
from csi_ghost.volumes import Slot, VolumeId


class State(StrEnum):
    OK = auto()
    BROKEN = auto()
    WAITING = auto()
    # It could not be read.
    UNKNOWN = auto()
    # There is nothing to tell, which is no fault.
    NONE = auto()


class Link(Struct, frozen=True):
    name: str
    state: State
    detail: str


class Chain(Struct, frozen=True):
    links: Sequence[Link]
    claim: str | None = None
    volume: VolumeId | None = None
    node: str | None = None
    attachment: Attachment | None = None
    # What keeps an attachment on this node from being made.
    rival: Attachment | Fence | None = None

    @property
    def first_fault(self) -> Link | None:
        faults = (State.BROKEN, State.WAITING, State.UNKNOWN)
        return next((link for link in self.links if link.state in faults), None)

    @property
    def awaits_attach(self) -> bool:
        va = self.attachment
        is_wanted = any(link.name == "pod" for link in self.links)
        return is_wanted and va is not None and not va.attached and va.deleted_at is None

    @property
    def is_broken(self) -> bool:
        return any(link.state is State.BROKEN for link in self.links)


def pod_link(pod: Pod) -> Link:
    name = f"{pod.namespace}/{pod.name}"
    if not pod.node:
        state = State.BROKEN if pod.unschedulable else State.WAITING
        return Link("pod", state, f"{name} has no node. {pod.unschedulable}".rstrip())
    doing = "has started" if pod.has_started else "is waiting to start"
    return Link(
        "pod", State.OK, f"{name} {'is ending' if pod.is_deleting else doing} on {pod.node}"
    )


def follow(
    volume: VolumeId, node: str | None, pods: Sequence[Pod], report: Report, cluster: Cluster
) -> Chain:
    """On that node, where `pods` want it. With no node, the chain ends at the PV."""
    links = [pod_link(pod) for pod in pods]
    pvs = cluster.volumes.get(volume, ())
    pv = next((pv for pv in pvs if pv.claim and any(pod.uses(pv.claim) for pod in pods)), None)
    pv = pv or next(iter(pvs), None)
    claim = str(pv.claim) if pv and pv.claim else None
    links.append(Link("claim", State.OK, claim) if claim else Link("claim", State.NONE, "none"))
    if pv:
        links.append(Link("PV", State.OK, f"{pv.name}, whose disk is {volume}"))
    else:
        links.append(Link("PV", State.NONE, f"none names disk {volume}"))
    if node is None:
        return Chain(links, claim, volume)

    attachment = next((va for va in cluster.attachments.get(node, ()) if va.volume == volume), None)
    rival = None if attachment or not pods else _rival(volume, node, cluster)
    now = report.snapshot.taken_at
    links.append(_attachment_link(attachment, rival, node, bool(pods), now))
    if vm := next((vm for vm in report.vms if vm.node.name == node), None):
        links += _vm_links(volume, attachment, vm, pods)
    else:
        causes = (blind.cause for blind in report.blind if blind.node == node)
        links.append(Link("slot", State.UNKNOWN, next(causes, f"no VM is known for {node}")))
    return Chain(links, claim, volume, node, attachment, rival)


def _rival(volume: VolumeId, node: str, cluster: Cluster) -> Attachment | Fence | None:
    for fence in cluster.fences:
        if (fence.node, fence.volume) == (node, volume):
            return fence
    return next(
        (va for vas in cluster.attachments.values() for va in vas if va.volume == volume), None
    )


def _attachment_link(
    va: Attachment | None, rival: Attachment | Fence | None, node: str, is_wanted: bool, now: float
) -> Link:
    if isinstance(rival, Fence):
        state = State.WAITING if now <= rival.expires_at else State.BROKEN
        return Link("attachment", state, "none: a fence of csi-ghost's keeps the volume out")
    if rival:
        doing = "detaching from" if rival.deleted_at else "attached to"
        return Link("attachment", State.BROKEN, f"none: the volume is still {doing} {rival.node}")
    if va is None:
        return Link("attachment", State.BROKEN if is_wanted else State.NONE, f"none on {node}")
    if va.is_settled:
        return Link("attachment", State.OK, f"attached, in {va.slot or 'no slot'}: {va.name}")
    doing = "attaching" if va.deleted_at is None else "detaching"
    detail = (
        f"{va.name} has been {doing} for {format_duration(now - (va.deleted_at or va.created_at))}"
    )
    if va.refusal and va.is_refused:
        return Link("attachment", State.BROKEN, f"{detail}, and is refused: {va.refusal.why}")
    if va.error:
        return Link("attachment", State.BROKEN, f"{detail}: {va.error}")
    return Link("attachment", State.WAITING, detail)


def _vm_links(
    volume: VolumeId, va: Attachment | None, vm: NodeVm, pods: Sequence[Pod]
) -> Iterator[Link]:
    entries = vm.config.entries
    own = (e for e in entries.values() if any(drive.volume == volume for drive in e.drives))
    is_due = va is not None and va.is_settled
    slot = va.slot if va and va.slot is not None else next((entry.slot for entry in own), None)
    if slot is None:
        state = State.BROKEN if is_due else State.NONE
        yield Link("slot", state, f"none in {vm.vm.id}, which has {room(vm).free} free")
        return
    trouble = _entry_trouble(entries.get(slot), volume)
    where = f"{slot} of {vm.vm.id}, on {vm.vm.host}"
    if va is None and not pods:
        yield Link("slot", State.BROKEN, f"{where}, {trouble or 'holds it'}, with no attachment")
    elif trouble:
        yield Link("slot", State.BROKEN if is_due else State.NONE, f"{where}, {trouble}")
    elif twins := [str(s) for s, e in entries.items() if s != slot and e.drive.volume == volume]:
        yield Link("slot", State.BROKEN, f"{where}, holds it, and so does {' and '.join(twins)}")
    else:
        yield Link("slot", State.OK, where)
    qemu = _qemu_link(slot, vm, is_due)
    yield qemu
    if qemu.state is State.OK:
        yield _guest_link(slot, vm)


def _entry_trouble(entry: Entry | None, volume: VolumeId) -> str | None:
    if entry is None:
        return "is empty"
    if entry.is_quarantined:
        return "is quarantined"
    if entry.drive.volume != volume:
        return f"holds {entry.drive.file} instead"
    if entry.replacement:
        return f"has {entry.replacement.file} pending in its place"
    if entry.pending_add or entry.pending_delete:
        return "has it only as pending" if entry.pending_add else "has its removal pending"
    return None


def _qemu_link(slot: Slot, vm: NodeVm, is_due: bool) -> Link:
    status = vm.status
    if not isinstance(status, VmStatus):
        return Link("QEMU", State.UNKNOWN, status.cause if status else "not asked")
    if not status.is_running:
        return Link("QEMU", State.BROKEN if is_due else State.NONE, f"the VM is {status.state}")
    if status.writes is None:
        return Link("QEMU", State.UNKNOWN, "does not answer")
    if slot in status.writes:
        return Link("QEMU", State.OK, f"has a disk in {slot}")
    damage = ", and the slot is damaged" if slot in vm.damage else ""
    state = State.BROKEN if is_due or damage else State.NONE
    return Link("QEMU", state, f"has no disk in {slot}{damage}")


def _guest_link(slot: Slot, vm: NodeVm) -> Link:
    if vm.mounts is None:
        return Link("guest", State.NONE, "not asked: that needs its agent and VM.GuestAgent.Audit")
    if isinstance(vm.mounts, Unknown):
        return Link("guest", State.NONE, f"its agent did not answer: {vm.mounts.problem}")
    if paths := vm.mounts.get(slot):
        return Link("guest", State.OK, f"mounted at {paths[0]}")
    return Link(
        "guest", State.NONE, "its agent shows no mount, nor would it for a raw block volume"
    )
