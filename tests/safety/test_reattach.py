"""A pod that waits for a disk which Kubernetes calls attached gets that disk, and no other."""

import os
import signal

import pytest

from simulator import Reply
from tests.lab import HOUR, MINUTE
from tests.safety.acting import (
    OBSTACLES,
    RULES,
    assert_holds,
    die_at,
    held,
    outcomes,
    patches,
    replica,
    work,
)

STATUS = {"method": "PATCH", "path": "/status$"}
CLEARED = {"attached": True, "attachmentMetadata": None}
HANDED_BACK = {"attached": False, "attachmentMetadata": None}


@pytest.fixture
def world(lab):
    world = lab.load("healthy")
    lab.grant()
    yield world
    assert [mishap for mishap in world.mishaps() if mishap.by_client] == []


def statuses(lab):
    return [patch["status"] for patch in patches(lab, "volumeattachments")]


def has_its_disk(disk):
    device = disk.node.mounts.get(disk.volume)
    return device is not None and device.volid == disk.volid


def until_cleared(lab):
    started = replica(lab, "reattach")
    return started.run_until(lambda: statuses(lab))


@pytest.mark.parametrize("how", ["absent", "pending", "not-in-qemu", "poisoned"])
def test_a_waiting_pod_gets_its_disk(lab, world, how):
    disk = world.strand_pod("worker-1", how)
    started = work(lab, replica(lab), MINUTE)
    assert has_its_disk(disk)
    less = {"absent": [HANDED_BACK], "pending": []}
    assert statuses(lab) == less.get(how, [CLEARED, HANDED_BACK])
    assert outcomes(started, "reattach") == {"done": 1}
    assert len(lab.events("Reattached")) == 2
    assert (disk.vm.config["boot"], "boot" in disk.vm.pending) == ("order=scsi0", False)
    assert started.scrape().value("requests") == 0


def test_the_entry_goes_fifteen_seconds_after_the_metadata_and_with_the_digest(lab, world):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    digest = disk.vm.digest()
    work(lab, replica(lab, "reattach"), MINUTE)
    [put], (cleared, _) = lab.puts, lab.sim.kubernetes.requests(**STATUS)
    assert put.params == {"delete": disk.slot, "digest": digest}
    assert put.time - cleared.time >= 15
    assert cleared.json["metadata"].keys() == {"uid", "resourceVersion"}


def test_the_default_actions_write_to_no_real_attachment(lab, world):
    world.strand_pod("worker-1", "absent")
    started = lab.remediator()
    started.notify_all("worker-1")
    work(lab, started, 2 * MINUTE)
    assert statuses(lab) == []


@pytest.mark.parametrize("reason", [*OBSTACLES, *RULES])
def test_what_holds_any_action_holds_it(lab, world, reason):
    world.strand_pod("worker-1", "not-in-qemu" if reason == "vm_protected" else "absent")
    assert_holds(lab, "reattach", reason)


def start_the_pod(lab, disk):
    [pod] = disk.node.pods[disk.volume]
    lab.world.kubernetes.patch("pods", pod, {"status": {"phase": "Running"}}, disk.volume.namespace)


def use_the_claim_elsewhere(lab, disk):
    lab.world.pod_comes("worker-2", disk.volume)


def put_it_in_qemu(lab, disk):
    disk.vm.remove_disk(disk.slot)
    disk.vm.qemu.add_device(disk.slot, disk.volid, by_client=False)


def hide_it(lab, disk):
    disk.vm.queue_delete(disk.slot)


def strand_another_lower_down(lab, disk):
    lab.world.detach(lab.world.attach("worker-1", next(iter(disk.node.mounts))))
    other = lab.world.strand_pod("worker-1", "absent")
    lab.world.pod_goes(other.node, other.volume)


def hide_a_lower_slot(lab, disk):
    lab.world.detach(lab.world.attach("worker-1", next(iter(disk.node.mounts))), leave="hidden")


def rewrite_it_by_hand(lab, disk):
    disk.vm.config[disk.slot] = disk.volid


