"""Advice and `can-drain` say what is dangerous, and print no line that would make it so."""

from tests.oncall.operator import assert_cured


def test_disks_in_use_with_no_attachment_are_a_storm_to_explain_as_to_scan(lab, operator):
    world = lab.world
    for name, lost in (("worker-1", 4), ("worker-2", 4), ("worker-3", 3)):
        node = world.add_node(name)
        for _ in range(lost):
            disk = world.attach(node)
            world.pod_goes(node, disk.volume)
            world.lose_attachment(disk)
    for _ in range(5):
        world.attach("worker-3")
    answer = operator.ask("explain", "worker-1")
    assert (operator.ask("scan")["storm"], answer["storm"]) == (True, True)
    assert "drain" not in str(answer["fixes"])


def test_a_controller_left_by_a_dropped_leak_is_said_to_fail_a_migration(lab, operator, command):
    lab.load("slot-poisoned")
    lab.grant("monitor")
    assert command("explain", "worker-1").says("a live migration of this VM fails")
    assert operator.follow("worker-1") is None
    assert_cured(operator)
    warning = "scsi3 has a controller and no disk, so a live migration of this VM fails"
    assert command("can-drain", "worker-1").says(warning)
    lab.world.attach("worker-1", slot="scsi3")
    assert not command("can-drain", "worker-1").says("live migration")
