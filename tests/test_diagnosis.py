"""What is a ghost, what is another finding, and what is nothing at all."""

from dataclasses import replace

import pytest

from csi_ghost.diagnosis.findings import Kind
from csi_ghost.settings.model import IgnoreSettings
from csi_ghost.volumes import PLACEHOLDER, Slot
from simulator import DRIVER
from tests.lab import MINUTE, kinds


@pytest.fixture
def world(lab):
    return lab.load("healthy")


def test_the_rich_scenario_shows_every_kind_that_proxmox_and_the_driver_can_cause(lab):
    world = lab.load("everything")
    full = world.add_node("worker-9", 209)
    world.fail_unplug(full, "poisoned")
    full.vm.pending["scsi2"] = PLACEHOLDER
    for _ in range(27):
        world.attach(full)
    assert set(kinds(lab.scan())) == set(Kind) - {
        Kind.ATTACH_REFUSED,
        Kind.INCOMPLETE_ATTACHMENT,
        Kind.UNSUPPORTED_DRIVER,
    }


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


def test_the_driver_s_wwn_for_its_slot_marks_any_disk_that_the_vm_does_not_own(lab, world):
    vm = world.vm(201)
    vm.add_disk("local-lvm:vm-9999-pv-media", "scsi13", options=f"wwn={Slot(13).driver_wwn}")
    vm.add_disk("local-lvm:vm-9999-pv-other", "scsi14", options=f"wwn={Slot(3).driver_wwn}")
    vm.add_disk("local-lvm:vm-201-disk-7", "scsi15", options=f"wwn={Slot(15).driver_wwn}")
    [ghost] = lab.scan().findings
    assert (ghost.kind, ghost.slot, ghost.pv) == ("ghost", 13, None)


def test_the_boot_disk_in_three_slots_is_a_duplicate_and_is_never_detached(lab, world):
    vm = world.add_node("worker-4").vm
    for slot in (1, 2):
        vm.config[f"scsi{slot}"] = f"{vm.config['scsi0']},wwn={Slot(slot).driver_wwn}"
    [finding] = lab.scan().findings
    assert (finding.kind, finding.cause) == ("duplicate_slot", "not_csi")
    assert "scsi0 and scsi1 and scsi2" in finding.detail
    lab.remediator().alert("worker-4").run(6 * MINUTE)
    assert lab.puts == []


def test_one_iso_in_two_drives_is_no_duplicate(lab, world):
    world.vm(201).config |= dict.fromkeys(("scsi20", "scsi21"), "local:iso/a.iso,media=cdrom")
    assert lab.scan().findings == []


def test_a_conflict_tells_a_restored_disk_from_a_pending_change(lab, world):
    restored, changed = world.attach("worker-1"), world.attach("worker-2")
    restored.vm.config[restored.slot] = "local-lvm:vm-201-disk-1"
    changed.vm.pending[changed.slot] = world.create_volume().volid
    conflicts = lab.scan().findings_by_kind()[Kind.SLOT_CONFLICT]
    assert [finding.cause for finding in conflicts] == ["not_csi", "pending_replacement"]
    assert conflicts[0].attachment == restored.attachment_name
    [pod] = restored.node.pods[restored.volume]
    assert conflicts[0].pods == (f"{restored.volume.namespace}/{pod}",)


def test_a_full_node_is_a_finding_at_once_and_names_the_pods_that_wait(lab, world):
    observer = lab.observer()
    for _ in range(24):
        world.attach("worker-1")
    assert observer.refresh().findings == []
    world.attach("worker-1")
    volume = world.create_volume()
    pod = world.pod_comes("worker-1", volume)
    world.settle()
    [finding] = observer.refresh().findings
    assert (finding.kind, finding.pods) == ("no_free_slots", (f"{volume.namespace}/{pod}",))


