"""Other tests assert that there was no harm. These show that the assertion can fail."""

import pytest

from simulator import Removal

ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"


def only_harm(world):
    [harm] = world.harm()
    return harm


def test_pulling_a_mounted_disk_is_harm(world, clock, pve):
    disk = world.attach("worker-1")
    assert pve.delete(disk.slot).ok
    assert world.removals == [Removal("r1", 201, "scsi1", disk.volid, clock.now, True, True)]
    assert only_harm(world).endswith("while it was mounted")


def test_a_mount_marked_by_hand_needs_no_kubernetes(world, vm, pve):
    vm.mount(vm.add_disk("ceph:vm-9999-pvc-1", "scsi4"))
    pve.delete("scsi4")
    expected = "unplugged scsi4 (ceph:vm-9999-pvc-1) of VM 201 in r1 while it was mounted"
    assert only_harm(world) == expected


def test_pulling_a_disk_whose_attachment_has_just_appeared_is_harm(world, pve):
    ghost = world.leave_ghost("worker-1")
    world.pod_comes(ghost.node, ghost.volume)
    world.controller.attach(ghost.node, ghost.volume)
    pve.delete(ghost.slot)
    assert only_harm(world).endswith("while it had a VolumeAttachment")


def test_a_failed_delete_of_a_live_disk_is_harm(world, vm, pve):
    vm.unplug_fault = "timeout"
    pve.delete(world.attach("worker-1").slot)
    assert only_harm(world).startswith("queued the deletion of scsi1")


def test_hiding_a_disk_that_qemu_holds_is_harm(world, vm, pve):
    slot = world.leave_ghost("worker-1").slot
    vm.pending[slot] = vm.config.pop(slot)
    pve.delete(slot)
    assert only_harm(world).endswith("while QEMU still holds it")


@pytest.mark.parametrize("fenced", [False, True])
def test_a_late_put_pulls_an_adopted_disk_unless_it_is_fenced(world, vm, pve, fenced):
    ghost = world.leave_ghost("worker-1")
    if fenced:
        world.leave_fence(ghost.node, ghost.volume, expires_in=900)
    vm.late_put = "queued"
    pve.delete(ghost.slot, digest=pve.digest())
    world.pod_comes(ghost.node, ghost.volume)
    world.settle()
    world.land_late_puts()
    assert not ghost.present
    assert len(world.harm()) == (0 if fenced else 1)


@pytest.mark.parametrize(("key", "form"), [("unused0", {}), ("scsi5", {"force": 1})])
def test_destroying_a_volume_is_harm(world, vm, admin, key, form):
    vm.config[key] = "local-lvm:vm-201-disk-1"
    assert admin.delete(key, **form).ok
    assert world.destroyed == ["local-lvm:vm-201-disk-1"]
    assert only_harm(world).startswith("destroyed")


def test_writing_to_a_real_attachment_is_harm_and_lifting_a_fence_is_not(world, kube):
    def strip(name):
        headers = {"Content-Type": "application/merge-patch+json"}
        patch = {"metadata": {"finalizers": None}}
        return kube.send("PATCH", f"{ATTACHMENTS}/{name}", json=patch, headers=headers)

    assert strip(world.leave_fence("worker-1", world.create_volume(), expires_in=1)).ok
    assert (world.fences(), world.harm()) == ([], [])
    assert strip(world.attach("worker-1").attachment_name).ok
    assert only_harm(world).endswith("which is no fence")
