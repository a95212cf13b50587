"""Proxmox's ACLs, the lines that change them, and the driver under its own token."""

import pytest

from simulator import DETACH_TOKEN, DRIVER_TOKEN, READ_TOKEN, PveumError

MONITOR = "pveum role add Monitor --privs Sys.Audit"


@pytest.fixture
def region(world):
    return world.region()


def test_a_role_on_the_same_path_adds_and_one_on_a_deeper_path_replaces(region):
    holders = f"--users ghost@pve --tokens '{READ_TOKEN}' --roles Monitor"
    region.pveum(MONITOR, f"pveum acl modify /vms {holders}; pveum aclmod /vms/202 {holders}")
    token = region.accounts[READ_TOKEN]
    assert token.privileges("/vms/201") == {"VM.Audit", "Sys.Audit"}
    assert token.privileges("/vms/202") == {"Sys.Audit"}
    assert region.accounts[DETACH_TOKEN].privileges("/vms/202") == set()


def test_a_separated_token_has_only_what_its_user_has_too(region):
    region.pveum(MONITOR, f"pveum acl modify /vms -token '{READ_TOKEN}' -role Monitor")
    assert not region.accounts[READ_TOKEN].may("Sys.Audit", "/vms/201")
    region.pveum("pveum acl modify /vms --users ghost@pve --roles=Monitor")
    assert region.accounts[READ_TOKEN].may("Sys.Audit", "/vms/201")
    assert not region.accounts[DETACH_TOKEN].may("Sys.Audit", "/vms/201")


def test_a_pool_adds_to_its_members_and_no_access_beats_it(region, sim, connect):
    region.pveum("""
        pveum role add Read --privs VM.Audit  # a comment
        pveum user add new@pve && pveum user token add new@pve one --privsep 0
        pveum pool add k8s; pveum pool modify k8s --vms 201,202
        pveum acl modify /pool/k8s --users new@pve --roles Read
        pveum acl modify /vms/202 --users new@pve --roles NoAccess
    """)
    client = connect(sim.proxmox, region.accounts["new@pve!one"].authorization)
    expected = {"/pool/k8s": {"VM.Audit": 1}, "/vms/201": {"VM.Audit": 0}}
    assert client.data("/access/permissions") == expected


def test_changing_a_role_changes_the_rights_of_those_who_have_it(region):
    add = "pveum role add CSI --privs Sys.Audit 2>/dev/null"
    driver = region.accounts[DRIVER_TOKEN]
    region.pveum(f"{add} || pveum role modify CSI --privs Sys.Audit --append 1")
    assert driver.privileges("/vms/201") > {"Sys.Audit", "VM.Audit"}
    region.pveum("pveum role modify CSI --privs Sys.Audit")
    assert driver.privileges("/vms/201") == {"Sys.Audit"}


@pytest.mark.parametrize(
    "line",
    [
        "pveum role add CSI --privs VM.Audit",
        "pveum role modify Nosuch --privs VM.Audit",
        "pveum user add ghost@pve",
        "pveum user token add ghost@pve exporter",
        "pveum acl modify /vms --users nobody@pve --roles CSI",
        "pveum acl modify /vms --users ghost@pve --roles Nosuch",
    ],
)
def test_a_line_that_pveum_refuses_fails(region, line):
    with pytest.raises(PveumError):
        region.pveum(line)


def test_a_driver_that_sees_no_vm_attaches_nothing_and_leaves_ghosts(world, region):
    disk = world.attach("worker-1")
    region.pveum(
        "pveum role add Disks --privs VM.Config.Disk",
        "pveum acl modify /vms --users kubernetes-csi@pve --roles Disks",
    )
    world.detach(disk)
    assert (disk.present, world.attachment(disk.node, disk.volume)) == (True, None)
    with pytest.raises(ValueError, match="cannot attach"):
        world.attach("worker-1")
