"""Shared times hold when one process's clock jumps, and when Proxmox is very late."""

import pytest

from tests.lab import HOUR, MINUTE, SkewedClock

JUMPS = pytest.mark.parametrize("jump", [16 * MINUTE, HOUR, 24 * HOUR, -HOUR])


def jumped(lab, jump, **rules):
    """A replica whose clock jumps after its first pass."""
    clock = SkewedClock(lab.clock)
    replica = lab.remediator(clock=clock, **rules)
    replica.look()
    clock.skew = jump
    return replica


def glance(lab, replica, after):
    lab.clock.sleep(after)
    replica.look()
    return replica


def send_a_late_put(lab, ghost):
    ghost.vm.late_put = "queued"
    replica = lab.remediator(confirm_after=30).alert().run_until(lambda: lab.puts)
    lab.world.pod_comes(ghost.node, ghost.volume)
    return replica


@JUMPS
def test_a_clock_that_jumps_lifts_no_live_fence_and_is_reported(lab, ghost, jump, capsys):
    replica = jumped(lab, jump)
    send_a_late_put(lab, ghost)
    glance(lab, glance(lab, replica, after=MINUTE), after=MINUTE)
    lab.world.settle()
    assert len(lab.world.fences()) == lab.world.land_late_puts() == 1
    assert abs(replica.scrape().value("clock_skew_seconds")) == pytest.approx(abs(jump), abs=2)
    assert any(
        "warning" in line and "clock" in line for line in capsys.readouterr().err.split("\n")
    )


@JUMPS
def test_a_clock_that_jumps_ends_neither_the_cap_nor_a_pause(lab, ghost, command, jump):
    lab.world.leave_ghost("worker-1")
    lab.world.leave_ghost("worker-2")
    command("pause", "--node", "worker-2", "--for", "10m", "--reason", "keep out")
    replica = jumped(lab, jump, max_detaches=1, confirm_after=0)
    lab.remediator(max_detaches=1, confirm_after=0).alert("worker-1", "worker-2").look()
    assert glance(lab, replica, after=MINUTE).held == {"budget": 1, "paused": 1}
    assert len(lab.puts) == 1


@JUMPS
def test_the_lease_of_a_dead_process_whose_clock_had_jumped_ends_on_time(lab, ghost, jump):
    doomed = jumped(lab, jump, confirm_after=0).alert()
    death = lab.sim.after(lambda *_: lab.sim.drop(), method="POST", path="/leases", once=True)
    doomed.run_until(lambda: death.hits)
    lab.sim.clear_faults()
    successor = lab.remediator(confirm_after=0)
    assert glance(lab, successor, after=30).outcomes == {}
    assert glance(lab, successor, after=70).outcomes == {"detached": 1}


@JUMPS
def test_a_storm_seen_by_a_clock_that_jumped_ends_on_time(lab, ghost, jump):
    replica = jumped(lab, jump)
    others = [lab.world.leave_ghost("worker-2") for _ in range(17)]
    lab.clock.sleep(MINUTE)
    assert replica.alert().run(10).held == {"storm": 1}
    for other in others:
        other.vm.remove_disk(other.slot)
    successor = lab.remediator(confirm_after=0)
    assert glance(lab, successor, after=14 * MINUTE).held == {"storm": 1}
    assert glance(lab, successor, after=2 * MINUTE).outcomes == {"detached": 1}


@pytest.mark.parametrize("is_hidden", [False, True])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_fence_outlasts_its_expiry_until_the_stalled_host_answers(
    lab, ghost, restarts, is_hidden
):
    # A plain entry also keeps its fence because it could be ejecting. A hidden one does not.
    if is_hidden:
        ghost.vm.queue_delete(ghost.slot)
    replica = send_a_late_put(lab, ghost)
    stall = lab.sim.proxmox.fail(596, path="/nodes/pve1/.*/status/current")
    if restarts:
        replica = lab.remediator()
    lab.clock.sleep(949)
    replica.run(2 * MINUTE)
    lab.world.settle()
    assert len(lab.world.fences()) == lab.world.land_late_puts() == 1
    stall.clear()
    replica.run(3 * MINUTE)
    lab.world.settle()
    assert ghost.volume in ghost.node.mounts
