"""What the state machine may do to the cluster, and the moments at which it may do it.

Each event is plain data, so that it can strike between passes or in the middle of one.
"""

from dataclasses import dataclass

from hypothesis import strategies as st

NODES = ("worker-1", "worker-2")
VOLUMES = 3

# Every call of a detach, in order: a method, a path, and which call of that kind in the pass.
MOMENTS = (
    ("GET", "/configmaps/", 1),
    ("GET", "/cluster/resources", 1),
    ("GET", "/pending", 1),
    ("GET", "/volumeattachments$", 1),
    ("GET", "/pods", 1),
    ("GET", "/leases/", 1),
    ("POST|PATCH", "/leases", 1),
    ("POST", "/volumeattachments", 1),
    ("DELETE", "/volumeattachments/", 1),
    ("GET", "/cluster/resources", 2),
    ("GET", "/status/current", 3),
    ("GET", "/volumeattachments$", 2),
    ("GET", "/persistentvolumes", 2),
    ("GET", "/pods", 2),
    ("PATCH", "/configmaps/", 1),
    ("POST|PATCH", "/leases", 2),
    ("PUT", "/config", 1),
    ("PATCH", "/configmaps/", 2),
    ("DELETE", "/volumeattachments/", 2),
    ("PATCH", "/volumeattachments/", 1),
    ("POST|PATCH", "/leases", 3),
    ("POST", "/events", 1),
)
PUT = ("PUT", "/config", 1)


@dataclass(frozen=True)
class Event:
    name: str
    arguments: tuple = ()


def _event(name, *arguments):
    return st.builds(Event, st.just(name), st.tuples(*arguments))


_node = st.sampled_from(NODES)
_volume = st.integers(0, VOLUMES - 1)
_races = _event("pods_return_for_all_ghosts") | _event("ghosts_are_replaced_by_live_disks")
_put_faults = st.one_of(
    _event("unplugs", _node, st.sampled_from(["timeout", "timeout-after", "busy", None])),
    _event("next_put_is_late", _node, st.sampled_from(["begun", "queued"])),
)

CLUSTER_EVENTS = st.one_of(
    _races,
    _event("pod_comes", _node, _volume),
    _event("pod_goes", _node, _volume),
    _event("pods_go_and_leave", st.sampled_from([None, "plain", "plain", "hidden"])),
    _event("actors_step", st.lists(st.integers(0, 65), min_size=1, max_size=12)),
    _event("actors_settle"),
    _event("attachment_is_lost", _node, _volume),
    _event("attachment_is_forced_off", _node, _volume),
    _event("controller_restarts"),
    _event("node_readiness", _node, st.booleans()),
    _event("vm_migrates", _node, st.sampled_from(["pve1", "pve2", "pve3"])),
    _event("vm_lock", _node, st.booleans()),
    _put_faults,
    _event("late_puts_land"),
    _event("time_passes", st.sampled_from([3, 12, 100, 400, 1000])),
)

PROCESS_EVENTS = st.one_of(
    _event("crash"),
    _event("api_error", st.sampled_from([500, 503, 596, "html", "drop"])),
    _event("other_replica_works"),
)


@dataclass(frozen=True)
class Interruption:
    moment: tuple
    after_it_took_effect: bool
    event: Event


# The PUT is where a race costs a database, so it gets far more than its share.
INTERRUPTIONS = st.lists(
    st.one_of(
        st.builds(Interruption, st.sampled_from(MOMENTS), st.booleans(), CLUSTER_EVENTS),
        st.builds(Interruption, st.sampled_from(MOMENTS), st.booleans(), PROCESS_EVENTS),
        st.builds(Interruption, st.just(PUT), st.booleans(), _races | _put_faults | PROCESS_EVENTS),
    ),
    max_size=3,
)


