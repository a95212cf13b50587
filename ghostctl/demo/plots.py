"""What the demo does with a scenario: which actions it lists, and what happens meanwhile."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from csi_ghost.ledger.entries import ATTACH_CHECK
from ghostctl.demo.narrator import Narrator
from ghostctl.demo.processes import DemoError, Server
from simulator import Node, Volume, World, scenario

_LONGEST_WAIT = 90


@dataclass(frozen=True)
class Stage:
    world: World
    narrator: Narrator
    ghosts: Callable[[], list[dict[str, str]]]
    services: tuple[Server, ...]

    @property
    def node(self) -> Node:
        return self.world.node("worker-1")

    def wait_until(self, is_true: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT
        while time.monotonic() < deadline:
            has_happened = is_true()
            self.narrator.catch_up()
            if has_happened:
                return
            for service in self.services:
                if service.process.poll() is not None:
                    raise DemoError(f"the {service.name} stopped: {service.last_words()}")
            time.sleep(0.3)
        raise DemoError(f"gave up after {_LONGEST_WAIT}s of waiting until {what}")

    def wait_for(self, action: str, times: int = 1) -> None:
        self.wait_until(lambda: self.narrator.times_done(action) >= times, f"{action} is done")

    def pod_comes(self, zone: str = "pve1") -> None:
        """The scheduler tries worker-1 first."""
        volume = self.world.create_volume(zone=zone, storage="local-lvm" if zone else "ceph")
        node = self.world.schedule(volume)
        self.world.settle()
        if node is None or volume not in node.mounts:
            raise DemoError("a new pod did not get its disk")
        place = f"{node.vm.slot_of(volume.volid)} of {node.name}"
        self.narrator.tell("cluster", f"a new pod mounts its disk in {place}")


def _clear_ghosts(stage: Stage) -> None:
    stage.wait_until(
        lambda: all(stage.narrator.is_held_for_good(ghost["volume"]) for ghost in stage.ghosts()),
        "every ghost is gone, or held for good",
    )


def _reattach(stage: Stage) -> None:
    [volume] = stage.node.pods.keys() - stage.node.mounts.keys()

    def is_cured() -> bool:
        stage.world.settle()
        return stage.narrator.times_done("reattach") > 0

    stage.wait_until(is_cured, "the driver has attached the disk again")
    if volume not in stage.node.mounts:
        raise DemoError("the waiting pod did not get its disk")
    stage.narrator.tell("cluster", f"the pod of {volume.namespace}/{volume.claim} starts")


def _quarantine(stage: Stage) -> None:
    stage.wait_for("quarantine")
    stage.pod_comes()


def _quarantine_until_the_guest_wakes(stage: Stage) -> None:
    _quarantine(stage)
    stage.node.vm.guest_wakes()
    stage.narrator.tell("cluster", "the guest wakes, and ejects a controller that has no disk")
    stage.wait_until(lambda: not stage.ghosts(), "the ghost is gone")


def _quarantine_until_root_cures_it(stage: Stage) -> None:
    _quarantine(stage)
    [slot] = stage.node.vm.qemu.leaked
    stage.node.vm.drive_del(slot)
    stage.narrator.tell("cluster", f"root frees the leak with `drive_del drive-{slot}`")
    stage.wait_for("quarantine", times=2)


def _limit(stage: Stage) -> None:
    stage.wait_for("limit")
    stage.pod_comes(zone="")
    stage.node.vm.qemu_resumes()
    stage.narrator.tell("cluster", "QEMU answers again")
    stage.wait_for("limit", times=2)
    stage.pod_comes(zone="")


def _fail_an_unplug_with_a_pod_queued(stage: Stage, world: World, label: str) -> Volume:
    node = world.node("worker-1")
    leaving, queued = list(node.mounts)[-1], world.create_volume("data-db-0", "shop")
    slot = node.vm.slot_of(leaving.volid)
    node.vm.unplug_fault = "timeout"
    world.pod_goes(node, leaving)
    world.settle()
    world.pod_comes(node, queued)
    world.settle()
    stage.narrator.tell(
        label,
        f"the unplug of {_claim(leaving)} from {slot} times out, and the driver reports "
        f"{_claim(queued)} as attached in that slot",
        "bold",
    )
    return queued


def _tell_what_is_mounted(stage: Stage, world: World, volume: Volume) -> None:
    device = world.node("worker-1").mounts[volume]
    [owner] = (other for other in world.volumes if other.volid == device.volid)
    disk = "its own disk" if owner == volume else f"the disk of {_claim(owner)}"
    style = "green" if owner == volume else "bold red"
    stage.narrator.tell("cluster", f"the pod of {_claim(volume)} mounts {disk}", style)


def _claim(volume: Volume) -> str:
    return f"{volume.namespace}/{volume.claim}"


def _check_off_then_on(stage: Stage) -> None:
    """The first time is in a copy of the world, which the services do not see."""
    stage.narrator.tell(
        "demo",
        "the attach check judges each attach before a pod may mount it. The same fault comes "
        "twice: in a copy of the cluster with no check, then in this one",
    )
    unchecked = scenario("wrong-disk")
    volume = _fail_an_unplug_with_a_pod_queued(stage, unchecked, "check off")
    _tell_what_is_mounted(stage, unchecked, volume)

    with stage.world.lock:
        volume = _fail_an_unplug_with_a_pod_queued(stage, stage.world, "check on")
        stage.node.vm.monitor_stuck = True
    stage.world.settle_reviews()
    stage.wait_for(ATTACH_CHECK)
    stage.node.vm.qemu_resumes()
    stage.narrator.tell("cluster", "the pod has mounted nothing, and QEMU answers again")

    def has_started() -> bool:
        stage.world.settle_reviews()
        return volume in stage.node.mounts

    stage.wait_until(has_started, "the refusal is cured")
    _tell_what_is_mounted(stage, stage.world, volume)


@dataclass(frozen=True)
class Plot:
    actions: tuple[str, ...] = ("detach",)
    play: Callable[[Stage], None] = _clear_ghosts
    checks_attaches: bool = False


PLOTS = {
    "missing-disk": Plot(("detach", "reattach"), _reattach),
    "slot-holds": Plot(("detach", "quarantine"), _quarantine),
    "slot-poisoned": Plot(("detach", "quarantine"), _quarantine_until_root_cures_it),
    "slot-eject": Plot(("detach", "quarantine"), _quarantine_until_the_guest_wakes),
    "wedged-hotplug": Plot(("detach", "limit"), _limit),
    "wrong-disk": Plot(
        ("detach", "reattach", "quarantine"), _check_off_then_on, checks_attaches=True
    ),
}
