"""The six steps and the five fence rules, with the cluster moving under each of them."""

import pytest

from simulator import DETACH_TOKEN, FENCE, READER, Reply
from simulator.messages import DROPPED
from tests.lab import MINUTE

FENCING = {"method": "POST", "path": "/volumeattachments", "once": True}
RECORDING = {"method": "PATCH", "path": "/configmaps/", "once": True}
SENDING = {"method": "PUT", "once": True}


@pytest.fixture
def replica(lab, ghost):
    """Its next pass detaches the ghost."""
    replica = lab.remediator().alert().run(55)
    assert replica.held == {"unconfirmed": 1}
    return replica


def pod_returns(lab, ghost):
    lab.world.pod_comes(ghost.node, ghost.volume)
    lab.world.settle()


def test_the_one_write_is_a_delete_of_the_slot_with_the_digest(lab, ghost, replica):
    digest, before = ghost.vm.digest(), dict(ghost.vm.config)
    replica.look()
    assert [put.params for put in lab.puts] == [{"delete": "scsi5", "digest": digest}]
    assert ghost.vm.config == {key: value for key, value in before.items() if key != "scsi5"}
    assert replica.outcomes == {"detached": 1}
    assert lab.world.fences() == []


def test_the_undo_record_is_stored_and_logged_before_the_put_and_reaches_both_events(
    lab, ghost, replica, capsys
):
    drive, seen = ghost.vm.config[ghost.slot], {}
    lab.sim.before(
        lambda _: seen.update(lab.ledger["attempts"][0], log=capsys.readouterr().err), **SENDING
    )
    replica.look()
    assert (seen["drive"], seen["outcome"]) == (drive, None)
    assert drive in seen["log"]
    events = {event["involvedObject"]["name"]: event for event in lab.events("GhostDetached")}
    assert events.keys() == {"worker-1", ghost.volume.claim}
    undo = f"It was {drive}. To undo: ghostctl undo {seen['id']} --apply"
    assert all(undo in event["message"] for event in events.values())


def test_at_the_put_a_terminating_fence_holds_the_attachment_s_name(lab, ghost, replica):
    fences = []
    lab.sim.before(lambda _: fences.extend(lab.world.fences()), **SENDING)
    replica.look()
    [fence] = fences
    assert fence["metadata"]["name"] == ghost.attachment_name
    assert fence["metadata"]["finalizers"] == ["fence.csi-ghost/hold"]
    assert "deletionTimestamp" in fence["metadata"]
    assert fence["spec"]["source"]["inlineVolumeSpec"]["csi"]["driver"] == FENCE


def test_a_pod_that_returns_at_the_last_moment_cannot_adopt_the_disk(lab, ghost, replica):
    def return_after_a_controller_restart(_):
        lab.world.controller.restart()
        pod_returns(lab, ghost)

    lab.sim.before(return_after_a_controller_restart, **SENDING)
    replica.look()
    assert lab.world.harm() == []
    lab.world.settle()
    assert ghost.volume in ghost.node.mounts


def test_a_real_attachment_that_wins_the_name_makes_us_stand_down(lab, ghost, replica):
    lab.sim.before(lambda _: pod_returns(lab, ghost), **FENCING)
    replica.look()
    assert lab.puts == []
    assert lab.world.attachment(ghost.node, ghost.volume)


def test_every_guard_runs_again_behind_the_fence(lab, ghost, replica):
    lab.sim.after(lambda *_: lab.world.pod_comes(ghost.node, ghost.volume), **FENCING)
    replica.look()
    assert replica.held == {"pod_wants_volume": 1}
    assert (lab.puts, lab.world.fences(), lab.ledger["attempts"]) == ([], [], [])


def test_a_slot_that_is_reused_at_the_last_moment_is_left_alone(lab, ghost, replica):
    def reuse(_):
        ghost.vm.remove_disk(ghost.slot)
        lab.world.attach("worker-1", slot=ghost.slot)

    lab.sim.before(reuse, **SENDING)
    replica.look()
    assert lab.world.harm() == []
    assert replica.outcomes == {"rejected": 1}
    assert replica.scrape().value("budget_remaining") == 5


@pytest.mark.parametrize("old_errors", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda vm: vm.config.update(cores=8),
        lambda vm: setattr(vm, "file_locked", True),
        lambda vm: vm.migrate("pve2"),
    ],
    ids=["digest", "file lock", "migration"],
)
def test_a_rejection_costs_nothing_and_the_ghost_goes_later(
    lab, ghost, replica, change, old_errors
):
    lab.world.region().old_errors = old_errors
    lab.sim.before(lambda _: change(ghost.vm), **SENDING)
    replica.look()
    assert replica.outcomes == {"rejected": 1}
    assert (lab.world.fences(), lab.ledger["backoffs"]) == ([], [])
    ghost.vm.file_locked = False
    replica.run(70)
    assert not ghost.present


