"""What a failed unplug does to the slot's next disk, and whose doing the witness says it is."""

import pytest

from simulator import DRIVER, OPTIONAL_RIGHTS, DriverError, attach_disk
from simulator.vm import HotplugError
from tests.simulator.conftest import VM

PLACEHOLDER = "none,media=cdrom,serial=csi-ghost"


@pytest.fixture
def put(world, pve):
    world.region().grant(*OPTIONAL_RIGHTS)
    return lambda **form: pve.send("PUT", f"{VM}/config", data=form)


def new_pod(world):
    volume = world.create_volume()
    world.pod_comes("worker-1", volume)
    world.settle()
    return volume


def phase(world, volume):
    [name] = world.node("worker-1").pods[volume]
    return world.kubernetes.get("pods", name, volume.namespace)["status"]["phase"]


def mishaps(world):
    return [(mishap.kind, mishap.slot, mishap.by_client) for mishap in world.mishaps()]


def set_status(world, disk, **status):
    world.kubernetes.patch("volumeattachments", disk.attachment_name, {"status": status})


@pytest.mark.parametrize("machine", ["pc-i440fx-9.2", "pc-q35-10.0"])
@pytest.mark.parametrize(
    ("fault", "device", "leak", "eject"),
    [
        ("timeout", True, False, False),
        ("timeout-during", False, True, False),
        ("timeout-after", False, True, False),
        ("timeout-node", False, True, False),
        ("timeout-controller", False, False, False),
        ("busy", False, False, True),
    ],
)
def test_damage_follows_from_where_the_unplug_stopped(
    world, vm, pve, machine, fault, device, leak, eject
):
    vm.config["machine"] = machine
    slot = world.leave_ghost("worker-1").slot
    vm.unplug_fault = fault
    assert pve.delete(slot).status_code == 400
    vm.qemu_resumes()
    left = (slot in vm.devices, slot in vm.qemu.leaked, slot in vm.qemu.ejecting)
    assert left == (device, leak and "10" in machine, eject)
    assert slot in vm.qemu.controllers


def test_a_shared_controller_is_never_ejected(world, vm, pve):
    vm.config["scsihw"] = "virtio-scsi-pci"
    vm.unplug_fault = "busy"
    assert pve.delete(world.leave_ghost("worker-1").slot).ok


@pytest.mark.parametrize("by_client", [False, True])
def test_the_next_pod_mounts_a_disk_that_qemu_will_not_let_go(world, vm, pve, by_client):
    ghost = world.leave_ghost("worker-1", "plain" if by_client else "hidden")
    vm.unplug_fault = "timeout"
    pve.delete(ghost.slot)
    new_pod(world)
    assert mishaps(world) == [("wrong_volume", ghost.slot, by_client)]


def test_after_a_revert_the_next_pod_gets_another_slot(world, vm, put):
    ghost = world.leave_ghost("worker-1")
    vm.unplug_fault = "timeout"
    put(delete=ghost.slot)
    assert put(revert=ghost.slot).ok
    assert vm.slot_of(new_pod(world).volid) == "scsi2"
    assert (mishaps(world), world.harm()) == ([], [])


@pytest.mark.parametrize("by_client", [False, True])
def test_a_guest_that_wakes_ejects_the_next_disk_and_poisons_the_slot(world, vm, pve, by_client):
    slot = world.fail_unplug("worker-1", "eject").slot
    if by_client:
        assert pve.delete(slot).ok
    assert phase(world, new_pod(world)) == "Running"
    vm.guest_wakes()
    assert mishaps(world) == [("lost_disk", slot, by_client)]
    assert slot in vm.qemu.leaked


@pytest.mark.parametrize("cure", ["drive_del", "cold start"])
def test_a_poisoned_slot_fails_every_disk_until_it_is_cured(world, vm, cure):
    disk = world.strand_pod("worker-1", "poisoned")
    assert "duplicate property" in vm.apply_pending([disk.slot])[disk.slot]
    if cure == "drive_del":
        vm.drive_del(disk.slot)
        assert vm.apply_pending([disk.slot]) == {}
    else:
        vm.stop()
        vm.start()
    world.settle()
    assert phase(world, disk.volume) == "Running"


def test_only_root_may_send_drive_del(world, vm, admin, sim, connect):
    slot = world.fail_unplug("worker-1", "poisoned").slot
    command = {"command": f"drive_del drive-{slot}"}
    assert admin.send("POST", f"{VM}/monitor", data=command).status_code == 500
    assert slot in vm.qemu.leaked
    world.region().add_account("root@pam", ["Sys.Audit"], secret="sesame")
    root = connect(sim.proxmox, None)
    form = {"username": "root@pam", "password": "sesame"}
    login = root.send("POST", "/access/ticket", data=form).json()["data"]
    root.session.cookies["PVEAuthCookie"] = login["ticket"]
    root.session.headers["CSRFPreventionToken"] = login["CSRFPreventionToken"]
    assert root.send("POST", f"{VM}/monitor", data=command).ok
    assert vm.qemu.leaked == {}


