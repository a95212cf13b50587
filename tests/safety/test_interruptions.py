"""An action of several steps, with the cluster moving between two of them."""

import pytest

from tests.lab import MINUTE
from tests.safety.acting import held, outcomes, patches, replica, work
from tests.safety.test_reattach import STATUS, has_its_disk, start_the_pod, statuses


@pytest.fixture
def world(lab):
    world = lab.load("healthy")
    lab.grant()
    return world


def test_a_reattach_whose_first_patch_was_lost_is_judged_anew_before_it_is_sent_again(lab, world):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    lab.sim.fail(503, once=True, **STATUS)
    started = replica(lab, "reattach").run_until(lambda: statuses(lab))
    start_the_pod(lab, disk)
    assert held(started.run(20), "reattach") == {"pod_running"}
    assert len(statuses(lab)) == 1


def test_a_reattach_gives_a_slow_driver_time(lab, world):
    disk = world.strand_pod("worker-1", "absent")
    started = replica(lab, "reattach").run_until(lambda: statuses(lab)).run(MINUTE)
    assert outcomes(started, "reattach") == {}
    work(lab, started, 20)
    assert has_its_disk(disk)
    assert outcomes(started, "reattach") == {"done": 1}


def test_a_reattach_leaves_an_attachment_that_changed_at_the_last_moment(lab, world):
    disk = world.strand_pod("worker-1", "absent")

    def attach_elsewhere(_):
        moved = {"status": {"attachmentMetadata": {"lun": "9"}}}
        world.kubernetes.patch("volumeattachments", disk.attachment_name, moved)

    lab.sim.before(attach_elsewhere, once=True, **STATUS)
    started = replica(lab, "reattach").run_until(lambda: patches(lab, "volumeattachments"))
    assert world.attachment(disk.node, disk.volume)["status"]["attached"]
    assert outcomes(started, "reattach") == {"rejected": 1}


def test_a_cold_start_in_the_middle_of_a_reattach_ends_with_the_disk_mounted(lab, world):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    started = replica(lab, "reattach").run_until(lambda: statuses(lab))
    disk.vm.stop()
    disk.vm.start()
    work(lab, started, 6 * MINUTE)
    assert (has_its_disk(disk), lab.puts) == (True, [])


def test_a_pod_that_returns_while_qemu_has_our_unplug_queued_keeps_its_disk(lab, ghost):
    lab.grant()
    ghost.vm.unplug_fault = "timeout-during"
    started = lab.remediator().alert().run_until(lambda: lab.puts)
    lab.world.pod_comes(ghost.node, ghost.volume)
    work(lab, started, 30)
    ghost.vm.qemu_resumes()
    assert lab.world.mishaps() == []


def test_a_slot_that_was_hidden_as_the_process_died_is_paged_by_the_next(lab, ghost):
    ghost.vm.unplug_fault = "timeout"
    lab.sim.after(lambda *_: lab.sim.drop(), method="PUT", once=True)
    lab.remediator().alert().run_until(lambda: lab.puts)
    lab.sim.clear_faults()
    scrape = lab.remediator().run(2 * MINUTE).scrape()
    assert scrape.value("slot_exposed", k8s_node="worker-1", slot=ghost.slot) == 1


def test_a_slot_that_is_reused_just_after_the_last_read_is_left_alone(lab, ghost):
    def reuse(*_):
        if lab.ledger["attempts"] and ghost.present:
            ghost.vm.remove_disk(ghost.slot)
            lab.world.attach("worker-1", slot=ghost.slot)

    lab.sim.after(reuse, method="PATCH", path="/configmaps/")
    assert lab.remediator().alert().run_until(lambda: lab.puts).outcomes == {"rejected": 1}


def test_a_pod_that_starts_while_the_watch_lags_is_seen_before_the_entry_goes(lab, world):
    disk = world.strand_pod("worker-1", "not-in-qemu")
    started = replica(lab, "reattach").run_until(lambda: statuses(lab))
    world.kubernetes.lag()
    start_the_pod(lab, disk)
    started.run(30)
    assert lab.puts == []
