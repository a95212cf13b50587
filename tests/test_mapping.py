"""Which VM is a node's, and when that is certain enough to act on."""

from dataclasses import replace

import pytest

from tests.lab import kinds

OTHER_UUID = "00000000-0000-4000-8000-000000000000"


def mapping(report):
    return {vm.node.name: (str(vm.vm.id), not vm.doubt) for vm in report.vms}


@pytest.mark.parametrize(
    "hints",
    [
        {},
        {"provider_id": "proxmox:///{vmid}"},
        {"provider_id": "proxmox://mistyped/{vmid}"},
        {"provider_id": "k3s://{name}", "node_id": "{name}/{vmid}", "system_uuid": ""},
        {"provider_id": "talos://x", "annotations": {"proxmox.sinextra.dev/instance-id": "201"}},
        {"provider_id": "rke2://{name}"},
        {"provider_id": "proxmox://{uuid}", "system_uuid": ""},
        {"vm_uuid": "", "system_uuid": OTHER_UUID},
    ],
    ids=str,
)
def test_any_one_source_verifies_the_vm(lab, hints):
    lab.world.add_node("worker-1", 201, vm_name="something-else", **hints)
    lab.world.region().add_vm(202, "worker-1")
    assert mapping(lab.scan()) == {"worker-1": ("VM 201 in r1", True)}


@pytest.mark.parametrize(
    ("hints", "why"),
    [
        ({"node_id": "{name}/202"}, "name VMs 201 and 202"),
        ({"system_uuid": OTHER_UUID}, "another uuid"),
        ({"provider_id": "proxmox://r1/999"}, "id 999"),
        ({"provider_id": "", "system_uuid": OTHER_UUID}, "the node's uuid"),
    ],
)
def test_a_doubtful_node_is_observed_only_if_a_vm_has_its_exact_name(lab, hints, why):
    vm = lab.world.add_node("worker-1", 201, **hints).vm
    lab.world.attach("worker-1")
    report = lab.scan()
    assert mapping(report) == {"worker-1": ("VM 201 in r1", False)}
    assert why in report.findings[0].detail
    vm.config["name"] = "worker-10"
    report = lab.scan()
    assert (mapping(report), kinds(report)) == ({}, ["unmapped_node"])


def test_a_restored_copy_with_the_same_uuid_needs_the_nodes_setting(lab):
    lab.world.add_node("worker-1", 201, provider_id="", vm_uuid=OTHER_UUID)
    lab.world.region().add_vm(301, "worker-1", uuid=OTHER_UUID)
    assert kinds(lab.scan()) == ["unmapped_node"]
    settings = lab.settings()
    pinned = replace(settings, clusters=(replace(settings.clusters[0], nodes={"worker-1": 301}),))
    assert mapping(lab.scan(pinned)) == {"worker-1": ("VM 301 in r1", True)}


def test_an_id_that_two_regions_have_is_told_apart_by_uuid(lab):
    for name, region in (("worker-1", "r1"), ("edge-1", "r2")):
        lab.world.add_node(name, 201, region=region, provider_id="", node_id="{name}/{vmid}")
        lab.world.kubernetes.patch("nodes", name, {"metadata": {"labels": None}})
    assert mapping(lab.scan()) == {
        "worker-1": ("VM 201 in r1", True),
        "edge-1": ("VM 201 in r2", True),
    }


def test_a_node_of_a_region_that_is_not_set_does_not_take_a_local_vm_with_its_id(lab):
    lab.world.region().add_vm(201, "unrelated", uuid="")
    lab.world.add_node("edge-1", 201, region="r2")
    settings = lab.settings()
    assert mapping(lab.scan(replace(settings, clusters=settings.clusters[:1]))) == {
        "edge-1": ("VM 201 in r1", False)
    }


def test_an_exporter_per_region_says_nothing_of_the_others(lab):
    lab.load("healthy").leave_ghost(lab.world.add_node("edge-1", 201, region="r2"))
    lab.world.attach("edge-1")
    settings = lab.settings(exporter={"skip_regions": ["r2"]})
    report = lab.scan(replace(settings, clusters=settings.clusters[:1]))
    assert (len(report.vms), report.findings, report.unread) == (3, [], [])


def test_a_node_without_driver_or_vm_is_no_finding(lab):
    lab.load("healthy").add_node("bare-metal", 300, provider_id="", node_id="")
    lab.world.region().remove_vm(300)
    assert lab.scan().findings == []


def test_a_node_that_may_be_on_a_dead_host_is_unknown_rather_than_unmapped(lab):
    lab.load("healthy").add_node("worker-4", host="pve4", provider_id="")
    lab.world.region().take_offline("pve4")
    report = lab.scan()
    assert (report.findings, [vm.node for vm in report.blind]) == ([], ["worker-4"])
