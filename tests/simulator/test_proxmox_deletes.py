import pytest

TIMEOUT = "VM 201 qmp command 'query-pci' failed - got timeout"
BUSY = "error on hot-unplugging device 'virtioscsi1' - still busy in guest?"


@pytest.fixture
def ghost(world):
    return world.leave_ghost("worker-1", slot="scsi1")


@pytest.mark.parametrize("state", ["plain", "hidden", "pending-add"])
def test_a_delete_removes_a_foreign_volume_and_leaves_no_unused_entry(world, pve, state):
    empty = pve.pending()
    ghost = world.leave_ghost("worker-1", state)
    assert pve.delete(ghost.slot, digest=pve.digest()).json() == {"data": None}
    assert pve.pending() == empty
    assert ghost.slot not in pve.blockstat()
    assert [(removal.slot, removal.volid) for removal in world.removals] == [("scsi1", ghost.volid)]
    assert world.harm() == []


@pytest.mark.parametrize(
    ("fault", "cause", "still_in_qemu"),
    [("timeout", TIMEOUT, True), ("timeout-after", TIMEOUT, False), ("busy", BUSY, False)],
)
def test_a_failed_unplug_leaves_a_pending_delete_that_a_retry_clears(
    vm, ghost, pve, fault, cause, still_in_qemu
):
    vm.unplug_fault = fault
    before = pve.digest()
    reply = pve.delete("scsi1")
    assert (reply.status_code, reply.reason) == (400, "Parameter verification failed.")
    assert reply.json()["errors"] == {"scsi1": f"hotplug problem - {cause}\n"}
    assert pve.pending()["scsi1"]["delete"] == 1
    assert pve.digest() != before
    assert ("scsi1" in pve.blockstat()) == still_in_qemu
    vm.unplug_fault = None
    assert pve.delete("scsi1").ok
    assert not ghost.present


@pytest.mark.parametrize(("old", "word"), [(False, "mismatch"), (True, "missmatch")])
def test_a_stale_digest_is_refused_in_either_generations_words(world, ghost, pve, old, word):
    world.region().old_errors = old
    stale = pve.digest()
    world.attach("worker-1")
    reply = pve.delete("scsi1", digest=stale)
    reason = f"checksum {word} (file change by other user?)"
    assert (reply.status_code, reply.reason) == (500, reason)
    assert reply.json() == ({"data": None} if old else {"data": None, "message": f"{reason}\n"})
    assert ghost.present


@pytest.mark.parametrize(
    ("config", "file_locked", "reason"),
    [
        ({"lock": "backup"}, False, "VM is locked (backup)"),
        ({"protection": 1}, False, "can't remove drive 'scsi1' - protection mode enabled"),
        ({}, True, "can't lock file '/var/lock/qemu-server/lock-201.conf' - got timeout"),
    ],
)
def test_a_refusal_writes_nothing(vm, ghost, pve, config, file_locked, reason):
    vm.config.update(config)
    vm.file_locked = file_locked
    before = pve.digest()
    reply = pve.delete("scsi1")
    assert (reply.status_code, reply.reason) == (500, reason)
    assert pve.digest() == before


def test_an_empty_slot_is_a_200_and_an_unknown_one_a_400(pve):
    assert pve.delete("scsi30").status_code == 200
    assert pve.delete("scsi31").json()["errors"] == {"delete": "unknown option 'scsi31'"}


def test_without_disk_hotplug_a_200_unplugs_nothing(vm, ghost, pve):
    vm.config["hotplug"] = "network,usb"
    assert pve.delete("scsi1").status_code == 200
    assert pve.pending()["scsi1"]["delete"] == 1
    assert "scsi1" in pve.blockstat()


@pytest.mark.parametrize("running", [True, False])
def test_only_a_stopped_vm_applies_other_peoples_pending_changes(world, vm, ghost, pve, running):
    other = world.leave_ghost("worker-1", "hidden")
    if not running:
        vm.stop(apply_pending=False)
    assert pve.delete("scsi1").ok
    assert other.present == running


def test_deleting_a_pending_replacement_takes_both_volumes(world, pve):
    old = world.leave_ghost("worker-1", "hidden")
    new = world.attach("worker-1", slot=old.slot, fail=True)
    assert set(pve.pending()[old.slot]) == {"value", "pending"}
    assert pve.delete(old.slot).ok
    assert {removal.volid for removal in world.removals} == {old.volid, new.volid}


def test_the_boot_disk_cannot_be_unplugged(pve):
    assert "can't unplug bootdisk 'scsi0'" in pve.delete("scsi0").json()["errors"]["scsi0"]


def test_a_begun_put_holds_the_file_lock_until_it_lands(world, vm, ghost, pve):
    vm.late_put = "begun"
    reply = pve.delete("scsi1", digest=pve.digest())
    assert (reply.status_code, reply.content) == (596, b"")
    assert pve.pending()["scsi1"]["delete"] == 1
    assert "can't lock file" in pve.delete("scsi1").reason
    assert world.land_late_puts() == 1
    assert not ghost.present


@pytest.mark.parametrize("changed", [False, True])
def test_a_queued_put_checks_its_digest_when_it_lands(world, vm, ghost, pve, changed):
    vm.late_put = "queued"
    digest = pve.digest()
    assert pve.delete("scsi1", digest=digest).status_code == 596
    assert pve.digest() == digest
    if changed:
        world.attach("worker-1")
    world.land_late_puts()
    assert ghost.present == changed


def test_the_vms_own_volume_becomes_unused_and_the_detach_token_cannot_destroy_it(world, vm, pve):
    slot = vm.add_disk("local-lvm:vm-201-disk-1")
    assert pve.delete(slot).ok
    assert pve.pending()["unused0"] == {"value": "local-lvm:vm-201-disk-1"}
    assert pve.delete("unused0").status_code == 403
    assert world.destroyed == []


def test_force_does_not_destroy_a_foreign_volume(world, ghost, admin):
    assert admin.delete("scsi1", force=1).ok
    assert (ghost.present, world.destroyed) == (False, [])
