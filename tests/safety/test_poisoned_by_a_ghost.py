"""The driver's unplug poisons the lowest slot, and the next pod's disk is sent straight into it."""

import pytest

from tests.safety.acting import assert_holds, outcomes, replica, work


@pytest.fixture
def world(lab):
    world = lab.load("healthy")
    lab.grant()
    return world


def next_pod(world):
    volume = world.create_volume()
    world.pod_comes("worker-1", volume)
    world.settle()
    return volume


def test_the_pod_gets_its_disk_in_another_slot(lab, world):
    ghost, volume = world.fail_unplug("worker-1", "poisoned"), next_pod(world)
    assert (ghost.present, volume.volid in ghost.vm.pending[ghost.slot]) == (True, True)
    started = work(lab, replica(lab), 60)
    assert ghost.node.mounts[volume].volid == volume.volid
    assert outcomes(started, "reattach") == {"done": 1}
    assert [finding.kind for finding in lab.scan().findings] == ["quarantined_slot"]
    assert world.mishaps() == []


def test_without_the_monitor_s_word_such_a_conflict_is_held(lab, world):
    world.region().revoke("Sys.Audit")
    world.fail_unplug("worker-1", "poisoned")
    next_pod(world)
    assert_holds(lab, "reattach", "config_out_of_step", actions=["reattach", "quarantine"])