def test_a_held_volume_is_plugged_twice(world, vm):
    ghost = world.fail_unplug("worker-1", "holds")
    attach_disk(vm, ghost.volid, slot="scsi9")
    assert (vm.devices[ghost.slot].volid, vm.devices["scsi9"].volid) == (ghost.volid, ghost.volid)


def test_setting_an_occupied_slot_pulls_its_disk(world, put):
    live = world.attach("worker-1")
    assert put(**{live.slot: world.create_volume().volid}).ok
    assert mishaps(world) == [("lost_disk", live.slot, True)]


@pytest.mark.parametrize(("how", "plugs"), [("pending", True), ("not-in-qemu", False)])
def test_the_same_value_again_plugs_only_a_pending_addition(world, vm, put, how, plugs):
    slot = world.strand_pod("worker-1", how).slot
    assert put(**{slot: vm.default_view()[slot]}).ok
    assert (slot in vm.devices) == plugs


def test_the_driver_skips_a_placeholder_and_cannot_replace_a_half_removed_one(world, vm, put):
    slot = world.fail_unplug("worker-1", "poisoned").slot
    put(**{slot: PLACEHOLDER})
    put(revert="boot")
    assert vm.slot_of(new_pod(world).volid) == "scsi2"
    vm.stop()
    vm.start()
    vm.unplug_fault = "timeout"
    put(delete=slot)
    with pytest.raises(DriverError, match="403"):
        attach_disk(vm, world.create_volume().volid)
    assert put(revert=slot).ok
    assert vm.pending == {"boot": "order=scsi0;scsi1"}


@pytest.mark.parametrize(("state", "starts"), [("plain", False), ("hidden", True)])
def test_a_plain_entry_of_a_deleted_volume_fails_a_cold_start(world, vm, state, starts):
    vm.storage.delete(world.leave_ghost("worker-1", state).volid)
    vm.stop()
    if starts:
        vm.start()
    else:
        with pytest.raises(HotplugError, match="does not exist"):
            vm.start()
    assert vm.running == starts


@pytest.mark.parametrize("how", ["absent", "pending", "not-in-qemu"])
def test_a_waiting_pod_starts_once_the_entry_is_gone_and_the_driver_is_asked_again(world, pve, how):
    disk = world.strand_pod("worker-1", how)
    world.settle()
    assert phase(world, disk.volume) == "Pending"
    set_status(world, disk, attachmentMetadata=None)
    pve.delete(disk.slot)
    set_status(world, disk, attached=False)
    world.settle()
    assert (phase(world, disk.volume), mishaps(world), world.harm()) == ("Running", [], [])


@pytest.mark.parametrize("cleared", [False, True])
def test_a_waiting_pod_mounts_its_slots_next_disk_unless_its_metadata_is_gone(world, pve, cleared):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    if cleared:
        set_status(world, disk, attachmentMetadata=None)
    pve.delete(disk.slot)
    new_pod(world)
    assert mishaps(world) == ([] if cleared else [("wrong_volume", disk.slot, True)])
    assert bool(world.harm()) != cleared


def test_a_put_waits_for_a_stalled_daemon_however_long(world, pve):
    ghost = world.leave_ghost("worker-1")
    world.stall_daemon()
    assert pve.delete(ghost.slot, digest=pve.digest()).status_code == 596
    assert pve.get(f"{VM}/status/current").status_code == 596
    assert (world.land_late_puts(), ghost.present) == (0, True)
    world.resume_daemon()
    assert not ghost.present


def test_a_slow_proxmox_costs_virtual_time(world, pve):
    slept = []
    world.region().slow_down(2, slept.append, workers=3)
    for _ in range(3):
        pve.digest()
    assert sum(slept) == pytest.approx(2)


def test_the_scheduler_obeys_the_count_and_takes_a_resident_back_once_it_is_detached(world):
    resident = world.attach("worker-1")
    drivers = [{"name": DRIVER, "nodeID": "worker-1", "allocatable": {"count": 1}}]
    world.kubernetes.patch("csinodes", "worker-1", {"spec": {"drivers": drivers}})
    assert world.schedule(world.create_volume()) is None
    other = world.add_node("worker-2")
    assert world.schedule(world.create_volume()) is other
    world.pod_goes(resident.node, resident.volume)
    assert world.schedule(resident.volume) is other
    world.pod_goes(other, resident.volume)
    world.settle()
    assert world.schedule(resident.volume) is resident.node
