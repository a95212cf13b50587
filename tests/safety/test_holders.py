"""Nothing of ours puts a disk into a second VM, or attaches an old copy of it."""

import pytest

from tests.lab import MINUTE
from tests.safety.acting import held, outcomes, patches, replica, work


@pytest.fixture
def other(lab):
    """A running VM that is no node, on another host."""
    lab.load("healthy")
    lab.grant()
    return lab.world.region().add_vm(900, "rescue", host="pve2")


@pytest.fixture
def shared(lab, other):
    return lab.world.create_volume(zone="", storage="ceph")


@pytest.mark.parametrize("slot", ["scsi1", "virtio1", "sata0"])
def test_a_vm_that_got_the_disk_since_the_last_survey_holds_a_reattach(lab, other, shared, slot):
    lab.world.strand_pod("worker-1", "absent", volume=shared)
    started = replica(lab, "reattach")
    started.look()
    other.add_disk(shared.volid, slot)
    work(lab, started, MINUTE)
    assert (held(started, "reattach"), patches(lab, "volumeattachments")) == (
        {"held_elsewhere"},
        [],
    )
    other.remove_disk(slot)
    assert outcomes(work(lab, started, 12 * MINUTE), "reattach") == {"done": 1}


@pytest.mark.parametrize("was_seen", [True, False])
def test_a_vm_that_cannot_be_read_may_be_a_holder(lab, other, shared, was_seen):
    lab.world.strand_pod("worker-1", "absent", volume=shared)
    started = replica(lab, "reattach")
    if was_seen:
        other.add_disk(shared.volid)
    started.look()
    lab.sim.proxmox.fail(595, path="/900/")
    work(lab, started, 15 * MINUTE)
    assert (held(started, "reattach"), patches(lab, "volumeattachments")) == (
        {"held_elsewhere"},
        [],
    )


def test_a_vm_that_gets_the_disk_half_way_keeps_it_from_being_handed_back(lab, other, shared):
    lab.world.strand_pod("worker-1", "not-in-qemu", volume=shared)
    lab.sim.after(lambda *_: other.add_disk(shared.volid), method="PUT", once=True)
    work(lab, replica(lab, "reattach"), 2 * MINUTE)
    assert [patch["status"]["attached"] for patch in patches(lab, "volumeattachments")] == [True]


def test_a_local_volume_is_not_attached_on_a_host_that_has_an_old_copy(lab, other):
    disk = lab.world.strand_pod("worker-1", "absent")
    disk.vm.migrate("pve2")
    lab.world.region().storage.leave_copy(disk.volid, "pve2")
    started = work(lab, replica(lab, "reattach"), MINUTE)
    assert (held(started, "reattach"), patches(lab, "volumeattachments")) == (
        {"held_elsewhere"},
        [],
    )
    assert "on host pve1, but the VM is on pve2" in lab.ledger["holds"][0]["detail"]


def test_an_undo_reads_every_vm_before_it_plugs_or_prints_the_line(lab, other, shared, command):
    lab.world.leave_ghost("worker-1", volume=shared)
    command("reconcile", "--apply")
    other.add_disk(shared.volid, "virtio1")
    for flags in ((), ("--apply",)):
        run = command("undo", lab.ledger["attempts"][0]["id"], *flags)
        assert (run.status, run.says("VM 900"), run.says("qm set")) == (1, True, False)
    assert len(lab.puts) == 1
