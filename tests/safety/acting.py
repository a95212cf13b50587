"""What the tests of reattach, quarantine and limit share."""

from tests.lab import ACTIONS

WAIT = 10


def replica(lab, *actions, node="worker-1", **rules):
    """It has been sent every alert, true or not."""
    started = lab.remediator(**{"actions": list(actions or ACTIONS), "confirm_after": WAIT} | rules)
    assert started.notify_all(node) == 202
    return started


def work(lab, replica, seconds):
    """The driver and the kubelet do their part between passes."""
    end = lab.clock.now() + seconds
    while lab.clock.now() <= end:
        pause = replica.look()
        lab.world.settle_reviews()
        lab.clock.sleep(pause and max(pause, 5))
    return replica


def held(replica, action):
    samples = replica.scrape().select("action_holds", action=action)
    return {sample.labels["reason"] for sample in samples if sample.value}


def outcomes(replica, action):
    samples = replica.scrape().select("actions_total", action=action)
    return {sample.labels["outcome"]: sample.value for sample in samples if sample.value}


def patches(lab, resource):
    return [request.json for request in lab.sim.kubernetes.requests("PATCH", f"/{resource}/")]


def die_at(lab, replica, **match):
    """Nothing that the process sends after this call arrives."""
    hook = lab.sim.after(lambda *_: lab.sim.drop(), once=True, **match)
    replica.run_until(lambda: hook.hits)
    lab.sim.clear_faults()
    replica.service.stop()


def _pause(lab):
    pause = {"scope": {}, "reason": "wait", "by": "test", "since": 0, "until": None}
    lab.change_ledger(pauses=[pause])


def _lose_identity(lab):
    blank = {"spec": {"providerID": None}, "status": {"nodeInfo": {"systemUUID": ""}}}
    node = lab.world.kubernetes.get("nodes", "worker-1")
    lab.world.kubernetes.erase("nodes", "worker-1")
    status = node["status"] | {"nodeInfo": node["status"]["nodeInfo"] | blank["status"]["nodeInfo"]}
    metadata = {"name": "worker-1", "labels": node["metadata"]["labels"]}
    lab.world.kubernetes.create("nodes", {"metadata": metadata, "spec": {}, "status": status})


# By the reason that each must give: what is done to the cluster, or what is set.
OBSTACLES = {
    "storm": lambda lab: lab.change_ledger(storm_seen_at=lab.clock.now()),
    "paused": _pause,
    "unverified_vm": _lose_identity,
    "qemu_unresponsive": lambda lab: setattr(lab.world.vm(201), "monitor_stuck", True),
    "unknown": lambda lab: lab.sim.fail(596, path="/monitor"),
    "node_not_ready": lambda lab: lab.world.set_ready("worker-1", False),
    "vm_locked": lambda lab: lab.world.vm(201).config.update(lock="backup"),
    "vm_protected": lambda lab: lab.world.vm(201).config.update(protection=1),
    "vm_stopped": lambda lab: lab.world.vm(201).stop(apply_pending=False),
    "hotplug_disabled": lambda lab: lab.world.vm(201).config.update(hotplug="0"),
}
RULES = {
    "ignored": {"ignore": {"nodes": ["worker-1"]}},
    "unconfirmed": {"confirm_after": 600},
    "budget": {"max_detaches": 0},
    "dry_run": {"dry_run": True},
}


def assert_holds(lab, action, reason, obstacle=None, actions=None):
    """With that in the way, the action says why and writes nothing."""
    started = replica(lab, *(actions or [action]), **RULES.get(reason, {}))
    lab.sim.proxmox.clear_log()
    lab.sim.kubernetes.clear_log()
    (obstacle or OBSTACLES.get(reason, lambda _: None))(lab)
    for _ in range(4):
        started.look()
        lab.clock.sleep(WAIT / 2)
    assert reason in held(started, action)
    assert (lab.puts, patches(lab, "volumeattachments"), patches(lab, "csinodes")) == ([], [], [])
    return started
