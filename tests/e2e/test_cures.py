"""Outages that end with no person involved. They share one stack, and strike together."""

from simulator import OPTIONAL_RIGHTS, READ_TOKEN, Disk
from tests.e2e.stack.kube_api import CSI_NODES
from tests.e2e.stack.pipeline import Pipeline
from tests.e2e.stack.waiting import eventually

CURE_SECONDS = 120
ORIGINAL_COUNT = "limit.csi-ghost/original-count"


def test_waiting_pods_get_their_disks_and_a_wedged_node_gets_no_new_ones(site):
    for number in (3, 4, 5, 6):
        site.add_node(f"worker-{number}")
    bystander = site.attach("worker-4")
    resident = site.create_volume()
    assert site.pod_comes("worker-5", resident, insist=False) == "worker-5"
    wedged = site.mounted("worker-5", resident).vm
    waiting = [
        _with_no_entry(site, "worker-1"),
        _with_a_pending_entry(site, "worker-2"),
        _with_an_entry_that_qemu_lacks(site, "worker-3"),
        _in_a_poisoned_slot(site, "worker-4"),
    ]
    wedged.monitor_stuck = True
    assert {site.pod(disk.volume)["status"]["phase"] for disk in waiting} == {"Pending"}
    untouched = site.attachment(bystander)

    site.world.region().grant("Sys.Audit", token=READ_TOKEN)
    site.world.region().grant(*OPTIONAL_RIGHTS)
    settings = site.admin_config(actions=["detach", "reattach", "quarantine", "limit"])
    with Pipeline(
        site,
        exporter_config=[site.proxmox_config(READ_TOKEN), settings],
        remediator_config=[site.proxmox_config(), settings],
    ) as pipeline:
        _play_the_wedged_node(site, "worker-5", resident)
        for disk in waiting:
            site.mounted(disk.node.name, disk.volume, CURE_SECONDS)
            assert disk.node.mounts[disk.volume].volid == disk.volid

        def attempts(action, **labels):
            return pipeline.remediator.value("csi_ghost_actions_total", action=action, **labels)

        eventually(lambda: attempts("reattach", outcome="done") == 4, "each cure is recorded")
        assert attempts("reattach") == 4

    poisoned = waiting[-1]
    assert poisoned.vm.pending == {poisoned.slot: "none,media=cdrom,serial=csi-ghost"}
    assert poisoned.vm.config["boot"] == "order=scsi0"
    assert site.attachment(bystander) == untouched
    assert (site.world.harm(), site.world.mishaps()) == ([], [])


def _play_the_wedged_node(site, name, resident):
    """Every pod prefers this node, so only the count can send one elsewhere."""

    def limit():
        found = site.api.get(f"{CSI_NODES}/{name}")
        original = found["metadata"].get("annotations", {}).get(ORIGINAL_COUNT)
        return found["spec"]["drivers"][0]["allocatable"]["count"], original

    eventually(lambda: limit() == (1, "24"), "the count is down to the attachments", CURE_SECONDS)
    # The other nodes have a fault each, and this volume must not get mixed up in those.
    spare = "worker-6"
    newcomer = site.create_volume()
    assert site.pod_comes(name, newcomer, insist=False, otherwise=spare) == spare
    site.mounted(spare, newcomer)

    # It is tied to the node, as by local storage. The scheduler counts its old attachment against
    # it, so it returns only once that is gone, and then finds its disk still in QEMU.
    site.pod_goes(resident)
    site.pod_comes(name, resident)
    eventually(lambda: site.pod(resident)["status"]["phase"] == "Running", "the resident runs")

    site.world.node(name).vm.qemu_resumes()
    eventually(lambda: limit() == (24, None), "the count returns", CURE_SECONDS)
    latecomer = site.create_volume()
    assert site.pod_comes(name, latecomer, insist=False, otherwise=spare) == name
    site.mounted(name, latecomer)


def _attached_in_vain(site, name):
    node, volume = site.world.node(name), site.create_volume()
    site.pod_comes(name, volume)
    disk = Disk(node, volume, eventually(lambda: node.vm.slot_of(volume.volid), "the driver tries"))
    eventually(lambda: site.attachment(disk)["status"]["attached"], "it reports success")
    return disk


def _with_a_pending_entry(site, name):
    vm = site.world.node(name).vm
    vm.plug_fails = True
    disk = _attached_in_vain(site, name)
    vm.plug_fails = False
    return disk


def _with_no_entry(site, name):
    disk = _with_a_pending_entry(site, name)
    disk.vm.remove_disk(disk.slot)
    return disk


def _with_an_entry_that_qemu_lacks(site, name):
    disk = _with_a_pending_entry(site, name)
    disk.vm.config[disk.slot] = disk.vm.pending.pop(disk.slot)
    return disk


def _in_a_poisoned_slot(site, name):
    """An unplug stalls halfway, and someone deletes the entry again, which frees nothing."""
    old = site.fail_unplug(site.attach(name), "timeout-after")
    old.vm.apply_pending([old.slot])
    disk = _attached_in_vain(site, name)
    assert disk.slot == old.slot
    return disk