class Cluster:
    """Carries out cluster events on the simulator's world."""

    def __init__(self, world, clock):
        self.world = world
        self._clock = clock
        self.nodes = [world.add_node(name) for name in NODES]
        self.volumes = [world.create_volume() for _ in range(VOLUMES)]
        self.orphan = world.create_volume(with_pv=False)

    def ghosts(self):
        """By the simulator's own knowledge: our disks that no VolumeAttachment accounts for."""
        return [
            (node, volume, slot)
            for node in self.nodes
            for slot, volid in node.vm.disks().items()
            for volume in self.world.volumes
            if volume.volid == volid and not self.world.attachment(node, volume)
        ]

    def eligible_ghosts(self):
        """Those that nothing speaks against, once every fault is over."""
        return [
            (node.name, slot)
            for node, volume, slot in self.ghosts()
            if not self.world.wants(node, volume)
            and slot not in self._claimed_slots(node)
            and not (
                slot in node.vm.pending and (slot in node.vm.config or slot in node.vm.devices)
            )
        ]

    def heal(self):
        self.late_puts_land()
        for node in self.nodes:
            node.vm.unplug_fault = node.vm.late_put = None
            self.vm_lock(node.name, False)
            self.world.set_ready(node, True)
        self.world.settle()

    def _claimed_slots(self, node):
        attachments = filter(None, (self.world.attachment(node, v) for v in self.world.volumes))
        return {f"scsi{a['status'].get('attachmentMetadata', {}).get('lun')}" for a in attachments}

    def pods_return_for_all_ghosts(self):
        for node, volume, _ in self.ghosts():
            if volume is not self.orphan:
                self.pod_comes(node.name, self.world.volumes.index(volume))
        self.world.settle()

    def ghosts_are_replaced_by_live_disks(self):
        for node, _, slot in self.ghosts():
            vm, device = node.vm, node.vm.devices.get(slot)
            if not (vm.file_locked or vm.driver_task or (device and device.mounted)):
                vm.remove_disk(slot)
                self.world.pod_comes(node, self.world.create_volume())
        self.world.settle()

    def pod_comes(self, name, index):
        node, volume = self.world.node(name), self.world.volumes[index]
        if not self.world.wants(node, volume):
            self.world.pod_comes(node, volume)

    def pod_goes(self, name, index):
        self.world.pod_goes(name, self.volumes[index])

    def pods_go_and_leave(self, leftover):
        world = self.world
        for node in self.nodes:
            for volume in list(node.pods):
                world.pod_goes(node, volume)
                world.kubelet.unmount(node, volume)
                world.kubelet.report_in_use(node, volume)
                world.controller.detach(node, volume)
                world.driver.unpublish(node, volume, leave=leftover)

    def actors_step(self, choices):
        for choice in choices:
            if steps := self.world.steps():
                start = choice % len(steps)
                any(step() for step in steps[start:] + steps[:start])

    def actors_settle(self):
        self.world.settle()

    def attachment_is_lost(self, name, index):
        if found := self.world.attachment(name, self.volumes[index]):
            self.world.kubernetes.erase("volumeattachments", found["metadata"]["name"])

    def attachment_is_forced_off(self, name, index):
        volume = self.volumes[index]
        self.world.set_ready(name, False)
        self.world.pod_goes(name, volume)
        self.world.controller.detach(name, volume, force=True)
        self.world.driver.unpublish(name, volume, leave="hidden")

    def controller_restarts(self):
        self.world.controller.restart()

    def node_readiness(self, name, ready):
        self.world.set_ready(name, ready)

    def vm_migrates(self, name, host):
        self.world.node(name).vm.migrate(host)

    def vm_lock(self, name, locked):
        config = self.world.node(name).vm.config
        config.pop("lock", None)
        config.update({"lock": "backup"} if locked else {})

    def unplugs(self, name, fault):
        self.world.node(name).vm.unplug_fault = fault

    def next_put_is_late(self, name, how):
        self.world.node(name).vm.late_put = how

    def late_puts_land(self):
        self.world.land_late_puts()

    def time_passes(self, seconds):
        """The one assumption that we make of Proxmox: no PUT lands over 15 minutes late."""
        if any(self._clock.now() + seconds > put.sent_at + 900 for put in self.world.late_puts):
            self.world.land_late_puts()
        self._clock.sleep(seconds)
