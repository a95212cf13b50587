"""Times the cure of a refused attach on the virtual clock, with Kubernetes simulated too."""

from contextlib import closing
from pathlib import Path

from benchmarks.fleet import LATENCY, VOLUMES_EACH
from csi_ghost.logs import configure_logs
from simulator import Simulator, fleet
from tests.attach import states
from tests.lab import MINUTE, Lab


def seconds_to_cure(vms: int, directory: Path) -> float:
    """A failed unplug, a queued pod, and a QEMU that answers again just after a look.

    Every Proxmox call moves the clock on, as if no two overlapped.
    """
    configure_logs("error", "logfmt")
    with Simulator(log_size=0) as simulator, closing(Lab(simulator, directory)) as lab:
        return _play(lab, vms)


def _play(lab: Lab, vms: int) -> float:
    world = lab.world = lab.sim.load(fleet(vms, VOLUMES_EACH, lab.clock.now))
    lab.grant()
    lab.sim.before(lambda _: lab.clock.sleep(LATENCY), path="/api2/")
    replica = lab.checking()
    replica.look()
    volume, node = states.old_disk(world), world.node(states.NODE)
    world.settle_reviews()
    node.vm.monitor_stuck = True
    pause = replica.run(MINUTE).look()
    if volume in node.mounts:
        raise RuntimeError("the attach was not refused")

    states.recover(world)
    answered_at = lab.clock.now()
    while volume not in node.mounts:
        if lab.clock.now() - answered_at > 10 * MINUTE:
            raise RuntimeError(f"the refusal was not cured: {lab.ledger['holds']}")
        lab.clock.sleep(pause)
        pause = replica.look()
        world.settle_reviews()
    if trouble := [*world.harm(), *world.mishaps()]:
        raise RuntimeError(f"the cure did harm: {trouble}")
    return float(lab.clock.now() - answered_at)
