"""Each guard holds the disk that it exists for, says why, and lets go when the reason does."""

import pytest

from remediator.action import Plan
from remediator.actions import detach
from simulator import DRIVER
from simulator.drives import csi_drive
from tests.lab import MINUTE


def assert_held(lab, ghost, reason, replica=None, **rules):
    """For longer than any wait, and told the same way everywhere."""
    replica = replica or lab.remediator(**rules).alert()
    replica.run(6 * MINUTE)
    assert replica.held == {reason: 1}
    assert ghost.present
    assert lab.puts == []
    assert [held["reason"] for held in lab.ledger["holds"]] == [reason]
    assert any(f"({reason})" in event["message"] for event in lab.events(kind="Node"))
    return replica


def seconds_until_gone(lab, replica, ghost):
    start = lab.clock.now()
    replica.run_until(lambda: not ghost.present)
    return lab.clock.now() - start


@pytest.mark.parametrize("state", ["plain", "hidden", "pending-add"])
def test_a_ghost_goes_after_the_wait_and_not_before(lab, state):
    ghost = lab.load("healthy").leave_ghost("worker-1", state)
    assert seconds_until_gone(lab, lab.remediator().alert(), ghost) == 60


def test_a_disk_with_no_pv_waits_longer(lab):
    ghost = lab.load("healthy").leave_ghost("worker-1", orphan=True)
    assert seconds_until_gone(lab, lab.remediator().alert(), ghost) == 5 * MINUTE


def test_an_attachment_during_the_wait_restarts_it(lab, ghost):
    lab.world.leave_ghost("worker-1", orphan=True)  # Keeps the request open.
    replica = lab.remediator().alert().run(45)
    live = lab.world.attach("worker-1", ghost.volume)
    replica.look()
    lab.world.detach(live, leave="hidden")
    assert seconds_until_gone(lab, replica, ghost) == 60


@pytest.mark.parametrize(
    "path",
    ["/201/pending", "/201/status", "/resources", "/pods", "/volumeattachments", "/configmaps"],
)
def test_a_failed_read_holds_as_unknown_and_restarts_the_wait(lab, ghost, path):
    replica = lab.remediator().alert().run(55)
    with lab.sim.fail(503, path=path):
        replica.look()
        assert replica.held == {"unknown": 1}
    assert ghost.present
    assert seconds_until_gone(lab, replica, ghost) == 60


def test_a_gap_in_looking_restarts_the_wait(lab, ghost):
    replica = lab.remediator().alert().run(45)
    lab.clock.sleep(2 * MINUTE)
    assert seconds_until_gone(lab, replica, ghost) == 60


def test_a_freeze_in_the_middle_of_a_look_restarts_the_wait(lab, ghost):
    replica = lab.remediator().alert().run(45)
    lab.sim.after(lambda *_: lab.clock.sleep(2 * MINUTE), path="/pods", once=True)
    replica.look()
    assert seconds_until_gone(lab, replica, ghost) == 60


def test_a_restart_does_not_inherit_the_wait(lab, ghost):
    lab.remediator().alert().run(50)
    assert seconds_until_gone(lab, lab.remediator(), ghost) == 60


def test_a_vm_matched_by_name_alone_is_never_acted_on(lab):
    world = lab.load("healthy")
    world.add_node("worker-4", provider_id="", system_uuid="")
    ghost = world.leave_ghost("worker-4")
    assert_held(lab, ghost, "unverified_vm", lab.remediator().alert("worker-4"))


@pytest.mark.parametrize("options", ["size=10G", "wwn=0x5056432d49443031"])
def test_a_disk_without_the_wwn_of_its_slot_stays(lab, ghost, options):
    ghost.vm.config[ghost.slot] = f"{ghost.volid},{options}"
    assert_held(lab, ghost, "not_from_driver")


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("config", "boot", "order=scsi0;scsi5"),
        ("pending", "boot", "order=scsi5;net0"),
        ("config", "bootdisk", "scsi5"),
    ],
)
def test_a_boot_disk_stays(lab, ghost, section, key, value):
    getattr(ghost.vm, section)[key] = value
    assert_held(lab, ghost, "not_from_driver")


def test_scsi0_stays(lab):
    world = lab.load("healthy")
    world.vm(201).config["boot"] = "order=virtio0"
    assert_held(lab, world.leave_ghost("worker-1", slot="scsi0"), "not_from_driver")


@pytest.mark.parametrize("disk", ["vm-201-disk-7", "201/data.raw", "base-9-disk-0/vm-201-disk-7"])
def test_a_disk_that_the_vm_owns_stays_even_if_a_pv_names_it(lab, disk):
    world = lab.load("healthy")
    ghost = world.leave_ghost("worker-1", volume=world.create_volume(disk=disk))
    assert_held(lab, ghost, "not_from_driver")


