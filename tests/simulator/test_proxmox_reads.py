import pytest

from simulator import DETACH_TOKEN, READ_TOKEN, READER
from tests.simulator.conftest import VM


def listing(client):
    return {row["vmid"]: row for row in client.data("/cluster/resources", type="vm")}


@pytest.mark.parametrize(
    ("state", "in_default", "in_current", "row", "in_qemu"),
    [
        ("plain", True, True, {"value"}, True),
        ("hidden", False, True, {"value", "delete"}, True),
        ("pending-add", True, False, {"pending"}, False),
    ],
)
def test_each_view_shows_its_own_side_of_a_slot(
    world, pve, state, in_default, in_current, row, in_qemu
):
    slot = world.leave_ghost("worker-1", state).slot
    default, current = pve.data(f"{VM}/config"), pve.data(f"{VM}/config", current=1)
    assert (slot in default, slot in current) == (in_default, in_current)
    assert set(pve.pending()[slot]) == row
    assert (slot in pve.blockstat()) == in_qemu
    assert default["digest"] == current["digest"] == pve.digest()


def test_the_drivers_wwn_names_the_slot(world, pve):
    disk = world.attach("worker-1", slot="scsi10")
    options = "backup=0,iothread=1,replicate=0,size=10G,wwn=0x5056432d49443130"
    assert pve.pending()["scsi10"]["value"] == f"{disk.volid},{options}"


def test_the_digest_recurs_with_the_content_and_covers_snapshots(world, vm, pve):
    disk = world.attach("worker-1")
    attached = pve.digest()
    world.detach(disk)
    assert pve.digest() != attached
    world.attach("worker-1", disk.volume)
    assert pve.digest() == attached
    vm.snapshots["nightly"] = {"cores": 2}
    assert pve.digest() != attached


def test_pending_rows_come_in_no_fixed_order(pve):
    assert list(pve.pending()) != list(pve.pending())


def test_write_counters_rise_only_for_a_disk_being_written(world, clock, pve):
    busy, idle = world.attach("worker-1", writing=True), world.attach("worker-1")
    before = pve.blockstat()
    clock.now += 1
    after = pve.blockstat()
    assert after[busy.slot]["wr_operations"] > before[busy.slot]["wr_operations"]
    assert after[idle.slot] == before[idle.slot] | {"idle_time_ns": 10**9}


def test_a_stuck_monitor_loses_blockstat_but_still_says_running(vm, pve):
    vm.monitor_stuck = True
    status = pve.data(f"{VM}/status/current")
    assert "blockstat" not in status
    assert status["qmpstatus"] == "running"


def test_the_listing_has_containers_and_templates(world, pve):
    world.region().add_container(100, "dns")
    world.region().add_template(9000, "base")
    rows = listing(pve)
    assert (rows[100]["type"], rows[9000]["template"], rows[201]["template"]) == ("lxc", 1, 0)
    assert [row["vmid"] for row in pve.data("/nodes/pve1/lxc")] == [100]
    assert {row["vmid"] for row in pve.data("/nodes/pve1/qemu")} == {201, 9000}


def test_a_migrated_vm_does_not_exist_on_its_old_host(vm, pve):
    vm.migrate("pve2")
    reply = pve.get(f"{VM}/pending")
    assert reply.status_code == 500
    assert reply.reason == "Configuration file 'nodes/pve1/qemu-server/201.conf' does not exist"
    assert listing(pve)[201]["node"] == "pve2"


def test_an_offline_hosts_vms_look_alive_for_five_minutes(world, clock, pve, admin):
    world.region().take_offline("pve1")
    reply = pve.get(f"{VM}/pending")
    assert (reply.status_code, reply.content) == (595, b"")
    assert [row["online"] for row in admin.data("/cluster/status")[1:]] == [0, 1, 1]
    clock.now += 299
    assert listing(pve)[201]["status"] == "running"
    clock.now += 1
    assert listing(pve)[201] == {
        "id": "qemu/201",
        "type": "qemu",
        "vmid": 201,
        "node": "pve1",
        "status": "unknown",
    }


def test_a_vm_without_audit_is_silently_left_out(world, pve):
    world.add_node("worker-2", 202)
    world.region().accounts[DETACH_TOKEN].grants["/vms/201"] = set()
    assert list(listing(pve)) == [202]
    assert pve.get(f"{VM}/pending").reason == "Permission check failed (/vms/201, VM.Audit)"
    assert pve.data("/access/permissions", path="/vms/201") == {"/vms/201": {}}
    assert set(pve.data("/access/permissions")) == {"/storage", "/vms"}


def test_the_read_token_cannot_delete(world, sim, connect):
    ghost = world.leave_ghost("worker-1")
    reader = connect(sim.proxmox, world.region().accounts[READ_TOKEN].authorization)
    assert reader.delete(ghost.slot).status_code == 403
    assert ghost.present


def test_a_rotated_token_gets_an_empty_401(world, pve):
    world.region().rotate(DETACH_TOKEN)
    reply = pve.get("/version")
    assert (reply.status_code, reply.reason, reply.content) == (401, "Authentication failed!", b"")


def test_a_ticket_reads_by_cookie_and_writes_only_with_its_csrf_token(world, sim, connect):
    world.region().add_account("csi@pve", {*READER, "VM.Config.Disk"}, secret="sesame")
    user = connect(sim.proxmox, None)
    form = {"username": "csi@pve", "password": "sesame"}
    assert user.send("POST", "/access/ticket", data=form | {"password": "x"}).status_code == 401
    login = user.send("POST", "/access/ticket", data=form).json()["data"]
    user.session.cookies["PVEAuthCookie"] = login["ticket"]
    assert user.get("/version").status_code == 200
    assert user.delete("scsi1").status_code == 401
    user.session.headers["CSRFPreventionToken"] = login["CSRFPreventionToken"]
    assert user.delete("scsi1").status_code == 200


@pytest.mark.parametrize(
    ("path", "query", "status"),
    [
        (f"{VM}/config", {"current": True}, 400),
        (f"{VM}/config", {"timeout": 3}, 400),
        ("/cluster/status", {}, 403),
        ("/nodes/elsewhere/qemu/201/pending", {}, 500),
        ("/nowhere", {}, 501),
    ],
)
def test_a_bad_read_gets_the_status_that_proxmox_gives(pve, path, query, status):
    assert pve.get(path, **query).status_code == status
