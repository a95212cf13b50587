"""States that operators have reported, each with its right result."""

import pytest

from tests.lab import MINUTE, Scrape, kinds


def scrape(lab):
    exporter = lab.exporter()
    exporter.refresher.refresh()
    return Scrape(exporter.metrics())


def left(world):
    return sum(ghost.present for ghost in world.ghosts)


def test_slots_exhausted(lab):
    world = lab.load("slots-exhausted")
    unused = {key: value for key, value in world.vm(201).config.items() if "unused" in key}
    metrics = scrape(lab)
    assert metrics.value("vm_ghost_disks", vmid=201) == 5
    assert metrics.value("vm_free_slots", vmid=201) == 0
    assert metrics.value("vm_attach_limit", vmid=201) == 28
    lab.remediator().alert().run(2 * MINUTE)
    assert left(world) == 0
    assert len(unused) == 3
    assert unused.items() <= world.vm(201).config.items()


def test_crowded_vm(lab):
    world = lab.load("crowded-vm")
    metrics = scrape(lab)
    gauges = ("vm_csi_disks", "vm_volume_attachments", "vm_ghost_disks")
    assert [metrics.value(name, vmid=201) for name in gauges] == [23, 13, 10]
    replica = lab.remediator().alert().run(15 * MINUTE)
    assert (left(world), replica.held) == (5, {"budget": 5})
    replica.run(2 * MINUTE)
    assert left(world) == 0


def test_wedged_unplug(lab):
    world = lab.load("wedged-unplug")
    replica = lab.remediator().alert().run(5 * MINUTE)
    assert (replica.outcomes, replica.held) == ({"failed": 1}, {"backoff": 10})
    assert "qmp command 'query-pci' failed" in lab.events("GhostDetachFailed")[0]["message"]
    assert scrape(lab).value("vm_ghost_disks", vmid=201) == 10
    assert sum(ghost.slot in world.vm(201).default_view() for ghost in world.ghosts) == 10
    assert world.fences() == []


def test_hidden_ghost(lab):
    world = lab.load("hidden-ghost")
    assert scrape(lab).value("disk", slot="scsi3") == 1
    assert lab.remediator().alert().run(2 * MINUTE).outcomes == {"detached": 1}
    assert left(world) == 0


def test_etcd_restored(lab):
    lab.load("etcd-restored")
    replica = lab.remediator().alert("worker-1", "worker-2", "worker-3").run(20 * MINUTE)
    assert replica.held == {"storm": 66}
    assert lab.puts == []


@pytest.mark.parametrize(
    ("name", "findings", "vms"),
    [
        ("vm-destroyed", ["unmapped_node"], 2),
        ("wedged-attach", ["not_in_qemu"], 3),
        ("poisoned-slot", ["half_attached"], 3),
        ("stuck-drain", ["stuck_detaching"], 3),
        ("node-deleted", ["stranded", "unresolved_attachment"], 2),
        ("directory-storage", [], 2),
        ("fqdn-vm", [], 2),
        ("cluster-api", [], 2),
        ("shared-proxmox", [], 3),
        ("healthy", [], 3),
    ],
)
def test_what_is_no_ghost_is_reported_and_never_written_to(lab, name, findings, vms):
    world = lab.load(name)
    report = lab.scan()
    assert kinds(report) == findings
    assert report.unread == []
    assert len(report.vms) == vms
    assert all(
        not vm.doubt and vm.vm.id.vmid == world.node(vm.node.name).vm.vmid for vm in report.vms
    )

    attachments = world.kubernetes.all("volumeattachments")
    lab.remediator().alert(*world.nodes).run(6 * MINUTE)
    assert lab.puts == []
    assert world.kubernetes.all("volumeattachments") == attachments


def test_stuck_drain_carries_the_error(lab):
    lab.load("stuck-drain")
    [finding] = lab.scan().findings
    assert "20m" in finding.detail
    assert "VM is locked (backup)" in finding.detail


def test_slow_attach(lab):
    lab.load("slow-attach")
    assert kinds(lab.scan()) == []
    lab.clock.sleep(2 * MINUTE)
    assert kinds(lab.scan()) == ["stuck_attaching"]