@pytest.mark.parametrize("ephemeral", [False, True])
def test_a_disk_that_a_pod_on_the_node_wants_stays_until_the_pod_finishes(lab, ghost, ephemeral):
    pod = lab.world.pod_comes("worker-1", ghost.volume, ephemeral=ephemeral)
    replica = assert_held(lab, ghost, "pod_wants_volume")
    lab.world.kubernetes.patch("pods", pod, {"status": {"phase": "Failed"}}, ghost.volume.namespace)
    replica.run_until(lambda: not ghost.present)


def test_a_pod_on_another_node_does_not_hold_the_ghost(lab, ghost):
    lab.world.attach("worker-2", ghost.volume, writing=True)
    assert seconds_until_gone(lab, lab.remediator().alert(), ghost) == 60


def test_an_attachment_that_cannot_be_resolved_holds_its_node(lab, ghost):
    other = lab.world.attach("worker-1")
    lab.world.kubernetes.erase("persistentvolumes", other.volume.pv)
    assert_held(lab, ghost, "slot_claimed")


def test_a_disk_that_the_driver_may_adopt_by_its_name_stays(lab, ghost):
    namesake = lab.world.create_volume(storage="ceph", disk=ghost.volid.partition(":")[2])
    lab.world.pod_comes("worker-1", namesake)
    lab.world.controller.attach("worker-1", namesake)
    assert_held(lab, ghost, "slot_claimed")


def test_a_disk_attached_under_the_node_s_former_name_stays(lab):
    world = lab.load("healthy")
    disk = world.attach("worker-1")
    registration = world.kubernetes.get("nodes", "worker-1")
    world.delete_node("worker-1")
    for other in list(disk.node.mounts):
        world.pod_goes("worker-1", other)
    status = {key: registration["status"][key] for key in ("conditions", "nodeInfo")}
    renamed = {"metadata": {"name": "renamed"}, "spec": registration["spec"], "status": status}
    world.kubernetes.create("nodes", renamed)
    assert lab.remediator().alert("renamed").run(2 * MINUTE).held == {"slot_claimed": 5}


def test_a_disk_in_a_slot_that_an_attachment_names_is_no_ghost(lab, ghost):
    live = lab.world.attach("worker-1")
    moved = {"status": {"attachmentMetadata": {"lun": ghost.slot.removeprefix("scsi")}}}
    lab.world.kubernetes.patch("volumeattachments", live.attachment_name, moved)
    lab.remediator().alert().run(2 * MINUTE)
    assert lab.puts == []


def test_an_inline_attachment_protects_its_disk(lab, ghost):
    csi = {"driver": DRIVER, "volumeHandle": ghost.volume.handle}
    source = {"inlineVolumeSpec": {"accessModes": ["ReadWriteOnce"], "csi": csi}}
    spec = {"attacher": DRIVER, "nodeName": "worker-1", "source": source}
    lab.world.kubernetes.create("volumeattachments", {"metadata": {"name": "inline"}, "spec": spec})
    lab.remediator().alert().run(2 * MINUTE)
    assert lab.puts == []


def test_a_disk_that_the_guest_writes_to_stays_for_an_hour_even_across_a_restart(lab, ghost):
    ghost.vm.mount(ghost.slot, writing=True)
    assert_held(lab, ghost, "guest_writing")
    ghost.vm.unmount(ghost.slot)
    lab.clock.sleep(57 * MINUTE)
    assert 2 * MINUTE < seconds_until_gone(lab, lab.remediator(), ghost) <= 3.5 * MINUTE


def test_a_write_during_a_gap_in_looking_is_noticed(lab, ghost):
    replica = lab.remediator().alert().run(10)
    ghost.vm.mount(ghost.slot, writing=True)
    lab.clock.sleep(MINUTE)
    ghost.vm.mount(ghost.slot)
    assert_held(lab, ghost, "guest_writing", replica)


def test_a_disk_that_the_guest_has_mounted_stays_until_it_is_unmounted(lab, ghost):
    lab.grant("agent")
    ghost.vm.mount(ghost.slot)
    replica = assert_held(lab, ghost, "guest_mounted")
    ghost.vm.unmount(ghost.slot)
    replica.look()
    lab.clock.sleep(60 * MINUTE)
    replica.alert().run_until(lambda: not ghost.present)


@pytest.mark.parametrize(("right", "path"), [("agent", "/get-fsinfo"), ("monitor", "/monitor")])
def test_a_signal_that_is_permitted_and_fails_holds(lab, ghost, right, path):
    lab.grant(right)
    lab.sim.fail(596, path=path)
    assert_held(lab, ghost, "unknown")


