"""Old and new replicas overlap in an upgrade. The old code comes from git's history."""

import json
import subprocess
import sys

import pytest

from tests.lab import ACTIONS, LEDGER, MINUTE
from tests.released import extract

# The released store reads each version of the ConfigMap that we wrote. Then it pauses a node.
OLD_REPLICA = """
import json, sys
from pathlib import Path
from types import SimpleNamespace
import msgspec
from csi_ghost.kube.api import Kube
from csi_ghost.settings import load_settings
from remediator import store
from remediator.ledger import Pause
from remediator.scope import Scope

assert Path(store.__file__).is_relative_to(Path.cwd())
for version in json.load(sys.stdin):
    kube = SimpleNamespace(namespace="csi-ghost", get=lambda *_: json.dumps(version).encode())
    print(msgspec.json.encode(store.LedgerStore(kube).read()).decode())
kube = Kube(load_settings([Path(sys.argv[1])], {}).kubernetes)
pause = Pause(Scope(k8s_node="worker-1"), "from the old release", "test", 0, None)
store.LedgerStore(kube).update(lambda ledger: ledger.with_pause(pause))
"""


def stored(lab):
    return lab.world.kubernetes.get(*LEDGER, "csi-ghost")


def use_every_action(lab):
    """A detach that works and one that fails, a missing disk, a leak and a wedged hot-plug."""
    world = lab.load("slot-poisoned")
    lab.grant()
    world.leave_ghost("worker-2")
    world.strand_pod("worker-2", "absent")
    world.leave_ghost("worker-3").vm.unplug_fault = "timeout"
    world.add_node("worker-4").vm.monitor_stuck = True
    versions = []
    lab.sim.kubernetes.after(
        lambda *_: versions.append(stored(lab)), method="PATCH", path="/config"
    )
    replica = lab.remediator(actions=list(ACTIONS), confirm_after=30)
    for _ in range(3):
        replica.notify_all(*world.nodes)
        replica.run(MINUTE)
        world.settle()
    acted = {s.labels["action"] for s in replica.scrape().select("actions_total") if s.value}
    assert acted == set(ACTIONS)
    return replica, list(versions)


@pytest.fixture
def released(tmp_path_factory):
    return extract(tmp_path_factory.mktemp("released"))


def test_the_released_reader_accepts_all_that_we_write_and_its_writes_keep_our_key(lab, released):
    replica, versions = use_every_action(lab)
    journal = stored(lab)["data"]["journal.json"]
    old = subprocess.run(
        [sys.executable, "-c", OLD_REPLICA, lab.config()],
        input=json.dumps(versions),
        cwd=released,
        capture_output=True,
        text=True,
    )
    assert old.returncode == 0, old.stderr
    read = [json.loads(line) for line in old.stdout.splitlines()]
    assert read == [json.loads(version["data"]["ledger.json"]) for version in versions]
    assert {attempt["outcome"] for attempt in read[-1]["attempts"]} == {"detached", "failed"}
    assert stored(lab)["data"]["journal.json"] == journal

    ghost = lab.world.leave_ghost("worker-1", slot="scsi28")
    replica.alert().run(MINUTE)
    assert (ghost.present, "paused" in replica.held) == (True, True)
    assert replica.scrape().value("ledger_restores_total") == 0
