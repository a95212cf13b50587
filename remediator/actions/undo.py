"""Puts a detached disk back. Setting an occupied slot would unplug the disk that is in it."""

import shlex

from csi_ghost.clock import rfc3339
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.kube.objects import Cluster
from csi_ghost.ledger.entries import Attempt
from csi_ghost.proxmox.vms import QemuView, VmStatus
from csi_ghost.proxmox.writer import Proxmox
from csi_ghost.reading import Reader
from csi_ghost.volumes import SLOTS, VolumeId
from remediator import needs
from remediator.guards import other_holder
from remediator.writes.write import write


def obstacle(attempt: Attempt, vm: NodeVm, report: Report, now: float) -> str | None:
    """Why the disk may not go back into its slot."""
    cluster, status, config = report.snapshot.cluster, vm.status, vm.config
    slot, volume = SLOTS[attempt.disk.slot], VolumeId.parse(attempt.disk.volume)
    assert isinstance(cluster, Cluster)
    assert isinstance(status, VmStatus)
    assert volume is not None
    if attempt.may_yet_land(now):
        return f"a delete of this disk may yet land, until {rfc3339(attempt.lands_by)} at least"
    if any(fence.volume == volume for fence in cluster.fences):
        return "its fence still stands, so its unplug may not be over"
    if vm.doubt or vm.node.name != attempt.disk.k8s_node:
        return f"{vm.vm.id} may no longer be {attempt.disk.k8s_node}"
    for entry in config.entries.values():
        if any(drive.volume == volume for drive in entry.drives):
            return f"the disk is in the VM's config already, in {entry.slot}"
    if slot in config.entries:
        return f"{slot} has changed: it holds {config.entries[slot].drive.file}"
    for node, attachments in cluster.attachments.items():
        for va in attachments:
            if va.volume == volume:
                return f"the volume is attached to {node}"
            if node == vm.node.name and va.slot == slot:
                return f"VolumeAttachment {va.name} names {slot}, so its pod would mount this disk"
    if not status.is_running or status.writes is None:
        return vm.unseen
    if config.lock or not config.hotplugs_disks:
        return "the VM is locked, or its hotplug option lacks `disk`"
    if slot in status.writes:
        return f"QEMU holds a disk in {slot}"
    if isinstance(view := vm.monitor, QemuView) and slot in view.leaked | view.leftover:
        return f"{slot} is damaged, so the disk would fail to attach or be ejected"
    return other_holder(report, vm.vm.id, volume, cluster.volumes.get(volume, ()))


def missing_right(reader: Reader, attempt: Attempt) -> Unknown | None:
    volume = VolumeId.parse(attempt.disk.volume)
    wanted = needs.to_set(attempt.disk.vm, volume) if volume else []
    return next(needs.refusals(reader, wanted), None)


def command(attempt: Attempt, vm: NodeVm) -> str:
    """The same write for a Proxmox host. It is refused once the config has changed."""
    setting = [f"--{attempt.disk.slot}", attempt.drive, "--digest", vm.config.digest]
    return shlex.join(["qm", "set", str(attempt.disk.vmid), *setting])


def plug(proxmox: Proxmox, attempt: Attempt, vm: NodeVm) -> str | None:
    """Returns what went wrong. A 200 proves nothing, so QEMU has the last word."""
    slot = SLOTS[attempt.disk.slot]
    written = write(proxmox, vm.vm, vm.config.digest, **{str(slot): attempt.drive})
    if written.error:
        config = written.config
        left = None if isinstance(config, Unknown) else config.entries.get(slot)
        is_ours = left and left.pending_add and str(left.drive.volume) == attempt.disk.volume
        # A returning pod would adopt an entry that is only pending, and never get its disk.
        if is_ours and not written.is_unanswered and not isinstance(config, Unknown):
            write(proxmox, vm.vm, config.digest, revert=str(slot))
        return str(written.error)
    status = or_unknown(proxmox.status, vm.vm)
    if isinstance(status, Unknown):
        return f"Proxmox accepted it, but QEMU could not be checked: {status.cause}"
    return None if slot in (status.writes or ()) else "Proxmox accepted it, but QEMU lacks the disk"
