"""`ghostctl orphans`."""

import pytest

from simulator import DETACH_TOKEN, READ_TOKEN


@pytest.fixture
def volumes(lab):
    """One orphan of each kind."""
    world = lab.load("healthy")
    released, gone = world.create_volume(), world.create_volume()
    world.kubernetes.patch("persistentvolumes", released.pv, {"status": {"phase": "Released"}})
    world.region().storage.delete(gone.volid)
    unnamed = world.create_volume(with_pv=False)
    return {"released": released.volid, "no_volume": gone.volid, "no_pv": unnamed.volid}


def found(answer):
    return {orphan["kind"]: orphan["volume"] for orphan in answer["orphans"]}


def test_it_finds_each_kind_with_size_and_age_and_deletes_nothing(lab, operator, command, volumes):
    lab.grant("revert")
    lab.clock.sleep(3 * 86400)
    answer = operator.ask("orphans")
    assert (answer["status"], len(answer["orphans"]), found(answer)) == (1, 3, volumes)
    result = command("orphans")
    assert result.says("10.7 GB, made 3d ago")
    assert result.says("Another Kubernetes cluster on the same Proxmox may own these")
    assert [write for endpoint in lab.sim.endpoints for write in endpoint.writes()] == []


@pytest.mark.parametrize("name", ["healthy", "directory-storage", "stuck-drain"])
def test_a_sound_cluster_has_none(lab, command, name):
    lab.load(name).create_volume(zone="", storage="iscsi")
    lab.world.create_volume(disk="vm-9999-snapshot-1", with_pv=False)
    lab.grant("revert")
    result = command("orphans")
    assert (result.status, result.says("No orphans.")) == (0, True)


@pytest.mark.parametrize(
    ("token", "grants"),
    [
        (READ_TOKEN, {}),
        (READ_TOKEN, {"/storage": {"Datastore.Audit"}}),
        (DETACH_TOKEN, {"/storage": {"Datastore.Audit"}, "/vms/9999": set()}),
        (DETACH_TOKEN, {"/storage": {"Datastore.Audit"}, "/storage/local-lvm": set()}),
    ],
)
def test_a_token_that_gets_an_empty_list_means_unknown(lab, command, token, grants):
    lab.load("healthy").create_volume(with_pv=False)
    lab.world.region().accounts[token].grants.update(grants)
    result = command("orphans", token=token)
    assert (result.status, result.says("Unknown")) == (3, True)
    assert not result.says("No orphans")
    assert not result.says("no_volume")


def test_released_pvs_are_told_even_where_storage_is_unknown(lab, operator, volumes):
    lab.revoke("revert")
    answer = operator.ask("orphans")
    assert (answer["complete"], found(answer)) == (False, {"released": volumes["released"]})
    assert "proxmox-setup.sh" in answer["commands"][-1]


def test_a_storage_that_lists_nothing_or_fails_loses_no_volume(lab, operator):
    world = lab.load("healthy")
    lab.grant("revert")
    world.region().take_offline("pve2")
    for volid in world.vm(203).disks().values():
        world.region().storage.delete(volid)
    answer = operator.ask("orphans")
    assert (answer["status"], answer["orphans"], len(answer["unread"])) == (3, [], 2)


def test_another_cluster_s_disks_are_shown_with_the_vm_that_has_them(lab, operator):
    lab.load("shared-proxmox")
    lab.grant("revert")
    orphans = operator.ask("orphans")["orphans"]
    assert len(orphans) == 8
    assert all("staging-worker" in orphan["in_vms"][0] for orphan in orphans)


def test_a_volume_that_comes_or_goes_meanwhile_is_no_orphan(lab, operator):
    world = lab.load("healthy")
    lab.grant("revert")
    old = world.create_volume()

    def churn(_):
        world.create_volume()
        world.region().storage.delete(old.volid)
        world.kubernetes.erase("persistentvolumes", old.pv)

    lab.sim.before(churn, path="/content", once=True)
    assert operator.ask("orphans")["orphans"] == []


@pytest.mark.parametrize("features", [{}, {"controllerVmID": 8001}])
@pytest.mark.parametrize("is_visible", [True, False])
def test_a_guest_s_own_disks_are_never_listed(lab, command, features, is_visible):
    world = lab.load("healthy")
    lab.grant("revert")
    world.region().add_template(9999, "golden")
    for disk in ("vm-9999-cloudinit", "vm-9999-disk-1", "vm-201-pvc-by-hand"):
        world.create_volume(disk=disk, with_pv=False)
    if not is_visible:
        world.region().accounts[DETACH_TOKEN].grants["/vms/9999"] = {"VM.Config.Disk"}
    result = command("orphans", features=features)
    assert (result.status, result.says("No orphans.")) == (0, True)


def test_it_goes_by_the_driver_s_own_vm_id(lab, command):
    world = lab.load("healthy")
    lab.grant("revert")
    for disk in ("vm-8001-disk-0", "vm-9999-disk-0"):
        world.create_volume(disk=disk, with_pv=False)
    result = command("orphans", features={"controllerVmID": 8001})
    assert (result.says("vm-8001-disk-0"), result.says("vm-9999-disk-0")) == (True, False)
    world.region().accounts[DETACH_TOKEN].grants["/vms/8001"] = set()
    assert command("orphans", features={"controllerVmID": 8001}).status == 3


@pytest.mark.parametrize("suffix", ["_snap_20260101", "-backup", ".old.raw"])
def test_a_copy_is_called_a_copy(lab, operator, suffix):
    world = lab.load("healthy")
    lab.grant("revert")
    live = world.create_volume().volid.partition(":")[2]
    world.create_volume(disk=live + suffix, with_pv=False)
    (copy,) = operator.ask("orphans")["orphans"]
    assert (copy["kind"], copy["copy_of"]) == ("copy", live)
