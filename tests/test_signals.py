"""Each signal's turn, allowance and unknown, and what a survey, a look and an examination read."""

import pytest

from csi_ghost.errors import Unknown
from csi_ghost.proxmox.vms import VmId
from csi_ghost.reading import Reader
from simulator import Reply, fleet
from tests.lab import MINUTE, kinds
from tests.test_observer import reads

WORKER_1 = VmId("r1", 201)


@pytest.fixture
def watching(lab):
    lab.load("healthy")
    with Reader(lab.settings(), lab.clock, watch=True) as reader:
        yield reader


def slow_fleet(lab, vms):
    lab.world = lab.sim.load(fleet(vms, 1, lab.clock.now))
    lab.world.region().slow_down(2, lab.clock.sleep)
    return lab.world


def lists(lab):
    asked = lab.sim.kubernetes.requests("GET")
    return [r for r in asked if "watch" not in r.query and r.query.get("limit") != "1"]


def test_the_released_token_is_never_used_to_ask_the_monitor_or_the_agent(lab):
    lab.load("hidden-ghost")
    observer = lab.observer()
    observer.refresh()
    [vm, *_] = observer.look({WORKER_1}).vms
    assert (vm.monitor, vm.mounts) == (None, None)
    assert lab.sim.proxmox.requests(path="/monitor|/agent") == []


def test_a_right_that_is_granted_later_is_used_without_a_restart(lab):
    world, observer = lab.load("healthy"), lab.observer()
    observer.refresh()
    world.fail_unplug("worker-1", "poisoned", entry=False)
    lab.grant("monitor")
    lab.clock.sleep(10 * MINUTE)
    assert kinds(observer.refresh()) == ["damaged_slot"]


def test_a_monitor_that_refuses_a_token_with_sys_audit_is_off_and_not_unknown(lab):
    """As on Proxmox 8, which wants VM.Monitor."""
    lab.load("healthy")
    lab.grant("monitor")
    refusal = {"data": None, "message": "Permission check failed (/vms/201, VM.Monitor)\n"}
    lab.sim.answer(Reply.of(refusal, 403), path="/monitor")
    report = lab.scan()
    assert (report.vms[0].monitor, report.unread) == (None, [])


def test_the_monitor_is_asked_one_call_at_a_time_and_never_of_a_silent_qemu(lab):
    world, observer = lab.load("healthy"), lab.observer()
    lab.grant()
    asking, at_once = [], []
    lab.sim.before(lambda r: (asking.append(r), at_once.append(len(asking))), path="/monitor")
    lab.sim.after(lambda *_: asking.pop(), path="/monitor")
    observer.refresh()
    assert at_once == [1] * 9
    world.vm(201).monitor_stuck = True
    lab.sim.proxmox.clear_log()
    lab.clock.sleep(10 * MINUTE)
    observer.refresh()
    observer.look({WORKER_1})
    assert lab.sim.proxmox.requests(path="/201/(monitor|agent)") == []


def test_a_leak_that_is_gone_two_seconds_later_is_not_believed(lab):
    disk = lab.load("healthy").fail_unplug("worker-1", "poisoned", entry=False)
    lab.grant("monitor")
    began = lab.clock.now()

    def finish_the_detach(_):
        if lab.clock.now() >= began + 2 and disk.vm.qemu.leaked:
            disk.vm.drive_del(disk.slot)

    lab.sim.before(finish_the_detach, path="/201/monitor")
    assert lab.observer().look({WORKER_1}).vms[0].damage == {}
    assert len(lab.sim.proxmox.requests(path="/monitor")) == 6


def test_a_leak_that_only_the_second_read_shows_is_unknown(lab):
    world = lab.load("healthy")
    world.fail_unplug("worker-1", "poisoned", entry=False)
    lab.grant("monitor")
    began = lab.clock.now()

    def fail_another(_):
        if lab.clock.now() >= began + 2 and len(world.vm(201).qemu.leaked) == 1:
            world.fail_unplug("worker-1", "poisoned", slot="scsi20", entry=False)

    lab.sim.before(fail_another, path="/201/monitor")
    assert "differ" in lab.observer().look({WORKER_1}).vms[0].monitor.cause


def test_the_agent_gives_mounts_or_unknown_or_nothing_where_it_is_not_set_up(lab):
    world = lab.load("healthy")
    lab.grant("agent")
    world.vm(202).agent_running = False
    del world.vm(203).config["agent"]
    report = lab.observer().look({VmId("r1", vmid) for vmid in (201, 202, 203)})
    mounted, down, absent = (vm.mounts for vm in report.vms)
    assert report.vms[0].csi_slots <= mounted.keys()
    assert (isinstance(down, Unknown), absent, report.unread) == (True, None, [])
    assert "qm set 202 --agent 0" in down.fix


