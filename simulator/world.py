"""A cluster with its actors, and one-line ways to put it in a state."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from simulator import scheduler
from simulator.actors import Controller, Kubelet
from simulator.admission import Admission
from simulator.cluster import FENCE, Cluster, Node, Volume
from simulator.device import LONG_AGO
from simulator.driver import Driver, Leftover
from simulator.resources import Object
from simulator.store import timestamp
from simulator.vm import DiskState, UnplugFault, Vm

Damage = Literal["holds", "poisoned", "eject"]
Stranding = Literal["absent", "pending", "not-in-qemu", "poisoned"]

_CAUSES: dict[Damage, UnplugFault] = {
    "holds": "timeout",
    "poisoned": "timeout-after",
    "eject": "busy",
}


@dataclass(frozen=True)
class Disk:
    """A volume in a slot of a node's VM."""

    node: Node
    volume: Volume
    slot: str

    @property
    def vm(self) -> Vm:
        return self.node.vm

    @property
    def volid(self) -> str:
        return self.volume.volid

    @property
    def attachment_name(self) -> str:
        return self.node.attachment_name(self.volume)

    @property
    def present(self) -> bool:
        """Whether the VM's config still has it in that slot, if only as a pending change."""
        return self.vm.disks().get(self.slot) == self.volid


