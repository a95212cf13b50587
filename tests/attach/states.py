"""Each way in which the driver reports an attach that would give a pod the wrong disk, or none.

Each function returns the pod's volume, with the driver about to attach it to worker-1.
"""

NODE = "worker-1"


def pod_comes(world, volume=None):
    volume = volume or world.create_volume()
    world.pod_comes(NODE, volume)
    return volume


def old_disk(world):
    """The driver's unplug fails, and so does the one that its next attach begins with."""
    old = world.attach(NODE)
    old.vm.unplug_fault = "timeout"
    world.detach(old)
    return pod_comes(world)


def only_pending(world):
    world.node(NODE).vm.plug_fails = True
    return pod_comes(world)


def poisoned(world):
    world.fail_unplug(NODE, "poisoned")
    return pod_comes(world)


def poisoned_and_empty(world):
    world.fail_unplug(NODE, "poisoned", entry=False)
    return pod_comes(world)


def dead_entry(world):
    ghost = world.leave_ghost(NODE)
    ghost.vm.qemu.forget(ghost.slot)
    return pod_comes(world, ghost.volume)


def no_hotplug(world):
    world.node(NODE).vm.config["hotplug"] = "usb"
    return pod_comes(world)


def late_device_add(world):
    world.detach(world.plug_late(NODE))
    return pod_comes(world)


def eject_outstanding(world):
    world.fail_unplug(NODE, "eject")
    return pod_comes(world)


def recover(world):
    """QEMU and the guest answer again, and a person has mended `hotplug`."""
    vm = world.node(NODE).vm
    vm.config.pop("hotplug", None)
    vm.qemu_resumes()
    vm.guest_wakes()


# The fault that each is refused for.
STATES = {
    old_disk: "other_disk",
    only_pending: "only_pending",
    poisoned: "other_disk",
    poisoned_and_empty: "only_pending",
    dead_entry: "not_in_qemu",
    no_hotplug: "only_pending",
    late_device_add: "other_disk_open",
    eject_outstanding: "eject",
}