@pytest.mark.parametrize(
    ("reason", "obstacle"),
    [
        ("pod_running", start_the_pod),
        ("pod_running", use_the_claim_elsewhere),
        ("pod_running", lambda lab, disk: lab.world.pod_goes(disk.node, disk.volume)),
        ("slot_in_use", put_it_in_qemu),
        ("config_out_of_step", hide_it),
        ("slot_claimed", strand_another_lower_down),
        ("slot_damaged", hide_a_lower_slot),
        (
            "held_elsewhere",
            lambda lab, disk: lab.world.region().add_vm(400, "x").add_disk(disk.volid),
        ),
        ("not_from_driver", rewrite_it_by_hand),
        ("not_permitted", lambda lab, _: lab.world.region().revoke("VM.Config.Disk")),
        (
            "not_permitted",
            lambda lab, _: lab.world.kubernetes.denied.add(("patch", "volumeattachments/status")),
        ),
    ],
)
def test_it_holds_while_the_disk_may_be_in_use_or_could_go_astray(lab, world, reason, obstacle):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    assert_holds(lab, "reattach", reason, lambda _: obstacle(lab, disk))


def test_a_shared_disk_is_held_while_another_node_s_vm_cannot_be_read(lab, world):
    world.strand_pod("worker-1", "absent", volume=world.create_volume(zone="", storage="ceph"))
    world.region().take_offline("pve2")
    assert_holds(lab, "reattach", "held_elsewhere")


def test_it_holds_if_no_slot_is_free(lab, world):
    disk = world.strand_pod("worker-1", "absent")
    world.kubernetes.patch(
        "volumeattachments", disk.attachment_name, {"status": {"attachmentMetadata": None}}
    )
    for number in range(25):
        disk.vm.add_disk(f"local-lvm:vm-201-disk-{number + 1}", options="")
    assert_holds(lab, "reattach", "no_free_slot")


@pytest.mark.parametrize("lack", ["action", "right", "boot order"])
def test_a_poisoned_slot_that_cannot_be_quarantined_is_held(lab, world, lack):
    disk = world.strand_pod("worker-1", "poisoned")
    if lack == "right":
        world.region().revoke("VM.Config.CDROM")
    if lack == "boot order":
        del disk.vm.config["boot"]
    actions = ["reattach"] if lack == "action" else ["reattach", "quarantine"]
    assert_holds(lab, "reattach", "slot_damaged", actions=actions)


@pytest.mark.parametrize("has_monitor", [True, False])
def test_an_adopted_entry_whose_eject_is_outstanding_is_held(lab, world, has_monitor):
    if not has_monitor:
        world.region().revoke("Sys.Audit")
    ghost = world.leave_ghost("worker-1")
    ghost.vm.unplug_fault = "busy"
    assert lab.remediator(confirm_after=0).alert().run(0).outcomes == {"failed": 1}
    ghost.vm.unplug_fault = None
    for fence in world.fences():
        world.kubernetes.erase("volumeattachments", fence["metadata"]["name"])
    world.attach("worker-1", ghost.volume, mount=False)
    assert_holds(lab, "reattach", "slot_damaged")


def test_one_attempt_that_does_not_cure_it_pages_and_is_not_repeated(lab, world):
    world.region().revoke("Sys.Audit")
    disk = world.strand_pod("worker-1", "poisoned")
    started = work(lab, replica(lab, "reattach"), 5 * MINUTE)
    assert outcomes(started, "reattach") == {"failed": 1}
    assert started.scrape().value("action_failed", action="reattach", claim=disk.volume.claim) == 1
    assert len(lab.events("ReattachFailed")) == 2
    lab.clock.sleep(3 * HOUR)
    assert held(work(lab, started, 20), "reattach") == {"already_tried"}


def test_a_vm_has_one_attempt_under_way_at_a_time(lab, world):
    disks = [world.strand_pod("worker-1", "not-in-qemu") for _ in range(2)]
    started = until_cleared(lab)
    started.look()
    assert "backoff" in held(started, "reattach")
    work(lab, started, 2 * MINUTE)
    assert all(map(has_its_disk, disks))


def test_everything_is_read_again_before_the_entry_goes(lab, world):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    started = until_cleared(lab)
    put_it_in_qemu(lab, disk)
    assert held(work(lab, started, 30), "reattach") == {"slot_in_use"}
    assert lab.puts == []


