"""No work is lost, and none waits for ever behind work that cannot be done."""

import pytest

from simulator import Reply, fleet
from tests.lab import MINUTE


def test_a_slot_that_never_unplugs_does_not_starve_its_neighbours(lab):
    world = lab.load("healthy")
    stuck, *others = (world.leave_ghost("worker-1", slot=f"scsi{n}") for n in range(14, 18))

    def wedge(put):
        stuck.vm.unplug_fault = "timeout" if put.params.get("delete") == stuck.slot else None

    lab.sim.before(wedge, method="PUT")
    replica = lab.remediator(confirm_after=0).alert().run(1)
    lab.clock.sleep(5 * MINUTE)
    replica.run(1)
    assert stuck.present
    assert not any(ghost.present for ghost in others)


def test_a_healthy_ghost_goes_before_failing_vms_are_tried_again(lab):
    world = lab.world = lab.sim.load(fleet(6, 2, lab.clock.now))
    *failing, healthy = (world.leave_ghost(node) for node in world.nodes)
    for ghost in failing:
        ghost.vm.unplug_fault = "timeout"
    replica = lab.remediator(confirm_after=0).alert(*(ghost.node.name for ghost in failing))
    assert replica.run(0).outcomes == {"failed": 5}
    lab.clock.sleep(15 * MINUTE)
    replica.alert(healthy.node.name).run_until(lambda: len(deletes(lab)) > 5)
    assert not healthy.present


def deletes(lab):
    return [put for put in lab.puts if "delete" in put.params]


def assert_nothing_is_left(lab, replica):
    assert (lab.world.fences(), lab.puts, lab.ledger["backoffs"]) == ([], [], [])
    assert replica.scrape().value("budget_remaining") == 5


def test_a_fence_whose_creation_went_unanswered_is_lifted_at_once(lab, ghost):
    lost = lab.sim.drop(after=True, method="POST", path="/volumeattachments", once=True)
    replica = lab.remediator().alert().run_until(lambda: lost.hits).run(10)
    assert_nothing_is_left(lab, replica)
    replica.run(2 * MINUTE)
    assert not ghost.present


def test_a_put_whose_connection_is_refused_costs_no_budget_and_leaves_no_fence(lab, ghost):
    def stop_once_recorded(*_):
        if lab.ledger["attempts"]:
            lab.sim.proxmox.stop()

    hook = lab.sim.kubernetes.after(stop_once_recorded, method="PATCH", path="/configmaps/")
    replica = lab.remediator().alert().run_until(lambda: lab.ledger["attempts"])
    assert replica.outcomes == {"rejected": 1}
    assert_nothing_is_left(lab, replica)
    hook.clear()
    lab.sim.proxmox.start()
    replica.run(3 * MINUTE)
    assert not ghost.present


def test_a_request_outlasts_a_node_that_registers_again(lab, ghost):
    replica, store = lab.remediator().alert().run(10), lab.world.kubernetes
    objects = {resource: store.get(resource, "worker-1") for resource in ("nodes", "csinodes")}
    lab.world.delete_node("worker-1")
    assert replica.run(3).held == {"unknown": 1}
    for resource, old in objects.items():
        store.create(resource, old)
    replica.run(3 * MINUTE)
    assert not ghost.present


def test_a_request_for_a_region_that_is_not_configured_stays_as_unknown(lab, ghost):
    replica = lab.remediator().alert(pve_cluster="r2", vmid=201).run(2 * MINUTE)
    assert (replica.held, len(lab.ledger["requests"])) == ({"unknown": 1}, 1)
    assert ghost.present


@pytest.mark.parametrize("seconds", [1, 5])
def test_a_429_on_the_write_of_an_outcome_is_waited_out(lab, ghost, seconds):
    busy = Reply.too_many_requests(seconds)
    recording = {"method": "PATCH", "path": "/configmaps/", "once": True}
    lab.sim.after(lambda *_: lab.sim.answer(busy, **recording), method="PUT", once=True)
    replica = lab.remediator().alert().run(4 * MINUTE)
    assert 429 in [write.status for write in lab.sim.kubernetes.writes()]
    assert [attempt["outcome"] for attempt in lab.ledger["attempts"]] == ["detached"]
    assert replica.outcomes == {"detached": 1}


def test_a_flood_of_requests_for_one_unreadable_vm_leaves_room_for_a_real_alert(lab):
    def alert(node, vmid, volume):
        labels = {"pve_cluster": "r1", "vmid": vmid, "k8s_node": node, "volume": volume}
        return {"alertname": "CsiGhostDisk", **labels}

    ghost = lab.load("healthy").leave_ghost("worker-2")
    lab.sim.proxmox.fail(595, path="/201/")
    replica = lab.remediator()
    flood = [alert("worker-1", 201, f"local-lvm:vm-9999-pvc-{n:040}") for n in range(2380)]
    for start in range(0, len(flood), 340):
        assert replica.notify(*flood[start : start + 340]) == 202
    assert replica.notify(alert("worker-2", 202, ghost.volid)) == 202
    assert len(lab.ledger["requests"]) < 100
    replica.run(2 * MINUTE)
    assert not ghost.present
