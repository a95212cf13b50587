"""The ways in which Proxmox and Kubernetes disagree, and what to do about each."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from csi_ghost.kube.objects import Claim, Volume, answers_to
from csi_ghost.proxmox.vms import VmId
from csi_ghost.volumes import Slot, VolumeId


class Kind(StrEnum):
    """The most urgent come first."""

    SLOT_CONFLICT = "slot_conflict"
    MISSING_DISK = "missing_disk"
    HALF_ATTACHED = "half_attached"
    NOT_IN_QEMU = "not_in_qemu"
    IN_USE_WITHOUT_ATTACHMENT = "in_use_without_attachment"
    GHOST = "ghost"
    STUCK_ATTACHING = "stuck_attaching"
    STUCK_DETACHING = "stuck_detaching"
    DUPLICATE_SLOT = "duplicate_slot"
    UNRESOLVED_ATTACHMENT = "unresolved_attachment"
    STRANDED = "stranded"
    UNMAPPED_NODE = "unmapped_node"
    LIMIT_EXCEEDS_SLOTS = "limit_exceeds_slots"
    STALE_FENCE = "stale_fence"


STORM_WARNING = (
    "This is a storm: too many disks look like ghosts to believe it. Kubernetes may have lost its "
    "records, as after an etcd restore, while the disks are still mounted. Detach nothing until "
    "you know."
)

ADVICE = {
    Kind.SLOT_CONFLICT: (
        "A pod may get the wrong disk. Cordon the node, stop the pods that use either volume, "
        "then drain it and stop and start its VM, which applies the pending changes."
    ),
    Kind.MISSING_DISK: (
        "Move the pod to another node, or scale it to zero until its VolumeAttachment is gone, "
        "so that the driver attaches the disk again."
    ),
    Kind.HALF_ATTACHED: (
        "Read the VM's failed qmconfig task. Cordon the node and move the pod. The slot may be "
        "unusable until the VM is stopped and started."
    ),
    Kind.NOT_IN_QEMU: (
        "The guest cannot see this disk. Cordon the node and move the pod, then drain the node "
        "and stop and start its VM."
    ),
    Kind.IN_USE_WITHOUT_ATTACHMENT: (
        "Do not detach it: it may be mounted. Check that kube-controller-manager and the node's "
        "kubelet are running; the controller recreates the VolumeAttachment."
    ),
    Kind.GHOST: (
        "`ghostctl reconcile` shows whether it is safe to detach, and with --apply detaches it. "
        "The data stays."
    ),
    Kind.STUCK_ATTACHING: (
        "Read the error and the CSI controller's log. Check the VM for a lock and a free slot."
    ),
    Kind.STUCK_DETACHING: (
        "Fix the cause that the error names; the driver keeps retrying. Do not remove the "
        "finalizer: that makes a ghost."
    ),
    Kind.DUPLICATE_SLOT: (
        "Move the volume's pod off the node. Any slot that is left then is a ghost, and can go."
    ),
    Kind.UNRESOLVED_ATTACHMENT: (
        "Restore the PV or Node so that the driver can finish. Otherwise check that no VM uses "
        "the disk before you remove the VolumeAttachment."
    ),
    Kind.STRANDED: (
        "If that VM is a retired node, shut it down and remove the slot with `qm set --delete`. "
        "The data stays."
    ),
    Kind.UNMAPPED_NODE: (
        "Run `ghostctl doctor`. Delete the Node if its VM is gone; otherwise grant VM.Audit on the "
        "VM, or name it under `nodes` in the settings."
    ),
    Kind.LIMIT_EXCEEDS_SLOTS: (
        "Lower the node's label csi.proxmox.sinextra.dev/max-volume-attachments, then restart the "
        "driver's pod on that node."
    ),
    Kind.STALE_FENCE: (
        "It keeps the volume from attaching to this node. A running remediator lifts it, and so "
        "does `ghostctl reconcile --apply`."
    ),
}


class Finding(Struct, frozen=True):
    kind: Kind
    detail: str
    vm: VmId | None = None
    node: str | None = None
    slot: Slot | None = None
    volume: VolumeId | None = None
    pv: str | None = None
    claim: Claim | None = None
    # Every PV that names the disk, of which `pv` and `claim` show one.
    pvs: Sequence[Volume] = ()
    # Of the VolumeAttachment that it rests on. A later one for the same volume is another story.
    attachment_uid: str = ""

    @property
    def subject(self) -> tuple[object, ...]:
        """What makes it the same finding at another look."""
        return self.kind, self.vm, self.node, self.slot, self.volume, self.pv, self.attachment_uid

    @property
    def place(self) -> str:
        parts = (self.node, self.vm, self.slot)
        return ", ".join(str(part) for part in parts if part is not None)

    def answers_to(self, name: str) -> bool:
        return self.volume is not None and answers_to(name, self.volume, self.pvs)