def test_an_attempt_that_is_paused_half_way_gives_the_attachment_back(lab, world):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    started = until_cleared(lab)
    OBSTACLES["paused"](lab)
    work(lab, started, 6 * MINUTE)
    assert (lab.puts, statuses(lab)) == ([], [CLEARED, HANDED_BACK])
    assert "attachmentMetadata" in world.attachment(disk.node, disk.volume)["status"]


def test_the_attachment_of_a_pod_that_has_started_meanwhile_is_not_handed_back(lab, world):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    started = until_cleared(lab).run_until(lambda: lab.puts)
    start_the_pod(lab, disk)
    started.run(11 * MINUTE)
    assert statuses(lab) == [CLEARED]
    assert outcomes(started, "reattach") == {"failed": 1}


def test_a_service_in_dry_run_leaves_a_fresh_attempt_to_its_maker(lab, world):
    world.strand_pod("worker-1", "not-in-qemu")
    until_cleared(lab)
    work(lab, lab.remediator(dry_run=True), MINUTE)
    assert (lab.puts, statuses(lab)) == ([], [CLEARED])


@pytest.mark.parametrize("nth", [1, 2])
def test_another_process_finishes_what_a_crash_left(lab, world, nth):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    first = until_cleared(lab) if nth == 2 else replica(lab, "reattach")
    die_at(lab, first, **STATUS)
    successor = work(lab, lab.remediator(actions=["reattach"]), 4 * MINUTE)
    assert has_its_disk(disk)
    assert outcomes(successor, "reattach") == {"done": 1}


def test_a_delete_that_went_unanswered_is_waited_out_before_the_driver_attaches(lab, world):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    lab.sim.answer(Reply(596), after=True, method="PUT", once=True)
    started = until_cleared(lab).run_until(lambda: lab.puts)
    lab.clock.sleep(14 * MINUTE)
    work(lab, started, 30)
    assert statuses(lab) == [CLEARED]
    work(lab, started, 2 * MINUTE)
    assert has_its_disk(disk)


def test_a_delete_that_fails_is_put_back(lab, world):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    disk.vm.unplug_fault = "timeout"
    started = work(lab, replica(lab, "reattach"), 4 * MINUTE)
    assert (disk.present, disk.vm.deletes) == (True, {})
    assert outcomes(started, "reattach") == {"failed": 1}


def test_ghostctl_does_it_all_in_one_run(lab, world, command):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    assert command("reconcile", "--action", "reattach").says("dry_run")
    assert statuses(lab) == []
    lab.sim.after(lambda *_: world.settle(), **STATUS)
    run = command("reconcile", "--action", "reattach", "--apply")
    assert (run.status, run.says("1 done"), has_its_disk(disk)) == (0, True, True)


@pytest.mark.parametrize("rules", [{"actions": ["reattach"]}, {"dry_run": True}])
def test_an_attachment_that_we_cleared_is_given_back_however_late(lab, world, command, rules):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    until_cleared(lab)
    disk.vm.config["lock"] = "backup"
    lab.clock.sleep(20 * MINUTE)
    successor = work(lab, lab.remediator(**rules), 20)
    assert outcomes(successor, "reattach") == {"failed": 1}
    del disk.vm.config["lock"]
    assert held(work(lab, successor, 20), "reattach") == {"backoff"}
    lab.clock.sleep(5 * MINUTE)
    assert command("reconcile", "--action", "reattach").says("dry_run")
    work(lab, successor, 0)
    assert "attachmentMetadata" in world.attachment(disk.node, disk.volume)["status"]


def test_a_cold_start_half_way_ends_with_the_pod_on_its_disk(lab, world):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    started = until_cleared(lab)
    disk.vm.stop()
    disk.vm.start()
    work(lab, started, 10)
    assert (has_its_disk(disk), lab.puts) == (True, [])


def test_a_pod_that_appears_elsewhere_does_not_keep_the_attachment_from_being_given_back(
    lab, world
):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    started = until_cleared(lab)
    use_the_claim_elsewhere(lab, disk)
    work(lab, started, 6 * MINUTE)
    assert (lab.puts, statuses(lab)) == ([], [CLEARED, HANDED_BACK])


