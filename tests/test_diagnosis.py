"""What is a ghost, what is another finding, and what is nothing at all."""

import pytest

from csi_ghost.findings import Kind
from simulator import DRIVER
from tests.lab import MINUTE, kinds


@pytest.fixture
def world(lab):
    return lab.load("healthy")


def test_the_rich_scenario_shows_every_kind(lab):
    lab.load("everything")
    assert set(kinds(lab.scan())) == set(Kind)


@pytest.mark.parametrize(
    "disk",
    ["vm-9999-{pv}", "vm-8001-{pv}", "vm-9999-{pv}.qcow2", "9999/vm-9999-{pv}.raw"],
)
def test_a_disk_named_like_a_claim_is_a_ghost_even_without_a_pv(lab, world, disk):
    ghost = world.leave_ghost("worker-1", volume=world.create_volume(disk=disk, with_pv=False))
    [finding] = lab.scan().findings
    assert (finding.kind, str(finding.volume), finding.pv) == ("ghost", ghost.volid, None)


@pytest.mark.parametrize(
    "file",
    ["local-lvm:vm-201-pvc-1", "local-lvm:vm-300-disk-0", "/dev/disk/by-id/x:vm-9-pvc-1", "none"],
)
def test_other_disks_are_not_ours(lab, world, file):
    world.vm(201).config["scsi9"] = f"{file},size=1G"
    report = lab.scan()
    assert report.findings == []
    assert (len(report.vms[0].config.entries), len(report.vms[0].csi_slots)) == (6, 4)


def test_a_disk_joins_by_its_handle_whatever_the_pv_s_name_region_or_zone(lab, world):
    static = world.create_volume(pv="imported", disk="vm-100-disk-1", region="r1", zone="elsewhere")
    static.handle = static.handle.replace("r1/", "typo/")
    world.kubernetes.erase("persistentvolumes", "imported")
    csi = {"driver": DRIVER, "volumeHandle": static.handle}
    world.kubernetes.create(
        "persistentvolumes", {"metadata": {"name": "imported"}, "spec": {"csi": csi}}
    )
    disk = world.attach("worker-1", static)
    assert lab.scan().findings == []
    world.detach(disk, leave="plain")
    assert [finding.pv for finding in lab.scan().ghosts] == ["imported"]


def test_the_same_name_on_another_storage_is_another_disk(lab, world):
    live = world.attach("worker-1")
    live.vm.add_disk(live.volid.replace("local-lvm:", "ceph:"))
    assert [finding.volume.storage for finding in lab.scan().ghosts] == ["ceph"]


def test_a_ghost_says_where_else_its_volume_is_attached(lab, world):
    world.leave_ghost("worker-1", volume=world.attach("worker-2").volume)
    [ghost] = lab.scan().findings
    assert "also attached to worker-2" in ghost.detail


def test_a_fence_is_no_attachment_and_is_stale_only_after_its_expiry(lab, world):
    world.leave_fence("worker-1", world.leave_ghost("worker-1").volume, expires_in=MINUTE)
    report = lab.scan()
    assert (kinds(report), len(report.vms[0].attachments)) == (["ghost"], 4)
    lab.clock.sleep(MINUTE + 1)
    assert kinds(lab.scan()) == ["ghost", "stale_fence"]


@pytest.mark.parametrize("field", ["volumesInUse", "volumesAttached"])
def test_either_of_the_node_s_lists_keeps_a_disk_from_being_a_ghost(lab, world, field):
    world.lose_attachment(world.attach("worker-1"))
    other = {"volumesInUse": "volumesAttached", "volumesAttached": "volumesInUse"}[field]
    world.kubernetes.patch("nodes", "worker-1", {"status": {other: None}})
    assert kinds(lab.scan()) == ["in_use_without_attachment"]


def test_an_attachment_whose_pv_is_gone_still_protects_its_disk(lab, world):
    disk = world.attach("worker-1")
    world.kubernetes.erase("persistentvolumes", disk.volume.pv)
    world.kubernetes.patch(
        "nodes", "worker-1", {"status": {"volumesInUse": None, "volumesAttached": None}}
    )
    assert kinds(lab.scan()) == ["unresolved_attachment"]
    without_lun = {"status": {"attachmentMetadata": None}}
    world.kubernetes.patch("volumeattachments", disk.attachment_name, without_lun)
    assert kinds(lab.scan()) == ["unresolved_attachment"]


def test_an_attached_disk_that_is_pending_deletion_is_missing(lab, world):
    disk = world.attach("worker-1")
    disk.vm.queue_delete(disk.slot)
    assert kinds(lab.scan()) == ["missing_disk"]


def test_a_slot_that_holds_another_volume_than_its_attachment_s_is_a_conflict(lab, world):
    disk = world.attach("worker-1")
    disk.vm.remove_disk(disk.slot)
    world.leave_ghost("worker-1", slot=disk.slot)
    assert kinds(lab.scan()) == ["missing_disk", "slot_conflict"]


def test_a_pending_change_of_options_is_no_conflict(lab, world):
    vm = world.vm(201)
    vm.pending["scsi1"] = f"{vm.config['scsi1']},cache=none"
    assert lab.scan().findings == []


def test_a_missing_blockstat_is_not_a_missing_disk(lab, world):
    world.vm(201).monitor_stuck = True
    report = lab.scan()
    assert report.findings == []
    assert [vm.qemu_responsive for vm in report.vms] == [False, True, True]


def test_a_replication_helper_that_owns_its_disk_is_not_stranded(lab, world):
    replicated = world.create_volume(zone="", storage="zfs", disk="vm-10000-{pv}")
    world.region().add_vm(10000, replicated.pv).add_disk(replicated.volid)
    world.attach("worker-1", replicated)
    assert lab.scan().findings == []


def test_disks_that_are_not_csi_lower_the_limit_that_fits(lab, world):
    for number in range(5):
        world.vm(201).add_disk(f"local-lvm:vm-201-disk-{number + 1}", options="")
    assert lab.scan().findings == []
    world.vm(201).add_disk("local-lvm:vm-201-disk-9", options="")
    assert kinds(lab.scan()) == ["limit_exceeds_slots"]
