"""Findings that must page, and lookalikes that must not be found."""

import pytest

from csi_ghost.hazards.driver import driver_hazard
from csi_ghost.hazards.room import room
from csi_ghost.proxmox import monitor
from csi_ghost.volumes import DRIVER_SLOTS, PLACEHOLDER, VolumeId
from tests.lab import ACTIONS, MINUTE, Scrape, kinds


@pytest.fixture
def world(lab):
    lab.world.add_node("worker-1", 201)
    lab.world.add_node("worker-2", 202, host="pve2")
    return lab.world


def of_kind(report, kind):
    return [finding for finding in report.findings if finding.kind == kind]


def share_the_controller(vm, *, root="virtio0"):
    vm.config["scsihw"] = "virtio-scsi-pci"
    if root != "scsi0":
        vm.move_root(root)


@pytest.mark.parametrize("has_monitor", [False, True])
@pytest.mark.parametrize("is_reused", [False, True])
def test_an_eject_of_the_shared_controller_damages_every_slot(lab, world, has_monitor, is_reused):
    if has_monitor:
        lab.grant()
    share_the_controller(world.vm(201))
    ghost = world.fail_unplug("worker-1", "eject")
    del ghost.vm.deletes[ghost.slot]
    if is_reused:
        world.attach("worker-1")
    report = lab.scan()
    damaged = of_kind(report, "damaged_slot")
    assert {finding.slot for finding in damaged} == DRIVER_SLOTS
    assert {finding.cause for finding in damaged} == {"eject" if has_monitor else "unseen"}
    assert report.vms[0].may_eject(VolumeId.parse(ghost.volid))
    assert room(report.vms[0]).free == 0


@pytest.mark.parametrize("has_monitor", [False, True])
def test_the_last_disk_of_a_shared_controller_is_held_while_its_eject_is_outstanding(
    lab, world, has_monitor
):
    if has_monitor:
        lab.grant()
    share_the_controller(world.vm(201))
    world.fail_unplug("worker-1", "eject")
    remediator = lab.remediator().alert().run(120)
    assert (remediator.held, lab.puts) == ({"slot_damaged": 1}, [])


def test_our_fence_stays_until_the_guest_has_ejected_the_shared_controller(lab, world):
    lab.grant()
    share_the_controller(world.vm(201))
    vm = world.leave_ghost("worker-1").vm
    vm.unplug_fault = "busy"
    lab.remediator().alert().run_until(lambda: lab.puts).run(30 * MINUTE)
    assert len(lab.scan().snapshot.cluster.fences) == 1
    vm.guest_wakes()
    assert of_kind(lab.scan(), "damaged_slot") == []


def test_a_vm_whose_unplugs_keep_failing_shows_what_its_page_rests_on_throughout(lab):
    lab.load("wedged-unplug")
    lab.grant()
    remediator = lab.remediator(actions=list(ACTIONS))
    remediator.notify_all("worker-1")
    remediator.run_until(lambda: remediator.outcomes)
    for _ in range(5):
        remediator.notify_all("worker-1")
        scrape = remediator.run(4 * MINUTE).scrape()
        assert scrape.select("action_failed", action="detach", outcome="failed", vmid=201)


def test_a_boot_disk_keeps_the_shared_controller_in_place(lab, world):
    share_the_controller(world.vm(201), root="scsi0")
    ghost = world.leave_ghost("worker-1")
    ghost.vm.qemu.forget(ghost.slot)
    assert [finding.slot for finding in of_kind(lab.scan(), "damaged_slot")] == [1]


def test_a_missing_local_disk_on_a_moved_vm_names_both_hosts(lab, world):
    world.strand_pod("worker-1", "absent").vm.migrate("pve2")
    [finding] = lab.scan().findings
    assert "the volume is on host pve1, but the VM is on pve2" in finding.detail


@pytest.mark.parametrize("state", ["plain", "hidden", "covered"])
@pytest.mark.parametrize(
    ("node", "cause"), [("worker-1", "other_slot"), ("worker-2", "other_node")]
)
def test_a_leftover_entry_is_stale_while_its_volume_is_live_elsewhere(
    lab, world, state, node, cause
):
    volume = world.create_volume(zone="", storage="ceph")
    world.leave_ghost("worker-1", "hidden", volume=volume, slot="scsi3")
    assert kinds(lab.scan()) == ["ghost"]
    world.attach(node, volume, slot="scsi2")
    if state != "hidden":
        del world.vm(201).deletes["scsi3"]
    if state == "covered":
        world.vm(201).pending["scsi3"] = PLACEHOLDER
    [stale] = of_kind(lab.scan(), "stale_entry")
    assert (stale.node, stale.slot, stale.cause, stale.pv) == ("worker-1", 3, cause, volume.pv)


