"""The short form of `make soak`: each fault once, with Kubernetes simulated too."""

import random

from benchmarks.soak import kubernetes
from benchmarks.soak.checks import await_health, endure, settle, wrongs
from benchmarks.soak.faults import FAULTS
from benchmarks.soak.rig import Plan, running_rig

PLAN = Plan(
    kubernetes=kubernetes.simulated,
    seed=7,
    vms_per_host=1,
    tick=0.1,
    timeout=0.5,
    fault_lasts=0,
    slow_client_stays=0.1,
)


def test_every_fault_shows_and_clears_and_only_ghosts_are_detached(tmp_path):
    with running_rig(PLAN, tmp_path) as rig:
        await_health(rig)
        for fault in random.Random(PLAN.seed).sample(list(FAULTS), len(FAULTS)):
            endure(rig, fault)
        rig.wait_until(lambda: rig.world.removals, "a ghost is detached")
        settle(rig)

        assert wrongs(rig) == []
        assert rig.watches
        assert all(decoy.present for decoy in rig.churn.decoys)