def test_statuses_that_a_slow_round_leaves_over_go_first_in_the_next(lab):
    slow_fleet(lab, 24)
    observer = lab.observer()
    observer.refresh()
    lab.sim.proxmox.clear_log()
    for _ in range(24):
        lab.clock.sleep(2 * MINUTE)
        before = reads(lab, "/status")
        assert observer.refresh(deadline=0.1).unread == []
        assert 0 < (reads(lab, "/status") - before).total() < 12
        if len(reads(lab, "/status")) == 24:
            break
    assert list(reads(lab, "/status").values()).count(1) >= 21
    assert len(reads(lab, "/status")) == 24


def test_suspects_are_read_first(lab):
    world = lab.world = lab.sim.load(fleet(12, 1, lab.clock.now))
    for node in ("worker-10", "worker-11", "worker-12"):
        world.leave_ghost(node)
    observer = lab.observer()
    observer.refresh()
    lab.sim.proxmox.clear_log()
    observer.refresh()
    assert next(iter(reads(lab, "/pending"))) in (210, 211, 212)


@pytest.mark.parametrize("provider_id", ["proxmox://{region}/{vmid}", ""], ids=["id", "uuid"])
def test_a_vm_replaced_under_the_same_id_is_mapped_at_the_next_refresh(lab, provider_id):
    world, observer = lab.load("healthy"), lab.observer()
    world.region().add_vm(300, "spare")
    observer.refresh()
    world.region().remove_vm(300)
    node = world.add_node("worker-4", 300, vm_name="spare", provider_id=provider_id)
    world.leave_ghost(node)
    assert [(f.kind, f.node) for f in observer.refresh().findings] == [("ghost", "worker-4")]


def test_a_ghost_that_only_a_lagging_watch_shows_is_not_published(lab, watching):
    watching.refresh()
    lab.world.kubernetes.lag()
    lab.world.attach("worker-1")
    assert watching.refresh().findings == []


def test_a_standing_finding_costs_no_list(lab, watching):
    lab.world.leave_ghost("worker-1")
    watching.refresh()
    lab.sim.kubernetes.clear_log()
    for _ in range(4):
        lab.clock.sleep(15)
        assert kinds(watching.refresh()) == ["ghost"]
    assert lists(lab) == []


def test_an_account_that_may_not_list_pods_loses_only_their_names(lab, watching):
    lab.world.kubernetes.denied |= {("list", "pods"), ("watch", "pods")}
    lab.world.strand_pod("worker-1", "absent")
    for _ in range(3):
        report = watching.refresh()
        assert (kinds(report), report.unread, report.pods) == (["missing_disk"], [], {})
    assert len(lab.sim.kubernetes.requests(path="/pods")) == 1


def test_a_survey_goes_on_where_it_was_cut_off_and_counts_a_failure_as_tried(lab):
    slow_fleet(lab, 24)
    lab.sim.fail(595, path="/203/")
    observer, since = lab.observer(), lab.clock.uptime()
    observer.survey(since, 3)
    assert 12 <= len(observer.untried(since)) < 24
    while observer.untried(since):
        report = observer.survey(since, 3)
    assert reads(lab, "/pending") == dict.fromkeys(range(201, 225), 1)
    assert [vm.vmid for vm in report.blind] == [203]


def test_a_drain_since_the_configs_were_read_is_no_storm(lab):
    world = lab.world
    node = world.add_node("worker-1")
    disks = [world.attach(node) for _ in range(3)]
    observer, since = lab.observer(), lab.clock.uptime()
    observer.survey(since, 10)
    for disk in disks:
        world.detach(disk)
    assert not observer.survey(since, 10).is_storm


def test_a_look_reads_no_other_vm(lab):
    lab.load("hidden-ghost")
    assert kinds(lab.observer().look({WORKER_1})) == ["ghost"]
    assert reads(lab, "/qemu/") == {201: 2}


@pytest.mark.parametrize("provider_id", ["proxmox://{region}/{vmid}", ""], ids=["id", "uuid"])
def test_examining_a_node_reads_and_reports_only_its_vm(lab, provider_id):
    world = lab.load("hidden-ghost")
    world.leave_ghost(world.add_node("worker-4", 204, provider_id=provider_id))
    report = lab.observer().examine(["worker-4"])
    assert [(f.kind, f.node) for f in report.findings] == [("ghost", "worker-4")]
    assert (report.blind, report.unread, list(reads(lab, "/qemu/"))) == ([], [], [204])
    assert len(lab.sim.kubernetes.requests(path="/volumeattachments")) == 1


def test_examining_finds_a_vm_that_only_its_uuid_gives_away(lab):
    world = lab.load("healthy")
    world.leave_ghost(world.add_node("worker-4", 204, provider_id="", vm_name="other"))
    assert kinds(lab.observer().examine(["worker-4"])) == ["ghost"]


def test_a_privilege_is_asked_about_once_in_minutes(lab):
    lab.load("healthy")
    observer = lab.observer()
    assert observer.may("r1", "VM.Config.Disk", "/vms/201") is True
    lab.grant("placeholder")
    assert observer.may("r1", "VM.Config.CDROM", "/vms/201") is False
    lab.clock.sleep(3 * MINUTE)
    assert observer.may("r1", "VM.Config.CDROM", "/vms/201") is True
