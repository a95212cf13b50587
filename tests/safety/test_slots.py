"""A failed unplug leaves no VM worse than we found it, and an undo pulls nothing."""

import json
import re
import shlex

import pytest

from simulator import DETACH_TOKEN, Reply
from tests.lab import MINUTE, RIGHTS


def new_pod(lab, node="worker-1"):
    """The driver chooses the slot. Returns the volume that the pod wanted, and the one it got."""
    volume = lab.world.create_volume()
    lab.world.pod_comes(node, volume)
    lab.world.settle()
    device = lab.world.node(node).mounts.get(volume)
    return volume.volid, device and device.volid


def test_after_our_failed_unplug_the_next_pod_gets_another_slot(lab, command):
    world = lab.load("wedged-unplug")
    lab.grant("revert")
    before = dict(world.vm(201).default_view())
    assert command("reconcile", "--apply").says("1 failed")
    assert world.vm(201).default_view() == before
    wanted, mounted = new_pod(lab)
    assert mounted == wanted


@pytest.mark.parametrize("why", ["failed", "refused"])
def test_a_slot_that_we_hid_and_cannot_put_back_is_paged_with_node_and_slot(lab, why):
    world = lab.load("wedged-unplug")
    if why == "refused":
        lab.sim.after(lambda *_: world.vm(201).config.update(lock="backup"), method="PUT")
    else:
        lab.refuse_reverts()
    replica = lab.remediator().alert().run_until(lambda: lab.puts)
    [hidden] = world.vm(201).deletes
    for process in (replica, lab.remediator().run(MINUTE)):
        assert process.scrape().value("slot_exposed", k8s_node="worker-1", slot=hidden) == 1


def test_reconcile_prints_the_cordon_and_the_revert_for_a_slot_that_it_hid(lab, command):
    world = lab.load("wedged-unplug")
    lab.refuse_reverts()
    run = command("reconcile", "--apply")
    [hidden] = world.vm(201).deletes
    assert run.says("kubectl cordon worker-1")
    assert run.says(f"--revert {hidden}")
    assert run.says(f"--digest {world.vm(201).digest()}")


@pytest.mark.parametrize("rights", [("revert",), ("revert", "monitor")], ids=" and ".join)
def test_a_slot_poisoned_during_the_driver_s_detach_is_held_and_shown_with_its_cure(
    lab, command, rights
):
    world = lab.load("healthy")
    lab.grant(*rights)
    disk = world.attach("worker-1")
    disk.vm.unplug_fault = "timeout-after"
    world.detach(disk)
    disk.vm.unplug_fault = None
    assert lab.remediator().alert().run(3 * MINUTE).held == {"slot_damaged": 1}
    assert (lab.puts, disk.present) == ([], True)
    cure = f"drive_del drive-{disk.slot}" if "monitor" in rights else "qm start 201"
    assert command("scan").says("damaged_slot")
    assert command("explain", "worker-1").says(cure)


@pytest.mark.parametrize("rights", [("revert",), ("revert", "monitor")], ids=" and ".join)
def test_an_unplug_that_the_guest_has_not_finished_is_not_tried_again(lab, ghost, rights):
    lab.grant(*rights)
    ghost.vm.unplug_fault = "busy"
    replica = lab.remediator().alert().run_until(lambda: lab.puts)
    detail = lab.ledger["attempts"][0]["detail"]
    assert "QEMU" in detail
    assert "still there" not in detail
    lab.clock.sleep(5 * MINUTE)
    replica.run(3 * MINUTE)
    assert (replica.outcomes, replica.held) == ({"failed": 1}, {"slot_damaged": 1})

    wanted, mounted = new_pod(lab)
    ghost.vm.guest_wakes()
    assert mounted == wanted
    assert wanted in [device.volid for device in ghost.vm.devices.values() if device.mounted]


@pytest.fixture
def ejecting(lab, ghost):
    """The replica whose unplug of the ghost the guest has yet to finish."""
    lab.grant("revert", "monitor")
    ghost.vm.unplug_fault = "busy"
    return lab.remediator().alert().run_until(lambda: lab.puts)


def test_a_pod_that_comes_and_goes_cannot_free_a_slot_that_we_left_ejecting(lab, ghost, ejecting):
    for change in (lab.world.pod_comes, lab.world.pod_goes):
        lab.clock.sleep(20 * MINUTE)
        ejecting.run(MINUTE)
        change("worker-1", ghost.volume)
        lab.world.settle()
    wanted, mounted = new_pod(lab)
    ghost.vm.guest_wakes()
    assert (mounted, lab.world.mishaps()) == (wanted, [])
    ejecting.alert().run(3 * MINUTE)
    assert (lab.world.fences(), ghost.present) == ([], False)


def test_the_fence_of_an_ejecting_slot_stays_while_the_monitor_fails(lab, ghost, ejecting):
    lab.world.pod_comes("worker-1", ghost.volume)
    lab.world.settle()
    lab.sim.fail(596, path="/monitor")
    ejecting.run(3 * MINUTE)
    assert len(lab.world.fences()) == 1


