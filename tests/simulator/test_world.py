import random

import pytest

from simulator import SCENARIOS, fleet, scenario


def census(world):
    """CSI disks of VM 201, and the VolumeAttachments of its node."""
    attachments = world.kubernetes.all("volumeattachments")
    on_node = [found for found in attachments if found["spec"]["nodeName"] == "worker-1"]
    return len(world.vm(201).disks()) - 1, len(on_node)


def test_the_driver_adopts_a_ghost_without_writing(world, vm):
    ghost = world.leave_ghost("worker-1", slot="scsi7")
    digest = vm.digest()
    world.pod_comes("worker-1", ghost.volume)
    world.settle()
    assert world.attachment("worker-1", ghost.volume)["status"]["attachmentMetadata"]["lun"] == "7"
    assert vm.devices["scsi7"].mounted
    assert vm.digest() == digest


def test_a_failed_unplug_makes_a_hidden_ghost_whose_slot_the_driver_reuses(world, vm):
    old = world.attach("worker-1")
    vm.unplug_fault = "timeout"
    world.detach(old)
    assert (census(world), list(vm.deletes)) == ((1, 0), [old.slot])
    vm.unplug_fault = None
    new = world.create_volume()
    world.pod_comes("worker-1", new)
    world.settle()
    assert vm.slot_of(new.volid) == old.slot


def test_no_attachment_appears_while_a_fence_has_its_name(world):
    volume = world.create_volume()
    fence = world.leave_fence("worker-1", volume, expires_in=900)
    world.pod_comes("worker-1", volume)
    world.controller.restart()
    world.settle()
    assert world.attachment("worker-1", volume) is None
    world.kubernetes.patch("volumeattachments", fence, {"metadata": {"finalizers": None}})
    world.settle()
    assert world.attachment("worker-1", volume)["status"]["attached"]


def test_a_node_that_is_not_ready_keeps_its_mounts(world, vm):
    disk = world.attach("worker-1")
    world.set_ready("worker-1", False)
    world.detach(disk)
    assert (census(world), vm.devices[disk.slot].mounted) == ((1, 1), True)


def test_steps_in_any_order_never_leave_a_disk_without_its_attachment(world):
    dice = random.Random(1)
    nodes = [world.node("worker-1"), world.add_node("worker-2")]
    volumes = [world.create_volume() for _ in range(3)]
    disks_seen = 0
    for _ in range(500):
        dice.choice([world.pod_comes, world.pod_goes])(dice.choice(nodes), dice.choice(volumes))
        steps = world.steps()
        for step in dice.sample(steps, len(steps) // 2):
            step()
        held = [(n, v) for n in nodes for v in volumes if n.vm.slot_of(v.volid)]
        assert all(world.attachment(*pair) for pair in held)
        disks_seen += len(held)
    assert disks_seen > 100
    for node in nodes:
        for volume in volumes:
            world.pod_goes(node, volume)
    world.settle()
    assert census(world) == (0, 0)


@pytest.mark.parametrize(
    ("name", "disks", "attachments"),
    [
        ("slots-exhausted", 29, 24),
        ("crowded-vm", 23, 13),
        ("wedged-unplug", 23, 13),
        ("hidden-ghost", 3, 2),
        ("node-deleted", 1, 1),
        ("etcd-restored", 22, 0),
    ],
)
def test_a_scenario_has_the_reported_counts(name, disks, attachments):
    assert census(scenario(name)) == (disks, attachments)


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_is_the_same_every_time(name, clock):
    def state(world):
        digests = [vm.digest() for region in world.regions.values() for vm in region.vms.values()]
        return digests, world.kubernetes.all("volumeattachments")

    assert state(scenario(name, clock)) == state(scenario(name, clock))


def test_a_fleet_lists_consistently_across_pages(sim, kube):
    world = sim.load(fleet(3, 4))
    path = "/apis/storage.k8s.io/v1/volumeattachments"
    first = kube.get(path, limit=7).json()
    world.attach("worker-1")
    rest = kube.get(path, limit=7, **{"continue": first["metadata"]["continue"]}).json()
    assert (len(first["items"]), len(rest["items"])) == (7, 5)
    assert rest["metadata"] == {"resourceVersion": first["metadata"]["resourceVersion"]}
