"""Under a driver that renames disks, no action writes."""

import pytest

from tests.safety.acting import assert_holds

TROUBLES = {
    "detach": lambda world: world.leave_ghost("worker-1"),
    "reattach": lambda world: world.strand_pod("worker-1", "absent"),
    "quarantine": lambda world: world.fail_unplug("worker-1", "poisoned", entry=False),
    "limit": lambda world: world.fail_unplug("worker-1", "poisoned", entry=False),
}


@pytest.mark.parametrize("action", TROUBLES)
def test_it_is_held(lab, action):
    world = lab.load("healthy")
    lab.grant()
    for disk in [world.attach("worker-1") for _ in range(2)]:
        renamed = disk.volid.replace("vm-9999", "vm-201")
        disk.vm.config[disk.slot] = disk.vm.config[disk.slot].replace(disk.volid, renamed)
    TROUBLES[action](world)
    assert_holds(lab, action, "unsupported_driver")
