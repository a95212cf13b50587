"""What the demo does with a scenario: which actions it lists, and what happens meanwhile."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from ghostctl.demo.narrator import Narrator
from ghostctl.demo.processes import DemoError, Server
from simulator import Node, World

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


@dataclass(frozen=True)
class Plot:
    actions: tuple[str, ...] = ("detach",)
    play: Callable[[Stage], None] = _clear_ghosts


PLOTS = {
    "missing-disk": Plot(("detach", "reattach"), _reattach),
    "slot-holds": Plot(("detach", "quarantine"), _quarantine),
    "slot-poisoned": Plot(("detach", "quarantine"), _quarantine_until_root_cures_it),
    "slot-eject": Plot(("detach", "quarantine"), _quarantine_until_the_guest_wakes),
    "wedged-hotplug": Plot(("detach", "limit"), _limit),
}