def test_one_that_failed_blind_is_tried_again_once_the_monitor_shows_the_leak(lab, world):
    lab.revoke("monitor")
    disk = world.strand_pod("worker-1", "poisoned")
    assert outcomes(work(lab, replica(lab), 5 * MINUTE), "reattach") == {"failed": 1}
    lab.grant()
    lab.clock.sleep(10 * MINUTE)
    work(lab, replica(lab), 2 * MINUTE)
    assert has_its_disk(disk)


def test_one_that_a_backup_kept_from_its_delete_is_tried_again(lab, world):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    started = until_cleared(lab)
    disk.vm.config["lock"] = "backup"
    assert (outcomes(work(lab, started, 11 * MINUTE), "reattach"), lab.puts) == ({"failed": 1}, [])
    del disk.vm.config["lock"]
    work(lab, started, 25 * MINUTE)
    assert has_its_disk(disk)


@pytest.mark.parametrize(
    ("mode", "goes_on"), [("ReadWriteOncePod", True), ("ReadWriteOnce", False)]
)
def test_an_unscheduled_pod_holds_it_only_if_it_could_be_placed(lab, world, mode, goes_on):
    disk = world.strand_pod("worker-1", "absent")
    world.kubernetes.patch("persistentvolumes", disk.volume.pv, {"spec": {"accessModes": [mode]}})
    uses = {"name": "data", "persistentVolumeClaim": {"claimName": disk.volume.claim}}
    metadata = {"name": "second", "namespace": disk.volume.namespace}
    world.kubernetes.create("pods", {"metadata": metadata, "spec": {"volumes": [uses]}})
    work(lab, replica(lab, "reattach"), MINUTE)
    assert has_its_disk(disk) == goes_on


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_finishes_what_it_began_and_begins_no_more(lab, world, command, signum):
    first, second = (world.strand_pod(f"worker-{n}", "not-in-qemu") for n in (1, 2))
    lab.sim.after(lambda *_: os.kill(os.getpid(), signum), once=True, **STATUS)
    lab.sim.after(lambda *_: world.settle(), **STATUS)
    run = command("reconcile", "--action", "reattach", "--apply")
    assert (run.status, run.says("1 done")) == (130, True)
    assert sorted([has_its_disk(first), has_its_disk(second)]) == [False, True]
    assert statuses(lab) == [CLEARED, HANDED_BACK]


def test_a_live_run_that_lacks_a_right_fails_and_says_how_to_get_it(lab, world, command):
    world.strand_pod("worker-1", "absent")
    world.kubernetes.denied.add(("patch", "volumeattachments/status"))
    run = command("reconcile", "--action", "reattach", "--apply")
    assert (run.status, run.says("use an admin's kubeconfig, or list the action")) == (1, True)


@pytest.mark.parametrize("reason", sorted({*OBSTACLES, *RULES} - {"vm_protected"}))
def test_what_holds_any_action_holds_setting_an_entry_again(lab, world, reason):
    world.strand_pod("worker-1", "pending")
    assert_holds(lab, "reattach", reason)


def test_a_plug_that_happened_late_is_set_again_and_never_deleted(lab, world):
    disk = world.plug_late("worker-1")
    drive, digest = disk.vm.pending[disk.slot], disk.vm.digest()
    replica(lab, "reattach").run(MINUTE)
    assert [put.params for put in lab.puts] == [{disk.slot: drive, "digest": digest}]
    assert (disk.vm.config[disk.slot], statuses(lab)) == (drive, [])


def open_another_volume(lab, disk):
    disk.vm.devices[disk.slot].volid = lab.world.create_volume().volid


@pytest.mark.parametrize(
    ("reason", "obstacle"),
    [
        ("slot_in_use", open_another_volume),
        ("slot_in_use", lambda lab, _: lab.revoke("monitor")),
        (
            "held_elsewhere",
            lambda lab, disk: lab.world.region().add_vm(400, "x").add_disk(disk.volid),
        ),
        ("pod_running", use_the_claim_elsewhere),
    ],
)
def test_an_entry_is_not_set_again_over_a_disk_that_may_be_another_s(lab, world, reason, obstacle):
    disk = world.plug_late("worker-1")
    assert_holds(lab, "reattach", reason, lambda _: obstacle(lab, disk))
