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
    DAMAGED_SLOT = "damaged_slot"
    NO_FREE_SLOTS = "no_free_slots"
    GHOST = "ghost"
    STUCK_ATTACHING = "stuck_attaching"
    STUCK_DETACHING = "stuck_detaching"
    DUPLICATE_SLOT = "duplicate_slot"
    UNRESOLVED_ATTACHMENT = "unresolved_attachment"
    STRANDED = "stranded"
    UNMAPPED_NODE = "unmapped_node"
    LIMIT_EXCEEDS_SLOTS = "limit_exceeds_slots"
    STALE_FENCE = "stale_fence"
    QUARANTINED_SLOT = "quarantined_slot"


class Damage(StrEnum):
    """What a failed unplug left in a slot."""

    # A block node, which fails every attach.
    LEAK = "leak"
    # A controller whose eject may be outstanding, and would take the next disk with it.
    EJECT = "eject"
    # Either of them. QEMU has lost the disk, and without the monitor no more can be told.
    UNSEEN = "unseen"


class Cause(StrEnum):
    """How a finding came about, where its kind has several ways and the advice differs.

    That of a `damaged_slot` is its `Damage`.
    """

    # ghost, missing_disk
    PENDING_DELETE = "pending_delete"
    # ghost
    PENDING_ADD = "pending_add"
    # missing_disk
    ABSENT = "absent"
    QUARANTINED = "quarantined"
    # slot_conflict
    PENDING_REPLACEMENT = "pending_replacement"
    OTHER_VOLUME = "other_volume"
    # slot_conflict, duplicate_slot
    NOT_CSI = "not_csi"
    # unresolved_attachment
    NODE_GONE = "node_gone"
    PV_GONE = "pv_gone"
    # quarantined_slot, if the monitor tells
    LEAKING = "leaking"
    CURED = "cured"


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
    Kind.DAMAGED_SLOT: (
        "The next disk in this slot may fail to attach or be ejected. Do not delete its entry. "
        "Cordon and drain the node, then stop and start its VM; a reset is not enough."
    ),
    Kind.NO_FREE_SLOTS: (
        "No further disk can attach. Detach the node's ghosts if it has any; otherwise cordon it "
        "and move the waiting pods."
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
    Kind.QUARANTINED_SLOT: (
        "A placeholder keeps the driver away from this slot. It can go once the VM has been "
        "stopped and started."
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
    # The name of the VolumeAttachment that it is about.
    attachment: str | None = None
    # "namespace/name" of the node's pods that it hits. Empty too where pods could not be listed.
    pods: Sequence[str] = ()
    # A `Cause` or a `Damage`, or empty.
    cause: str = ""
    # Listed under `remediator.ignore`.
    is_ignored: bool = False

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