def test_every_handle_of_the_disk_is_fenced(lab, ghost):
    alias = lab.world.create_volume(zone="", disk=ghost.volid.partition(":")[2])
    names = set()
    lab.sim.before(
        lambda _: names.update(f["metadata"]["name"] for f in lab.world.fences()), **SENDING
    )
    lab.remediator().alert().run(MINUTE)
    assert names == {ghost.attachment_name, ghost.node.attachment_name(alias)}


def test_a_pv_that_appears_after_the_fence_went_up_makes_us_stand_down(lab, ghost, replica):
    disk = ghost.volid.partition(":")[2]
    lab.sim.after(lambda *_: lab.world.create_volume(zone="", disk=disk), **FENCING)
    replica.look()
    assert (lab.puts, lab.world.fences()) == ([], [])


def test_a_fence_that_someone_removed_makes_us_stand_down(lab, ghost, replica):
    def remove(*_):
        lab.world.kubernetes.erase("volumeattachments", ghost.attachment_name)

    lab.sim.after(remove, method="DELETE", once=True)
    replica.look()
    assert lab.puts == []


def test_an_earlier_attempt_s_fence_is_neither_lifted_nor_shortened(lab, ghost, replica):
    earlier = []

    def leave_fence(_):
        lab.world.leave_fence("worker-1", ghost.volume, expires_in=10 * MINUTE)
        earlier.extend(lab.world.fences())

    lab.sim.before(leave_fence, **FENCING)
    replica.run(9 * MINUTE)
    assert (lab.world.fences(), lab.puts) == (earlier, [])
    replica.run(3 * MINUTE)
    assert not ghost.present


def test_a_pause_that_lands_just_before_the_attempt_is_recorded_stops_it(
    lab, ghost, replica, ghostctl
):
    config = lab.config()
    pause = {"scope": {}, "reason": "wait", "by": "test", "since": 0, "until": None}
    lab.sim.before(lambda _: lab.change_ledger(pauses=[pause]), **RECORDING)
    replica.look()
    assert replica.held == {"paused": 1}
    assert (lab.puts, lab.world.fences()) == ([], [])
    ghostctl("resume", "-c", config)
    replica.run_until(lambda: not ghost.present)


def test_a_process_that_was_frozen_after_its_last_read_sends_nothing(lab, replica):
    lab.sim.after(lambda *_: lab.clock.sleep(11), **RECORDING)
    replica.look()
    assert (lab.puts, lab.world.fences()) == ([], [])
    assert replica.outcomes == {"rejected": 1}


def test_a_process_that_was_frozen_before_its_last_read_sends_nothing(lab, ghost):
    replica = lab.remediator(confirm_after=0).alert()
    lab.sim.after(lambda *_: lab.clock.sleep(31), **FENCING)
    replica.look()
    assert lab.puts == []


def test_a_process_that_lost_the_lease_sends_nothing(lab, replica):
    def take_lease(*_):
        thief = {"spec": {"holderIdentity": "another"}}
        lab.world.kubernetes.patch("leases", "csi-ghost", thief, "csi-ghost")

    lab.sim.after(take_lease, **RECORDING)
    replica.look()
    assert lab.puts == []
    lease = lab.world.kubernetes.get("leases", "csi-ghost", "csi-ghost")
    assert lease["spec"]["holderIdentity"] == "another"


def test_a_200_that_unplugged_nothing_is_a_failure(lab, ghost, replica):
    lab.sim.answer(Reply.of({"data": None}), **SENDING)
    replica.look()
    assert replica.outcomes == {"failed": 1}


def test_a_200_that_cannot_be_read_back_is_unknown(lab, replica):
    lab.sim.after(lambda *_: lab.sim.fail(595, path="/pending"), **SENDING)
    replica.look()
    assert replica.outcomes == {"unknown": 1}


def test_a_token_that_may_not_detach_fails_with_the_fix(lab, replica):
    lab.world.region().accounts[DETACH_TOKEN].grants["/vms"] = set(READER)
    replica.look()
    assert replica.outcomes == {"failed": 1}
    assert "proxmox-setup.sh" in lab.ledger["attempts"][0]["detail"]