class World(Cluster):
    def __init__(self, clock: Callable[[], float] = time.time, seed: int = 0) -> None:
        super().__init__(clock, seed)
        self.controller = Controller(self)
        self.driver = Driver(self)
        self.kubelet = Kubelet(self)
        self.ghosts: list[Disk] = []  # those left on purpose; `present` tells if one still is

    def steps(self) -> list[partial[bool]]:
        """Every step that may be due, for a test to call in an order of its own."""
        with self.lock:
            pairs = [(node, volume) for volume in self.volumes for node in volume.nodes]
            return [step for node, volume in pairs for step in self._steps(node, volume)]

    def settle(self) -> None:
        """Let the actors work until none has anything left to do."""
        with self.lock:
            _run_out(self.steps())

    def admit_through(self, webhook: Callable[[Object], Object | None]) -> None:
        """From now on, an attach completes only in `settle_reviews`."""
        self.driver.admission = Admission(self, webhook)

    def settle_reviews(self) -> None:
        """`settle`, with the attaches that wait for the webhook. Do not hold the lock."""
        self.settle()
        while self.driver.admission and self.driver.admission.deliver():
            self.settle()

    def attach(
        self,
        node: Node | str,
        volume: Volume | None = None,
        *,
        slot: str | None = None,
        writing: bool = False,
        ephemeral: bool = False,
        fail: bool = False,
        mount: bool = True,
    ) -> Disk:
        """A live disk, from pod to mount. With `fail` the hot-plug fails and nothing is mounted.

        Unlike the driver left to itself, this does not reuse the slot of a hidden ghost, and no
        webhook is asked.
        """
        with self.lock:
            node = self.node(node)
            volume = volume or self._volume_for(node)
            slot = slot or node.vm.slot_of(volume.volid) or node.vm.empty_slot()
            self.pod_comes(node, volume, ephemeral=ephemeral)
            self.controller.attach(node, volume)
            admission, self.driver.admission = self.driver.admission, None
            self.driver.publish(node, volume, slot=slot, fail=fail)
            self.driver.admission = admission
            self.controller.report_attached(node, volume)
            self.kubelet.report_in_use(node, volume)
            if mount:
                self.kubelet.mount(node, volume, writing=writing)
            if not (found := self.attachment(node, volume)) or not found["status"]["attached"]:
                raise ValueError(f"{volume.volid} cannot attach to {node.name} now")
            return Disk(node, volume, f"scsi{found['status']['attachmentMetadata']['lun']}")

    def detach(self, disk: Disk, *, leave: Leftover | None = None) -> None:
        """The pod goes and the disk follows, unless the driver is to `leave` a ghost."""
        node, volume = disk.node, disk.volume
        with self.lock:
            self.pod_goes(node, volume)
            self.kubelet.unmount(node, volume)
            self.kubelet.report_in_use(node, volume)
            self.controller.detach(node, volume)
            _run_out([partial(self.driver.unpublish, node, volume, leave=leave)])
            if leave:
                self.ghosts.append(disk)

    def leave_ghost(
        self,
        node: Node | str,
        state: DiskState = "plain",
        *,
        volume: Volume | None = None,
        slot: str | None = None,
        orphan: bool = False,
        written_ago: float | None = LONG_AGO,
    ) -> Disk:
        """A disk with no VolumeAttachment and, if an `orphan`, no PV. See `Vm.add_disk`."""
        with self.lock:
            node = self.node(node)
            volume = volume or self._volume_for(node, with_pv=not orphan)
            slot = node.vm.add_disk(volume.volid, slot, state=state, written_ago=written_ago)
            self.ghosts.append(Disk(node, volume, slot))
            return self.ghosts[-1]

    def fail_unplug(
        self, node: Node | str, how: Damage, *, slot: str | None = None, entry: bool = True
    ) -> Disk:
        """A pod comes and goes, and the driver's unplug meets the fault that usually ends `how`.

        The fault is then over, though a slow guest sleeps on until `Vm.guest_wakes`. Without
        `entry`, someone has since deleted the slot again, which cleans only the config.
        """
        with self.lock:
            disk = self.attach(node, slot=slot)
            vm = disk.vm
            usual, vm.unplug_fault = vm.unplug_fault, _CAUSES[how]
            self.detach(disk)
            vm.unplug_fault = None
            if not entry:
                vm.apply_pending([disk.slot])
            vm.unplug_fault = usual
            self.ghosts.append(disk)
            return disk

    def plug_late(self, node: Node | str, volume: Volume | None = None) -> Disk:
        """The driver's plug times out and happens all the same. The entry stays pending only."""
        with self.lock:
            self.node(node).vm.plug_is_late = True
            disk = self.attach(node, volume, mount=False)
            disk.vm.qemu_resumes()
            return disk

    def strand_pod(self, node: Node | str, how: Stranding, *, volume: Volume | None = None) -> Disk:
        """Kubernetes says attached, the guest has no disk, and the pod has never started."""
        with self.lock:
            if how == "poisoned":
                return self.attach(
                    node, volume, slot=self.fail_unplug(node, "poisoned", entry=False).slot
                )
            disk = self.attach(node, volume, fail=how == "pending", mount=False)
            if how == "absent":
                disk.vm.remove_disk(disk.slot)
            elif how == "not-in-qemu":
                disk.vm.qemu.forget(disk.slot)
            return disk

    def schedule(self, volume: Volume) -> Node | None:
        """A pod comes to the first node that the scheduler would allow, or stays unschedulable."""
        with self.lock:
            return scheduler.schedule(self, volume)

    def lose_attachment(self, disk: Disk) -> None:
        """The VolumeAttachment vanishes, as when its finalizer is stripped. The mount stays."""
        self.kubernetes.erase("volumeattachments", disk.attachment_name)

    def leave_fence(self, node: Node | str, volume: Volume, *, expires_in: float) -> str:
        """A fence such as a crashed remediator leaves. Returns its name."""
        node = self.node(node)
        name = node.attachment_name(volume)
        metadata = {
            "name": name,
            "labels": {"app.kubernetes.io/managed-by": "csi-ghost"},
            "annotations": {
                f"{FENCE}/expires-at": timestamp(self.clock() + expires_in),
                f"{FENCE}/volume": volume.volid,
            },
            "finalizers": [f"{FENCE}/hold"],
        }
        csi = {"driver": FENCE, "volumeHandle": volume.handle}
        source = {"inlineVolumeSpec": {"accessModes": ["ReadWriteOnce"], "csi": csi}}
        spec = {"attacher": FENCE, "nodeName": node.name, "source": source}
        with self.lock:
            fence = {"metadata": metadata, "spec": spec, "status": {"attached": False}}
            self.kubernetes.create("volumeattachments", fence)
            self.kubernetes.delete("volumeattachments", name)
        return name

    def _volume_for(self, node: Node, *, with_pv: bool = True) -> Volume:
        return self.create_volume(region=node.vm.region, zone=node.vm.host, with_pv=with_pv)

    def _steps(self, node: Node, volume: Volume) -> list[partial[bool]]:
        steps: list[Callable[[Node, Volume], bool]] = [
            self.controller.attach,
            self.driver.begin_publish,
            self.driver.finish,
            self.driver.publish,
            self.controller.report_attached,
            self.kubelet.report_in_use,
            self.kubelet.mount,
            self.kubelet.unmount,
            self.controller.detach,
            self.driver.begin_unpublish,
            self.driver.unpublish,
        ]
        return [partial(step, node, volume) for step in steps]


def _run_out(steps: list[partial[bool]]) -> None:
    while sum(step() for step in steps):
        pass