def test_an_agent_that_is_not_set_up_holds_nothing(lab, ghost):
    lab.grant("agent")
    del ghost.vm.config["agent"]
    assert seconds_until_gone(lab, lab.remediator().alert(), ghost) == 60


def test_a_ghost_that_qemu_has_lost_goes_only_if_the_monitor_shows_its_slot_clean(lab, ghost):
    ghost.vm.qemu.forget(ghost.slot)
    assert_held(lab, ghost, "slot_damaged")
    lab.grant("monitor")
    assert seconds_until_gone(lab, lab.remediator(), ghost) == 60


def test_a_pending_entry_that_qemu_holds_stays(lab, ghost):
    ghost.vm.pending[ghost.slot] = ghost.vm.config.pop(ghost.slot)
    assert_held(lab, ghost, "config_out_of_step")


def test_a_stuck_monitor_holds_and_its_silence_does_not_count_as_quiet(lab, ghost):
    ghost.vm.monitor_stuck = True
    replica = assert_held(lab, ghost, "qemu_unresponsive")
    ghost.vm.monitor_stuck = False
    assert seconds_until_gone(lab, replica, ghost) == 60


def test_a_node_that_was_not_ready_holds_for_a_whole_wait(lab, ghost):
    lab.world.set_ready("worker-1", False)
    replica = assert_held(lab, ghost, "node_not_ready")
    replica.look()
    lab.world.set_ready("worker-1", True)
    assert seconds_until_gone(lab, replica, ghost) > 60


def test_a_cordoned_node_is_cleaned(lab, ghost):
    lab.world.kubernetes.patch("nodes", "worker-1", {"spec": {"unschedulable": True}})
    assert seconds_until_gone(lab, lab.remediator().alert(), ghost) == 60


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("lock", "backup", "vm_locked"),
        ("protection", 1, "vm_protected"),
        ("protection", "1", "vm_protected"),
        ("hotplug", "network,usb", "hotplug_disabled"),
        ("hotplug", "0", "hotplug_disabled"),
    ],
)
def test_a_vm_that_cannot_take_the_delete_is_left_until_it_can(lab, ghost, key, value, reason):
    ghost.vm.config[key] = value
    replica = assert_held(lab, ghost, reason)
    del ghost.vm.config[key]
    replica.run_until(lambda: not ghost.present)


def test_a_stopped_vm_is_not_written_to(lab, ghost):
    ghost.vm.stop()
    ghost.vm.queue_delete("scsi0", force=True)
    assert_held(lab, ghost, "vm_stopped")


@pytest.mark.parametrize("name", ["volid", "pv", "handle", "claim"])
def test_an_ignored_volume_stays_by_whichever_name(lab, ghost, name):
    volume = ghost.volume
    spelling = f"{volume.namespace}/{volume.claim}" if name == "claim" else getattr(volume, name)
    assert_held(lab, ghost, "ignored", ignore={"volumes": [spelling]})


def test_an_ignored_node_stays(lab, ghost):
    assert_held(lab, ghost, "ignored", ignore={"nodes": ["worker-1"]})


def test_a_pause_holds_until_it_expires(lab, ghost, ghostctl):
    ghostctl("pause", "-c", lab.config(), "--reason", "storage upgrade", "--for", "10m")
    replica = assert_held(lab, ghost, "paused")
    assert 3 * MINUTE < seconds_until_gone(lab, replica, ghost) < 5 * MINUTE


def test_a_dry_run_is_the_default_and_says_what_it_would_detach(lab, ghost):
    replica = assert_held(lab, ghost, "dry_run", lab.remediator(lab.settings()).alert())
    assert replica.scrape().value("dry_run") == 1
    assert all(ghost.volid in event["message"] for event in lab.events("GhostWouldDetach"))
    assert len(lab.events("GhostWouldDetach")) == 2
    assert not lab.sim.kubernetes.requests("POST", "volumeattachments|leases")


def test_a_cap_of_zero_detaches_nothing(lab, ghost):
    assert_held(lab, ghost, "budget", max_detaches=0)


def test_a_storm_holds_for_fifteen_minutes_after_it_ends_even_across_a_restart(lab, ghost):
    others = [lab.world.leave_ghost("worker-2") for _ in range(20)]
    replica = assert_held(lab, ghost, "storm")
    for other in others:
        other.vm.remove_disk(other.slot)
    replica.service.stop()
    assert 13 * MINUTE < seconds_until_gone(lab, lab.remediator(), ghost) <= 15.5 * MINUTE