def test_an_attachment_that_has_lost_its_metadata_is_a_finding(lab, world):
    disk = world.attach("worker-1")
    change = {"status": {"attachmentMetadata": None}}
    world.kubernetes.patch("volumeattachments", disk.attachment_name, change)
    [finding] = lab.scan().findings
    assert (finding.kind, finding.attachment) == ("incomplete_attachment", disk.attachment_name)


@pytest.mark.parametrize(
    ("region", "host", "zone", "expected"),
    [
        ("r1", "pve1", "pve1", ["stranded"]),
        ("r1", "pve2", "pve1", []),
        ("r1", "pve2", "", ["stranded"]),
        ("r2", "pve1", "", []),
    ],
)
def test_a_disk_of_the_same_name_is_stranded_only_where_it_is_the_same_disk(
    lab, world, region, host, zone, expected
):
    volume = world.create_volume(zone=zone)
    world.region(region).add_vm(300, "other", host=host).add_disk(volume.volid)
    assert kinds(lab.scan()) == expected


def rename(disk, name):
    new = name.format(vmid=disk.vm.vmid, pv=disk.volume.pv, slot=disk.slot[4:])
    disk.vm.config[disk.slot] = disk.vm.config[disk.slot].replace(disk.volid, new)


def attach_eight_each(world):
    return [world.attach(node) for node in ("worker-1", "worker-2") for _ in range(8)]


@pytest.mark.parametrize("name", ["local-lvm:vm-{vmid}-{pv}", "local-lvm:vm-{vmid}-disk-{slot}"])
def test_a_driver_that_renames_disks_is_one_finding(lab, world, command, name):
    for disk in attach_eight_each(world):
        rename(disk, name)
    for report in (lab.scan(), lab.observer().examine(["worker-1"])):
        assert kinds(report) == ["unsupported_driver"]
        assert driver_hazard(report).reason == "unsupported_driver"
    for line in (["scan"], ["scan", "--node", "worker-1"], ["explain", "worker-1"]):
        out = command(*line).out
        assert "unsupported_driver" in out
        assert "cordon" not in out


def test_real_trouble_still_shows_beside_a_driver_that_renames_disks(lab, world):
    for disk in attach_eight_each(world)[:2]:
        rename(disk, "local-lvm:vm-{vmid}-{pv}")
    world.strand_pod("worker-2", "absent")
    assert kinds(lab.scan()) == ["missing_disk", "unsupported_driver"]


@pytest.mark.parametrize(
    ("count", "name"),
    [
        pytest.param(8, "local-lvm:vm-{vmid}-disk-{slot}", id="one restored VM"),
        pytest.param(16, "local-lvm:vm-9999-pvc-gone-{vmid}-{slot}", id="other volumes"),
        pytest.param(16, "other:vm-9999-{pv}", id="copies on another storage"),
        pytest.param(1, "local-lvm:vm-{vmid}-{pv}", id="one disk"),
    ],
)
def test_the_wrong_disk_in_a_slot_is_not_blamed_on_the_driver(lab, world, count, name):
    for disk in attach_eight_each(world)[:count]:
        rename(disk, name)
    report = lab.scan()
    assert (len(of_kind(report, "slot_conflict")), driver_hazard(report)) == (count, None)


def test_control_characters_in_a_handle_are_spelled_out_in_labels(lab, world):
    volume = world.create_volume(disk="vm-9999-\x1b[2J\n{pv}")
    world.strand_pod("worker-1", "absent", volume=volume)
    exporter = lab.exporter()
    exporter.refresher.refresh()
    [sample] = Scrape(exporter.metrics()).select("finding")
    assert sample.labels["volume"] == f"local-lvm:vm-9999-\\x1b[2J\\n{volume.pv}"
    assert str(VolumeId.parse(sample.labels["volume"])) == sample.labels["volume"]


@pytest.mark.parametrize("noise", ["\n", "\r\n", " ", "a (", "a\n"])
def test_a_million_repeats_of_noise_from_the_monitor_are_read_through(noise):
    """A parser that is quadratic in the reply would take hours."""
    padding = noise * 1_000_000 + "\n"
    view = monitor.parse(
        padding + "drive-scsi1: /dev/a (raw)\r\n    Attached to:      scsi1\r\n",
        padding + "drive-scsi2: /dev/b (raw)\r\n",
        padding + 'Bus  1\r\n      id "virtioscsi3"\r\n',
    )
    assert (view.attached, view.leaked, view.leftover) == ({1: "/dev/a"}, {2}, {3})
