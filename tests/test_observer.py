"""What is read, how often, and why an ordinary attach or detach never shows as a finding."""

import random
import threading
import time
from collections import Counter
from dataclasses import replace

import pytest

from simulator import fleet
from tests.lab import MINUTE, kinds


def reads(lab, what):
    return Counter(int(r.path.split("/")[6]) for r in lab.sim.proxmox.requests("GET", what))


class Churn:
    """Pods that come and go, with the cluster's actors taking a few steps at every API call."""

    def __init__(self, world):
        self.attaches = self.detaches = 0
        self._world = world
        self._random = random.Random(1)
        self._lock = threading.Lock()
        self._pairs = [
            (node, world.create_volume()) for node in world.nodes.values() for _ in range(3)
        ]
        self._busy = set()

    def __call__(self, *_):
        with self._lock:
            for _ in range(self._random.randrange(8)):
                self._advance(*self._random.choice(self._pairs))

    def _advance(self, node, volume):
        world = self._world
        if volume in node.mounts and world.wants(node, volume):
            self.attaches += 1
            world.pod_goes(node, volume)
            return
        steps = [step for step in world.steps() if step.args == (node, volume)]
        self._random.shuffle(steps)
        if not any(step() for step in steps) and not world.wants(node, volume):
            self.detaches += volume in self._busy
            self._busy.add(volume)
            world.pod_comes(node, volume)


def test_a_thousand_ordinary_attaches_and_detaches_publish_no_finding(lab):
    world = lab.world = lab.sim.load(fleet(2, 1, lab.clock.now))
    churn, observer = Churn(world), lab.observer()
    lab.sim.before(churn)
    lab.sim.after(churn)
    refreshes = 0
    while min(churn.attaches, churn.detaches) < 1000:
        report = observer.refresh()
        assert (report.findings, report.unread) == ([], [])
        lab.clock.sleep(1)
        refreshes += 1
    # The churn did fool first looks, or this would prove nothing.
    assert reads(lab, "/pending").total() > 2 * refreshes + 20


def test_a_pod_that_comes_and_goes_between_the_two_reads_of_its_vm_is_no_missing_disk(lab):
    world, observer = lab.load("healthy"), lab.observer()
    observer.refresh()
    disks = []
    volume = world.create_volume()
    lab.sim.before(
        lambda _: disks.append(world.attach("worker-1", volume)), path="/volumeatt", once=True
    )
    lab.sim.after(lambda *_: world.detach(disks[0]), path="/volumeatt", once=True)
    assert observer.refresh().findings == []
    assert reads(lab, "/pending")[201] == 3


def test_a_steady_refresh_reads_each_node_vm_once_and_spreads_the_slower_passes(lab):
    world = lab.world = lab.sim.load(fleet(16, 1, lab.clock.now))
    others = [world.region().add_vm(500 + n, f"other-{n}").vmid for n in range(40)]
    observer = lab.observer()
    observer.refresh()
    lab.sim.proxmox.clear_log()
    for turn in range(1, 41):
        lab.clock.sleep(15)
        before = lab.sim.proxmox.request_count
        observer.refresh()
        assert lab.sim.proxmox.request_count - before == 1 + 16 + 2 + 1 + (turn == 40)
    nodes = range(201, 217)
    assert reads(lab, "/pending") == dict.fromkeys(nodes, 40) | dict.fromkeys(others, 1)
    assert reads(lab, "/status") == dict.fromkeys(nodes, 5)
    assert len(lab.sim.proxmox.requests(path="/access/permissions")) == 1
    assert lab.sim.proxmox.connection_count <= 3


def test_at_most_three_reads_are_in_flight(lab):
    lab.world = lab.sim.load(fleet(12, 1, lab.clock.now))
    three = threading.Barrier(3)
    lab.sim.before(lambda _: three.wait(10), path="/pending")
    lab.scan()
    assert lab.sim.proxmox.peak_concurrency == 3


def test_the_slower_passes_find_what_the_configs_cannot(lab):
    world = lab.load("healthy")
    retired = world.region().add_vm(300, "retired")
    observer = lab.observer()
    observer.refresh()
    del world.vm(201).devices["scsi1"]
    retired.add_disk(world.create_volume().volid)
    lab.clock.sleep(2 * MINUTE)
    assert kinds(observer.refresh()) == ["not_in_qemu"]
    lab.clock.sleep(8 * MINUTE)
    assert kinds(observer.refresh()) == ["not_in_qemu", "stranded"]


def test_a_migrated_vm_is_followed_and_a_new_node_is_read_afresh(lab):
    world, observer = lab.load("healthy"), lab.observer()
    late = world.add_node("worker-4")
    registration = world.kubernetes.get("nodes", "worker-4")
    world.delete_node(late)
    observer.refresh()
    world.vm(201).migrate("pve3")
    world.leave_ghost(late)
    world.kubernetes.create("nodes", registration)
    report = observer.refresh()
    assert (report.vms[0].vm.host, [ghost.node for ghost in report.ghosts]) == (
        "pve3",
        ["worker-4"],
    )


def test_lists_are_paged_and_one_that_fails_part_way_has_failed(lab):
    world = lab.load("crowded-vm")
    world.kubernetes.page_size = 4
    assert len(lab.scan().ghosts) == 10
    lab.sim.after(lambda *_: world.kubernetes.expire_lists(), path="/volumeattachments")
    report = lab.scan()
    assert (report.vms, report.findings) == ([], [])
    assert "410" in report.outage


@pytest.mark.parametrize("path", ["/nodes/pve1/", "/resources"], ids=["host", "region"])
def test_what_hangs_is_no_longer_waited_for_and_comes_back_by_itself(lab, path):
    lab.world = lab.sim.load(fleet(18, 1, lab.clock.now))
    lab.world.add_node("edge-1", region="r2")
    settings = lab.settings()
    impatient = replace(settings.clusters[0], timeout=1)
    observer = lab.observer(replace(settings, clusters=(impatient, settings.clusters[1])))
    observer.refresh()

    with lab.sim.proxmox.hang(path=path) as hang:
        for _ in range(6):
            report = observer.refresh()
            assert (len(report.blind), len(report.vms)) == ((6, 13) if "pve1" in path else (18, 1))
        # Without the probe it would be six calls a refresh for the host, and one for the region.
        assert hang.hits <= (8 if "pve1" in path else 4)
    for _ in range(100):
        if not (report := observer.refresh()).unread:
            break
        time.sleep(0.05)
    assert len(report.vms) == 19


def test_one_vm_that_hangs_for_good_does_not_keep_its_host_dark(lab):
    lab.world = lab.sim.load(fleet(3, 1, lab.clock.now, hosts=1))
    settings = lab.settings()
    observer = lab.observer(replace(settings, clusters=(replace(settings.clusters[0], timeout=1),)))
    lab.sim.hang(path="/203/pending")
    lab.sim.hang(path="/201/pending", once=True)
    for _ in range(600):
        if len((report := observer.refresh()).vms) == 2:
            break
        time.sleep(0.05)
    assert [vm.node for vm in report.blind] == ["worker-3"]