def test_two_ghosts_and_no_pv_at_all_are_a_storm(lab):
    lab.world.add_node("worker-1")
    ghost = lab.world.leave_ghost("worker-1", orphan=True)
    lab.world.leave_ghost(lab.world.add_node("worker-2"), orphan=True)
    assert_held(lab, ghost, "storm")


def test_ghosts_that_do_not_outnumber_the_attachments_are_no_storm(lab):
    lab.world.add_node("worker-1")
    for _ in range(5):
        lab.world.attach("worker-1")
    ghosts = [lab.world.leave_ghost("worker-1") for _ in range(5)]
    lab.remediator().alert().run(2 * MINUTE)
    assert not any(ghost.present for ghost in ghosts)


def test_a_drain_between_surveys_is_not_taken_for_a_storm(lab, ghost):
    drained = [lab.world.attach("worker-2") for _ in range(20)]
    replica = lab.remediator().alert().run(10)
    for disk in drained:
        lab.world.detach(disk)
    replica.look()
    assert replica.held == {"unconfirmed": 1}
    assert lab.ledger["storm_seen_at"] is None


def test_a_slot_with_a_replacement_pending_is_never_touched(lab):
    world = lab.load("healthy")
    old = world.leave_ghost("worker-1", "hidden")
    old.vm.queue_add(old.slot, csi_drive(world.create_volume().volid, old.slot))
    lab.remediator().alert().run(2 * MINUTE)
    assert lab.puts == []


def test_a_mounted_disk_that_lost_attachment_pv_and_pod_is_kept_by_the_node_s_word(lab):
    world = lab.load("healthy")
    disk = world.attach("worker-1")
    world.lose_attachment(disk)
    world.pod_goes("worker-1", disk.volume)
    world.kubernetes.erase("persistentvolumes", disk.volume.pv)
    lab.remediator().alert().run(6 * MINUTE)
    assert lab.puts == []


def test_a_vm_that_two_nodes_claim_is_never_touched(lab):
    world = lab.load("healthy")
    twin = world.kubernetes.get("nodes", "worker-1")
    renamed = {"metadata": {"name": "old-name"}, "spec": twin["spec"]}
    world.kubernetes.create(
        "nodes", renamed | {"status": {"conditions": twin["status"]["conditions"]}}
    )
    lab.remediator().alert("old-name").run(2 * MINUTE)
    assert lab.puts == []


def test_an_ignored_name_covers_the_disk_through_any_of_its_pvs_and_after_them(lab, ghost):
    lab.world.create_volume(pv="rescue", zone="", disk=ghost.volid.partition(":")[2])
    assert_held(lab, ghost, "ignored", ignore={"volumes": ["rescue"]})
    for name in ("rescue", ghost.volume.pv):
        lab.world.kubernetes.erase("persistentvolumes", name)
    assert_held(lab, ghost, "ignored", ignore={"volumes": [ghost.volume.pv]})


@pytest.mark.parametrize("name", ["worker-4", "restore-test"])
def test_a_copy_of_a_vm_that_cannot_be_read_is_not_taken_for_it(lab, name):
    world, uuid = lab.load("healthy"), "00000000-0000-4000-8000-000000000000"
    world.add_node("worker-4", host="pve4", provider_id="", vm_uuid=uuid)
    world.region().take_offline("pve4")
    copy = world.region().add_vm(900, name, uuid=uuid)
    copy.mount(copy.add_disk(world.create_volume().volid))
    assert lab.remediator().alert("worker-4").run(2 * MINUTE).held == {"unverified_vm": 1}


def test_a_mounted_disk_that_was_written_just_before_the_first_look_waits_out_its_hour(lab, ghost):
    ghost.vm.mount(ghost.slot, shows_in_agent=False)
    ghost.vm.last_written(ghost.slot, ago=20)
    replica = assert_held(lab, ghost, "guest_writing")
    ghost.vm.unmount(ghost.slot)
    replica.look()
    lab.clock.sleep(55 * MINUTE)
    assert 4 * MINUTE < seconds_until_gone(lab, replica, ghost) < 7 * MINUTE


@pytest.mark.parametrize(("state", "ago"), [("hidden", 20), ("plain", 3601), ("plain", None)])
def test_a_disk_that_the_driver_let_go_or_that_has_long_been_idle_goes_at_once(lab, state, ago):
    ghost = lab.load("healthy").leave_ghost("worker-1", state, written_ago=ago)
    assert seconds_until_gone(lab, lab.remediator().alert(), ghost) <= 65


def test_a_plan_that_leaves_out_the_dry_run_or_the_cap_does_not_load():
    with pytest.raises(ValueError, match=r"needs guards for \['budget', 'dry_run'\]"):
        Plan(detach.GUARDS[:-2], detach.PLAN.prepare)