def test_the_fence_of_an_ejecting_slot_stays_while_the_vm_is_paused(lab, ejecting):
    def pause(_, reply):
        return Reply.of({"data": json.loads(reply.body)["data"] | {"qmpstatus": "paused"}})

    hook = lab.sim.after(pause, path="/201/status/current")
    ejecting.run(3 * MINUTE)
    assert hook.hits
    assert len(lab.world.fences()) == 1


def test_a_process_with_no_monitor_leaves_the_fence_of_an_ejecting_slot(lab, ejecting, command):
    lab.world.region().accounts[DETACH_TOKEN].grants[RIGHTS["monitor"][1]].remove("Sys.Audit")
    lab.clock.sleep(20 * MINUTE)
    assert command("reconcile", "--apply").says("stale_fence")
    assert len(lab.world.fences()) == 1
    lab.world.vm(201).stop()
    assert not command("reconcile", "--apply").says("stale_fence")
    assert lab.world.fences() == []


def test_one_run_lifts_an_expired_fence_and_detaches_its_ghost(lab, ghost, command):
    lab.world.leave_fence("worker-1", ghost.volume, expires_in=-10 * MINUTE)
    assert command("reconcile", "--apply").says("1 detached")
    assert lab.world.fences() == []


def test_a_retry_that_works_ends_the_warning_of_a_hidden_slot(lab, ghost, command):
    lab.refuse_reverts()
    ghost.vm.unplug_fault = "timeout"
    assert command("reconcile", "--apply").says("kubectl cordon worker-1")
    ghost.vm.qemu_resumes()
    lab.clock.sleep(20 * MINUTE)
    run = command("reconcile", "--apply")
    assert (run.says("1 detached"), run.says("cordon")) == (True, False)


@pytest.mark.parametrize(
    ("fault", "rights", "stays"),
    [("busy", ("revert",), 1), ("timeout-after", ("monitor",), 0), ("timeout", ("monitor",), 0)],
)
def test_a_fence_stays_only_where_it_may_guard_an_eject(lab, ghost, command, fault, rights, stays):
    lab.grant(*rights)
    ghost.vm.unplug_fault = fault
    assert command("reconcile", "--apply").says("1 failed")
    assert len(lab.world.fences()) == stays


@pytest.fixture
def detached(lab, ghost, command):
    """The id of the attempt that took the ghost."""
    lab.grant("revert")
    lab.remediator(confirm_after=0).alert().run_until(lambda: not ghost.present)
    [attempt] = json.loads(command("status", "-o", "json").out)["attempts"]
    return attempt["id"]


def test_an_undo_plugs_the_disk_back_into_a_slot_that_is_still_free(lab, ghost, command, detached):
    assert command("undo", detached, "--apply").status == 0
    assert ghost.vm.devices[ghost.slot].volid == ghost.volid


def test_an_undo_refuses_a_slot_that_a_new_pod_has_taken(lab, ghost, command, detached):
    live = lab.world.attach("worker-1", slot=ghost.slot)
    assert command("undo", detached, "--apply").status != 0
    assert (live.present, len(lab.puts)) == (True, 1)


def test_an_undo_refuses_a_slot_that_is_taken_at_the_last_moment(lab, ghost, command, detached):
    lab.sim.before(lambda _: lab.world.attach("worker-1", slot=ghost.slot), method="PUT", once=True)
    assert command("undo", detached, "--apply").status != 0
    assert ghost.vm.devices[ghost.slot].mounted


def test_every_qm_set_line_that_is_printed_carries_a_digest(lab, ghost, command, detached):
    lab.world.leave_ghost("worker-2")
    runs = [command("reconcile", "--apply"), command("status"), command("undo", detached)]
    texts = [run.out + run.err for run in runs] + [event["message"] for event in lab.events()]
    assert f"ghostctl undo {detached}" in runs[1].out
    for line in re.findall(r"qm set .*", "\n".join(texts)):
        assert "--digest" in shlex.split(line)


def test_an_undo_is_an_attempt_with_the_lease_and_a_record(lab, ghost, command, detached):
    def holder():
        return lab.world.kubernetes.get("leases", "csi-ghost", "csi-ghost")["spec"][
            "holderIdentity"
        ]

    seen = []
    lab.sim.before(lambda _: seen.append((holder(), lab.ledger["attempts"][-1])), method="PUT")
    assert command("undo", detached, "--apply").status == 0
    [(by, recorded)] = seen
    assert (recorded["action"], recorded["by"], recorded["outcome"]) == ("undo", by, None)
    history = json.loads(command("history", "-o", "json").out)["attempts"]
    assert [(a["outcome"], a["undo"]) for a in history] == [("detached", None), ("done", None)]


@pytest.mark.parametrize("fault", ["failed", "rejected"])
def test_no_undo_is_offered_for_a_disk_that_never_left(lab, ghost, command, fault):
    ghost.vm.unplug_fault, ghost.vm.file_locked = "timeout", fault == "rejected"
    runs = [command("reconcile", "--apply"), command("status"), command("history")]
    assert runs[0].says(f"1 {fault}")
    runs += [command(name, "-o", "json") for name in ("status", "history")]
    texts = [run.out + run.err for run in runs] + [event["message"] for event in lab.events()]
    assert not any("ghostctl undo" in text for text in texts)
