"""What QEMU holds apart from the config: idle time, other buses, and one disk in two places."""

import pytest

from simulator import LONG_AGO, HotplugError
from tests.simulator.conftest import VM

ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
PLACEHOLDER = "none,media=cdrom,serial=csi-ghost"


def put(client, **form):
    return client.send("PUT", f"{VM}/config", data=form)


def info_block(client):
    return client.send("POST", f"{VM}/monitor", data={"command": "info block"}).json()["data"]


def ask_again(kube, disk):
    patch = {"status": {"attached": False, "attachmentMetadata": None}}
    headers = {"Content-Type": "application/merge-patch+json"}
    path = f"{ATTACHMENTS}/{disk.attachment_name}/status"
    assert kube.send("PATCH", path, json=patch, headers=headers).ok


def cold_start(vm):
    vm.stop()
    vm.start()


def mishaps(world):
    return [(mishap.kind, mishap.slot, mishap.by_client) for mishap in world.mishaps()]


@pytest.fixture
def shared(world):
    return world.create_volume(zone="", storage="ceph")


@pytest.fixture
def other(world):
    return world.add_node("worker-2", host="pve2")


def test_idle_time_counts_from_the_last_read_or_write(world, vm, pve, clock):
    old, told = world.leave_ghost("worker-1"), world.leave_ghost("worker-1", written_ago=20)
    unwritten = world.leave_ghost("worker-1", written_ago=None)
    vm.last_read(unwritten.slot, ago=5)
    busy, used = world.attach("worker-1", writing=True), world.attach("worker-1")
    clock.now += 100
    world.detach(used, leave="plain")
    clock.now += 1
    rows = [pve.blockstat()[disk.slot] for disk in (old, told, unwritten, busy, used)]
    assert [row["idle_time_ns"] // 10**9 for row in rows] == [LONG_AGO + 101, 121, 106, 0, 1]
    assert [bool(row["wr_operations"]) for row in rows] == [True, True, False, True, True]


@pytest.mark.parametrize(
    ("typed", "status"),
    [("enabled=true", 200), ("ON", 200), ("type=isa,enabled=yes", 200), ("off,freeze-fs=1", 500)],
)
def test_the_agent_is_enabled_by_any_of_proxmox_s_booleans(vm, admin, typed, status):
    vm.config["agent"] = typed
    assert admin.get(f"{VM}/agent/get-fsinfo").status_code == status


def test_pulling_a_mounted_virtio_disk_is_harm_and_a_sata_disk_waits_for_a_stop(world, vm, pve):
    for slot in ("virtio1", "sata0"):
        vm.mount(world.leave_ghost("worker-1", slot=slot).slot)
        assert pve.delete(slot).ok
    assert {"virtio1", "sata0"} & set(pve.blockstat()) == {"sata0"}
    assert [harm.split(" (")[0] for harm in world.harm()] == [
        "unplugged virtio1",
        "queued the deletion of sata0",
    ]


def test_the_shared_controller_s_eject_takes_every_disk_plugged_meanwhile(world, vm, pve):
    vm.config["scsihw"] = "virtio-scsi-pci"
    vm.move_root("virtio0")
    first, last = world.leave_ghost("worker-1"), world.leave_ghost("worker-1")
    vm.unplug_fault = "busy"
    assert pve.delete(first.slot).ok
    assert "'scsihw0' - still busy in guest?" in pve.delete(last.slot).text
    slots = [world.attach("worker-1").slot for _ in range(2)]
    vm.guest_wakes()
    assert mishaps(world) == [("lost_disk", slot, True) for slot in slots]
    assert not vm.qemu.has_shared_controller


@pytest.mark.parametrize("slot", ["scsi1", "virtio1"])
def test_setting_a_disk_that_another_vm_has_is_harm(world, pve, other, shared, slot):
    other.vm.add_disk(shared.volid, slot)
    assert put(pve, scsi1=shared.volid).ok
    assert world.harm() == [f"put {shared.volid} into VM 201 in r1 while another running VM had it"]


def test_a_local_volume_of_that_name_on_another_host_is_another_disk(world, pve, other):
    volid = world.create_volume().volid
    other.vm.add_disk(volid)
    assert (put(pve, scsi1=volid).ok, world.doublings()) == (True, [])


@pytest.mark.parametrize("is_asked", [False, True])
def test_the_driver_s_doubling_is_harm_if_a_client_asked_for_it(
    world, kube, other, shared, is_asked
):
    other.vm.add_disk(shared.volid)
    disk = world.strand_pod("worker-1", "absent", volume=shared)
    if is_asked:
        ask_again(kube, disk)
        world.settle()
    assert (len(world.doublings()), len(world.harm())) == (1 + is_asked, is_asked)


@pytest.mark.parametrize("has_copy", [False, True])
def test_a_moved_vm_gets_an_old_copy_of_a_local_volume_or_none(world, vm, kube, has_copy):
    disk = world.strand_pod("worker-1", "absent")
    vm.migrate("pve2")
    if has_copy:
        vm.storage.leave_copy(disk.volid, "pve2")
    ask_again(kube, disk)
    world.settle()
    assert disk.present == has_copy
    assert mishaps(world) == [("wrong_volume", disk.slot, True)] * has_copy


@pytest.mark.parametrize(
    ("state", "form", "doublings", "harm"),
    [
        ("plain", None, 1, 0),
        ("hidden", None, 0, 0),
        ("hidden", {"revert": "scsi1"}, 1, 1),
        ("hidden", {"scsi1": PLACEHOLDER}, 0, 0),
    ],
)
def test_a_cold_start_doubles_a_plain_entry(
    world, vm, admin, other, shared, state, form, doublings, harm
):
    world.leave_ghost("worker-1", state, volume=shared)
    other.vm.add_disk(shared.volid)
    if form:
        put(admin, **form)
    cold_start(vm)
    assert (len(world.doublings()), len(world.harm())) == (doublings, harm)


@pytest.mark.parametrize("slot", ["scsi1", "virtio1"])
def test_only_a_plain_entry_of_a_deleted_volume_fails_a_start(world, vm, slot):
    vm.storage.delete(world.leave_ghost("worker-1", "hidden").volid)
    cold_start(vm)
    vm.storage.delete(world.leave_ghost("worker-1", slot=slot).volid)
    with pytest.raises(HotplugError, match="does not exist"):
        cold_start(vm)


@pytest.mark.parametrize("is_covered", [False, True])
def test_a_snapshot_corrupts_a_qcow2_volume_under_two_entries(world, vm, admin, is_covered):
    volume = world.create_volume(storage="local", disk="9999/vm-9999-{pv}.qcow2")
    live = world.attach("worker-1", volume)
    vm.snapshot("sound")
    assert vm.storage.corrupted == set()
    slot = vm.add_disk(live.volid, state="hidden")
    if is_covered:
        put(admin, **{slot: PLACEHOLDER})
    vm.snapshot("harmful")
    assert vm.storage.corrupted == {live.volid}


def test_after_a_late_plug_only_the_monitor_shows_the_wrong_disk(world, vm, admin):
    late = world.plug_late("worker-1")
    assert (set(admin.pending()[late.slot]), late.slot in admin.blockstat()) == ({"pending"}, True)
    world.detach(late)
    new = world.attach("worker-1")
    assert (new.slot, new.volid in admin.pending()[new.slot]["value"]) == (late.slot, True)
    assert [disk.volume.pv in info_block(admin) for disk in (late, new)] == [True, False]
    assert mishaps(world) == [("wrong_volume", late.slot, False)]


def test_setting_the_same_value_again_cures_a_late_plug(world, vm, admin):
    late = world.plug_late("worker-1")
    assert put(admin, **{late.slot: vm.pending[late.slot]}).ok
    world.detach(late)
    assert (late.slot in vm.devices, world.harm()) == (False, [])


@pytest.mark.parametrize("machine", ["pc-i440fx-9.2", "pc-i440fx-10.0"])
@pytest.mark.parametrize(
    ("kind", "options", "disk", "shown"),
    [
        ("dir", {"place": "/srv"}, "9/vm-9-a.raw", "/srv/images/9/vm-9-a.raw"),
        ("nfs", {}, "9/vm-9-a.qcow2", "/mnt/pve/data/images/9/vm-9-a.qcow2"),
        ("lvm", {"place": "vg"}, "vm-9-a", "/dev/vg/vm-9-a"),
        ("lvmthin", {"place": "vg"}, "vm-9-a", "/dev/vg/vm-9-a"),
        ("zfspool", {}, "base-8-b/vm-9-a", "/dev/zvol/rpool/data/vm-9-a"),
        ("rbd", {}, "vm-9-a", '{"pool": "data", "image": "vm-9-a", '),
        ("rbd", {"krbd": True}, "vm-9-a", "/dev/rbd-pve/"),
    ],
)
def test_the_monitor_names_a_file_as_its_storage_does(
    vm, admin, machine, kind, options, disk, shown
):
    vm.config["machine"] = machine
    vm.storage.define("data", kind, **options)
    vm.add_disk(f"data:{disk}")
    assert shown in info_block(admin)


def test_a_leftover_controller_fails_a_live_migration_until_a_cold_start(world, vm):
    vm.drive_del(world.fail_unplug("worker-1", "poisoned", entry=False).slot)
    with pytest.raises(HotplugError, match="migrate failure"):
        vm.migrate("pve2")
    cold_start(vm)
    vm.migrate("pve2")
    assert vm.host == "pve2"