@pytest.mark.parametrize(
    ("state", "has_monitor", "damage"),
    [
        ("holds", False, None),
        ("holds", True, None),
        ("poisoned", False, "unseen"),
        ("poisoned", True, "leak"),
        ("eject", False, "unseen"),
        ("eject", True, "eject"),
    ],
)
def test_a_failed_unplug_is_a_ghost_and_maybe_a_damaged_slot(
    lab, world, state, has_monitor, damage
):
    if has_monitor:
        lab.grant("monitor")
    observer = lab.observer()
    observer.refresh()
    disk = world.fail_unplug("worker-1", state)
    found = [(f.kind, str(f.slot), f.cause) for f in observer.refresh().findings]
    damaged = [("damaged_slot", disk.slot, damage)] if damage else []
    assert found == [*damaged, ("ghost", disk.slot, "pending_delete")]


def test_only_the_monitor_sees_a_leak_in_an_empty_slot_and_its_cure(lab, world):
    disk = world.fail_unplug("worker-1", "poisoned", entry=False)
    assert lab.scan().findings == []
    lab.grant("monitor")
    observer = lab.observer()
    [finding] = observer.refresh().findings
    assert (finding.kind, str(finding.slot), finding.volume) == ("damaged_slot", disk.slot, None)
    disk.vm.drive_del(disk.slot)
    assert observer.refresh().findings == []


def test_a_slot_that_the_monitor_shows_clean_is_not_damaged(lab, world):
    disk = world.fail_unplug("worker-1", "eject")
    disk.vm.guest_wakes()
    assert kinds(lab.scan()) == ["damaged_slot", "ghost"]
    lab.grant("monitor")
    assert kinds(lab.scan()) == ["ghost"]


def test_a_quarantined_slot_is_no_ghost_conflict_or_damaged_slot(lab, world):
    lab.grant("monitor")
    disk = world.fail_unplug("worker-1", "poisoned")
    disk.vm.deletes.clear()
    disk.vm.pending[disk.slot] = PLACEHOLDER
    report = lab.scan()
    assert [(f.kind, f.cause) for f in report.findings] == [("quarantined_slot", "leaking")]
    assert list(report.vms[0].damage.values()) == ["leak"]
    disk.vm.drive_del(disk.slot)
    assert [finding.cause for finding in lab.scan().findings] == ["cured"]


def test_an_attachment_that_names_a_quarantined_slot_is_a_missing_disk(lab, world):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    disk.vm.pending[disk.slot] = PLACEHOLDER
    assert kinds(lab.scan()) == ["missing_disk", "quarantined_slot"]


@pytest.mark.parametrize(
    ("live", "ghosts", "forgotten", "ignored", "is_storm"),
    [
        (0, 1, 0, 0, False),
        (0, 2, 0, 0, True),
        (2, 2, 0, 0, False),
        (2, 1, 2, 0, True),
        (4, 1, 0, 6, False),
    ],
)
def test_a_storm_is_two_or_more_unattached_disks_that_outnumber_the_attachments(
    lab, live, ghosts, forgotten, ignored, is_storm
):
    world = lab.world
    node = world.add_node("worker-1")
    for _ in range(live):
        world.attach(node)
    for _ in range(ghosts):
        world.leave_ghost(node)
    for _ in range(forgotten):
        world.lose_attachment(world.attach(node))
    ignore = IgnoreSettings(volumes={world.leave_ghost(node).volid for _ in range(ignored)})
    settings = lab.settings()
    settings = replace(settings, remediator=replace(settings.remediator, ignore=ignore))
    assert lab.scan(settings).is_storm == is_storm


def test_an_unreadable_vm_does_not_turn_real_ghosts_into_a_storm(lab, world):
    for _ in range(6):
        world.leave_ghost("worker-1")
    lab.sim.fail(595, path="/20[23]/")
    report = lab.scan()
    assert (len(report.ghosts), len(report.blind), report.is_storm) == (6, 2, False)


def test_a_silent_qemu_or_a_stopped_vm_makes_the_report_incomplete_and_says_where(lab, world):
    world.vm(201).monitor_stuck = True
    world.vm(202).stop()
    world.set_ready("worker-2", False)
    silent, stopped = lab.scan().unread
    assert "VM 201 in r1 (worker-1): QEMU does not answer" in silent
    assert "(worker-2): the VM is stopped and its Node is not Ready" in stopped