@pytest.mark.parametrize(
    "reply",
    [Reply(596), Reply(595), Reply(502), Reply(500, b"<h1>nginx</h1>"), Reply(body=b"ok"), DROPPED],
    ids=["596", "595", "502", "a proxy's 500", "not JSON", "dropped"],
)
def test_after_no_answer_the_fence_stays_until_it_expires_even_if_the_disk_is_gone(
    lab, ghost, replica, reply
):
    lab.sim.answer(reply, after=True, **SENDING)
    replica.look()
    assert not ghost.present
    assert replica.outcomes == {"unknown": 1}
    replica.run(15 * MINUTE)
    assert len(lab.world.fences()) == len(lab.puts) == 1
    lab.remediator().run(2 * MINUTE)
    assert lab.world.fences() == []


def test_a_put_that_lands_fourteen_minutes_late_finds_no_live_disk(lab, ghost, replica):
    ghost.vm.late_put = "queued"
    replica.look()
    pod_returns(lab, ghost)
    replica.run(14 * MINUTE)
    lab.world.settle()
    assert lab.world.land_late_puts() == 1
    assert lab.world.harm() == []
    replica.run(3 * MINUTE)
    lab.world.settle()
    assert ghost.volume in ghost.node.mounts


def test_a_fence_that_could_not_be_lifted_is_lifted_at_the_next_pass(lab, replica):
    lab.sim.fail(503, method="PATCH", path="/volumeattachments/", once=True)
    replica.look()
    assert len(lab.world.fences()) == 1
    replica.look()
    assert lab.world.fences() == []


def test_a_fence_whose_creation_went_unanswered_is_lifted_as_soon_as_it_is_seen(lab, replica):
    def lose_the_reply_and_the_api(*_):
        lab.sim.kubernetes.fail(503, path="/volumeattachments")
        return DROPPED

    lab.sim.after(lose_the_reply_and_the_api, **FENCING)
    replica.look()
    assert len(lab.world.fences()) == 1
    lab.sim.clear_faults()
    replica.look()
    assert (lab.world.fences(), lab.puts) == ([], [])


def test_a_sweep_cannot_touch_the_real_attachment_that_replaced_the_fence(lab, ghost):
    def replace(_):
        lab.world.kubernetes.erase("volumeattachments", ghost.attachment_name)
        pod_returns(lab, ghost)

    lab.world.leave_fence("worker-1", ghost.volume, expires_in=-1)
    hook = lab.sim.before(replace, method="PATCH", path="/volumeattachments/", once=True)
    lab.remediator().look()
    assert hook.hits == 1
    assert lab.world.attachment(ghost.node, ghost.volume)["metadata"]["finalizers"]


def test_the_fence_stays_while_a_silent_qemu_may_yet_carry_out_the_unplug(lab, ghost):
    lab.grant("revert")
    ghost.vm.unplug_fault = "timeout-during"
    replica = lab.remediator(confirm_after=0).alert().run(MINUTE)
    pod_returns(lab, ghost)
    assert (replica.outcomes, len(lab.world.fences())) == ({"failed": 1}, 1)
    ghost.vm.qemu_resumes()
    replica.run(MINUTE)
    assert (ghost.slot in ghost.vm.config, ghost.slot in ghost.vm.devices) == (True, False)
    assert len(lab.world.fences()) == 1
    ghost.vm.stop()
    replica.run(MINUTE)
    assert (lab.world.fences(), lab.world.mishaps()) == ([], [])


@pytest.mark.parametrize(("fault", "is_put_back"), [("timeout", False), ("busy", True)])
def test_a_hidden_ghost_is_put_back_only_if_our_delete_may_have_damaged_its_slot(
    lab, fault, is_put_back
):
    ghost = lab.load("healthy").leave_ghost("worker-1", "hidden")
    lab.grant("revert")
    ghost.vm.unplug_fault = fault
    replica = lab.remediator(confirm_after=0).alert().run(0)
    assert (ghost.slot not in ghost.vm.deletes) == is_put_back
    assert replica.scrape().select("slot_exposed") == []


def test_ghosts_go_although_a_look_at_all_their_vms_would_take_too_long(lab):
    world = lab.load("healthy")
    nodes = [world.add_node(f"slow-{number}").name for number in range(6)]
    ghosts = [world.leave_ghost(node) for node in nodes]
    ghosts[0].vm.config["lock"] = "backup"
    lab.grant()
    lab.sim.proxmox.before(lambda _: lab.clock.sleep(2))
    replica = lab.remediator(confirm_after=20).alert(*nodes)
    replica.run_until(lambda: not any(ghost.present for ghost in ghosts[1:]), limit=60)
    assert replica.outcomes == {"detached": 5}


def test_an_undo_that_fails_leaves_no_pending_entry_for_a_pod_to_adopt(lab, ghost, command):
    lab.grant("revert")
    lab.remediator(confirm_after=0).alert().look()
    ghost.vm.plug_fails = True
    assert command("undo", lab.ledger["attempts"][0]["id"], "--apply").status == 1
    assert ghost.vm.pending == {}
