"""When Kubernetes has forgotten disks that are still mounted, none is pulled."""

import pytest

from simulator import fleet
from tests.lab import MINUTE


def forget(world, disk, *, in_use=False):
    """Its attachment and pod vanish, and the guest keeps it mounted, idle."""
    world.lose_attachment(disk)
    world.pod_goes(disk.node, disk.volume)
    if not in_use:
        status = {"volumesInUse": None, "volumesAttached": None}
        world.kubernetes.patch("nodes", disk.node.name, {"status": status})


def forgetful(lab, *counts, in_use=()):
    """A node for each count, with that many forgotten disks. Those `in_use` still list theirs."""
    world = lab.world = lab.sim.load(fleet(len(counts), 0, lab.clock.now))
    for node, count in zip(world.nodes, counts, strict=True):
        for disk in [world.attach(node) for _ in range(count)]:
            forget(world, disk, in_use=node in in_use)
    return world


def assert_storm(lab, ghosts, *nodes):
    assert lab.remediator().alert(*nodes).run(2 * MINUTE).held == {"storm": ghosts}
    assert lab.puts == []


def slow_down(lab):
    """Each call takes 2 s, and three go at a time."""
    lab.sim.proxmox.before(lambda _: lab.clock.sleep(2 / 3))


def test_a_slow_proxmox_does_not_hide_a_storm_from_a_run_on_one_node(lab, command):
    forgetful(lab, *[3] * 24)
    slow_down(lab)
    run = command("reconcile", "--apply", "--node", "worker-1")
    assert run.says("3 storm")
    assert lab.puts == []


def test_nothing_goes_until_a_survey_has_tried_every_node_s_vm(lab):
    """The VMs that are read first show one unattached disk, which is no storm."""
    forgetful(lab, 1, *[0] * 58, 3)
    slow_down(lab)
    assert lab.remediator(confirm_after=0).alert().run(MINUTE).held == {"storm": 1}
    assert lab.puts == []


def test_a_slow_proxmox_only_delays_a_real_ghost(lab):
    lab.world = lab.sim.load(fleet(40, 1, lab.clock.now))
    ghost = lab.world.leave_ghost("worker-1")
    slow_down(lab)
    lab.remediator().alert().run_until(lambda: not ghost.present, limit=40)


def test_an_unreadable_vm_does_not_hide_a_storm(lab):
    forgetful(lab, 2, 3, 15)
    lab.sim.proxmox.fail(595, path="/203/")
    assert_storm(lab, 5, "worker-1", "worker-2")


def test_disks_that_a_node_still_lists_as_in_use_count_towards_a_storm(lab):
    forgetful(lab, 10, 10, 10, in_use=("worker-2", "worker-3"))
    assert_storm(lab, 10)


@pytest.mark.parametrize("volumes", [2, 5])
def test_a_small_cluster_that_forgets_all_its_volumes_is_in_a_storm(lab, volumes):
    forgetful(lab, volumes)
    assert_storm(lab, volumes)


def test_an_unreadable_healthy_vm_does_not_fake_a_storm(lab):
    world = lab.world = lab.sim.load(fleet(2, 2, lab.clock.now))
    for _ in range(20):
        world.attach("worker-2")
    ghosts = [world.leave_ghost("worker-1") for _ in range(6)]
    lab.sim.proxmox.fail(595, path="/202/")
    lab.remediator(max_detaches=6).alert().run(2 * MINUTE)
    assert not any(ghost.present for ghost in ghosts)


def test_ignored_disks_do_not_fake_a_storm(lab):
    world = lab.world = lab.sim.load(fleet(1, 4, lab.clock.now))
    ghost, *ignored = (world.leave_ghost("worker-1") for _ in range(7))
    lab.remediator(ignore={"volumes": [disk.volid for disk in ignored]}).alert().run(2 * MINUTE)
    assert not ghost.present
    assert all(disk.present for disk in ignored)


def test_a_ghost_that_was_written_to_once_is_held_for_an_hour(lab, ghost):
    replica = lab.remediator().alert().run(20)
    ghost.vm.mount(ghost.slot, writing=True)
    lab.clock.sleep(1)
    ghost.vm.mount(ghost.slot)
    assert replica.run(2 * MINUTE).held == {"guest_writing": 1}
    lab.clock.sleep(55 * MINUTE)
    assert replica.run(2 * MINUTE).held == {"guest_writing": 1}
    ghost.vm.devices[ghost.slot].mounted = False  # An unmount would be one more write.
    replica.run(3 * MINUTE)
    assert not ghost.present


def test_an_etcd_restore_is_noticed_and_ends_neither_a_pause_nor_the_cap(lab, command, capsys):
    world = lab.load("healthy")
    ghosts = [world.leave_ghost("worker-1") for _ in range(5)]
    later = [world.create_volume() for _ in range(5)]
    replica = lab.remediator().alert()
    backup = world.kubernetes.backup()
    for volume in later:
        world.attach("worker-1", volume)
    command("pause", "--node", "worker-3", "--reason", "keep out")
    replica.run_until(lambda: not any(ghost.present for ghost in ghosts))
    capsys.readouterr()

    world.kubernetes.restore(backup)
    replica.run(3 * MINUTE)
    assert "restore" in capsys.readouterr().err
    assert (replica.held, len(lab.puts)) == ({"storm": 5}, 5)
    assert replica.scrape().value("ledger_restores_total") == 1
    assert [pause["reason"] for pause in lab.ledger["pauses"]] == ["keep out"]
    successor = lab.remediator().run(MINUTE)
    assert successor.held == {"storm": 5}
    assert successor.scrape().value("budget_remaining") == 0
