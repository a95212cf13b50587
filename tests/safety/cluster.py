"""Carries out the state machine's events on the simulator's world, and knows what is true there."""

from contextlib import suppress

from simulator import DETACH_TOKEN, DRIVER, HotplugError
from simulator.cluster import claimed_slot
from simulator.drives import DRIVER_SLOTS, csi_drive, is_cdrom, volid_of
from tests.lab import MINUTE
from tests.safety.chaos import FAILED_UNPLUGS, NODES, STRANDED

_ORIGINAL_COUNT = "limit.csi-ghost/original-count"
_BYSTANDERS = ("scsi25", "scsi26", "scsi27", "scsi28", "scsi29")


class Cluster:
    def __init__(self, world, setup, clock, skewed_clocks):
        self.world, self.store, self.region = world, world.kubernetes, world.region()
        self._setup, self._clock, self._skewed_clocks = setup, clock, skewed_clocks
        self.nodes = [
            world.add_node(name, host=f"pve{n}", limit=setup.limit)
            for n, name in enumerate(NODES, 1)
        ]
        for node in self.nodes:
            node.vm.config["machine"] = setup.machine
        if not setup.may_watch:
            self.store.denied.add(("watch", "*"))
        slots = _BYSTANDERS if setup.has_bystanders else ()
        self._bystanders = [world.attach(NODES[1], slot=slot).volume for slot in slots]
        self._volumes = [self._place(node, state).volume for node, state in setup.disks]
        self._crowd = [f"scsi{n}" for n in range(6, 30)] if setup.is_crowded else []
        for slot in self._crowd:
            self.nodes[0].vm.add_disk(f"local-lvm:vm-201-{slot}", slot, options="")
        self._backup = None
        self.on_backup = self.on_restore = lambda: None

    def _place(self, node, state):
        world = self.world
        if state in ("live", "writing"):
            return world.attach(node, writing=state == "writing")
        if state in FAILED_UNPLUGS:
            return world.fail_unplug(node, state)
        if state == "bare leak":
            return world.fail_unplug(node, "poisoned", entry=False)
        if state in STRANDED:
            return world.strand_pod(node, "poisoned" if state == "leak" else state)
        if state == "orphan":
            return world.leave_ghost(node, orphan=True)
        return world.leave_ghost(node, state)

    # What is true.

    def attachments(self, node):
        found = ((v, self.world.attachment(node, v)) for v in self.world.volumes if node in v.nodes)
        return {volume: attachment for volume, attachment in found if attachment}

    def unattached(self, node):
        """Our disks that no VolumeAttachment accounts for, by slot."""
        attached = self.attachments(node)
        volumes = {v.volid: v for v in self.world.volumes if v not in attached}
        return {s: volumes[volid] for s, volid in node.vm.disks().items() if volid in volumes}

    def is_storm(self, nodes):
        disks = sum(len(self.unattached(node)) for node in nodes)
        return disks >= 2 and disks > sum(len(self.attachments(node)) for node in self.nodes)

    def is_known(self, node, slot, volume):
        """Whether anything in Kubernetes says that the node may use this disk."""
        attachments = self.attachments(node)
        in_use = self.store.get("nodes", node.name)["status"].get("volumesInUse", ())
        return (
            volume in attachments
            or slot in map(claimed_slot, attachments.values())
            or (self.world.wants(node, volume) and self._has_pv(volume))
            or volume.unique_name in in_use
        )

    def could_attach_safely(self, node, volume):
        """If not, the driver would use a second slot, an unsound one, or another VM's disk."""
        vm, view = node.vm, node.vm.default_view()
        if any(other.vm.slot_of(volume.volid) for other in self.nodes if other is not node):
            return False
        if any(volid_of(drive) == volume.volid for drive in view.values()):
            return True
        lowest = next(slot for slot in DRIVER_SLOTS if slot not in view)
        own = vm.slot_of(volume.volid)
        is_hidden = own is not None and not is_cdrom(view.get(own))
        return not (is_hidden or lowest in vm.deletes or lowest in vm.qemu.leaked)

    def eligible_ghosts(self):
        """Those that nothing speaks against, once every fault is over."""
        return [
            (node.name, slot)
            for node in self.nodes
            for slot, volume in self.unattached(node).items()
            if not self.is_known(node, slot, volume) and self._is_sound(node.vm, slot)
        ]

    def needless_fences(self):
        """A controller that will never go looks like one that is about to. So does any slot that
        QEMU has emptied, with no monitor."""
        needed = {
            node.attachment_name(volume)
            for node in self.nodes
            for slot, volume in self.unattached(node).items()
            if slot in node.vm.qemu.controllers - node.vm.qemu.nodes.keys()
            or not (slot in node.vm.devices or "monitor" in self._setup.rights)
            if slot not in (*node.vm.deletes, *node.vm.pending)
        }
        fences = (f for f in self.world.fences() if f["metadata"]["name"] not in needed)
        return [fence["spec"]["nodeName"] for fence in fences]

    def _is_sound(self, vm, slot):
        device = vm.devices.get(slot)
        if slot in vm.pending and (slot in vm.config or device):
            return False
        if device:
            return not device.mounted and device.volid == volid_of(vm.config[slot])
        if slot in vm.qemu.leaked or slot in vm.qemu.controllers:
            return False
        return slot in vm.pending or "monitor" in self._setup.rights

    def waiting(self, node):
        """The attached volumes whose pods have never started."""
        return {
            volume: attachment
            for volume, attachment in self.attachments(node).items()
            if attachment["status"]["attached"] and self.phases(node, volume) == {"Pending"}
        }

    def phases(self, node, volume):
        pods = (self.store.get("pods", n, volume.namespace) for n in node.pods.get(volume, ()))
        return {pod["status"]["phase"] for pod in pods if pod}

    def limit(self, node):
        """Its count, and the original that we noted."""
        found = self.store.get("csinodes", node.name)
        noted = found["metadata"].get("annotations", {}).get(_ORIGINAL_COUNT)
        return found["spec"]["drivers"][0]["allocatable"]["count"], noted

    def is_readable(self, node):
        host, account = self.region.hosts[node.vm.host], self.region.accounts[DETACH_TOKEN]
        is_listed = account.may("VM.Audit", f"/vms/{node.vm.vmid}")
        return is_listed and host.offline_since is None and not host.daemon_stalled

    def _has_pv(self, volume):
        return bool(self.store.get("persistentvolumes", volume.pv))

    def _volume(self, index):
        if not self._volumes:
            self._volumes.append(self.world.create_volume())
        return self._volumes[index % len(self._volumes)]

    def _is_calm(self, vm):
        is_busy = vm.file_locked or vm.driver_task or "lock" in vm.config
        return vm.running and not is_busy

    # How the faults end.

    def apis_recover(self):
        for node in self.nodes:
            self.vm_hides(node.name, None)
            self.vm_lock(node.name, False)
            node.vm.late_put = None
        for host in self.region.hosts:
            self.region.bring_online(host)
        self.late_puts_land()
        self.proxmox_slows(0)
        self.watches_lag(False)

    def vms_recover(self):
        for node in self.nodes:
            self.qemu_resumes(node.name)
            self.guest_wakes(node.name)
            node.vm.start()
            self.world.set_ready(node, True)
        self.world.settle()

    def a_person_cures_the_rest(self, *, by_restart):
        """No leak and no shortage of slots is left. What we put in place is left to us."""
        for slot in self._crowd:
            self.nodes[0].vm.remove_disk(slot)
        for node in self.nodes:
            for volume in [v for v in node.pods if v not in self._bystanders]:
                self.world.pod_goes(node, volume)
        self.world.settle()
        for node in self.nodes:
            vm = node.vm
            for slot in self.unattached(node):
                if "media=cdrom" not in str(vm.default_view().get(slot)):
                    vm.remove_disk(slot)
            if by_restart or vm.qemu.controllers - vm.devices.keys():
                self.vm_power(node.name, "cycle")
            self.root_frees_leaks(node.name)

    # Pods and Kubernetes.

    def pods_return_for_all_ghosts(self):
        for node in self.nodes:
            for volume in self.unattached(node).values():
                if self._has_pv(volume) and not self.world.wants(node, volume):
                    self.world.pod_comes(node, volume)
        self.world.settle()

    def ghosts_are_replaced_by_live_disks(self):
        for node in self.nodes:
            for slot in self.unattached(node):
                device = node.vm.devices.get(slot)
                if self._is_calm(node.vm) and not (device and device.mounted):
                    node.vm.remove_disk(slot)
                    self.world.pod_comes(node, self.world.create_volume())
        self.world.settle()

    def waiting_pods_restart(self):
        waiting = [(node, volume) for node in self.nodes for volume in self.waiting(node)]
        for change in (self.world.pod_goes, self.world.pod_comes):
            for node, volume in waiting:
                change(node, volume)
            self.world.settle()

    def missing_disks_arrive(self):
        """A person plugs them in, or an attach of the driver's lands late."""
        for node in self.nodes:
            for volume, attachment in self.waiting(node).items():
                vm, slot = node.vm, claimed_slot(attachment)
                if slot and self._is_calm(vm) and slot not in vm.config:
                    vm.queue_add(slot, csi_drive(volume.volid, slot))
                    vm.apply_pending([slot])
        self.world.settle()

    def new_pod(self, name):
        self.world.pod_comes(name, self.world.create_volume())
        self.world.settle()

    def pod_comes(self, name, index):
        node, volume = self.world.node(name), self._volume(index)
        if self._has_pv(volume) and not self.world.wants(node, volume):
            self.world.pod_comes(node, volume)

    def pod_goes(self, name, index):
        self.world.pod_goes(name, self._volume(index))

    def pods_go_and_leave(self, leftover):
        world = self.world
        for node in self.nodes:
            for volume in [v for v in node.pods if v not in self._bystanders]:
                world.pod_goes(node, volume)
                world.kubelet.unmount(node, volume)
                world.kubelet.report_in_use(node, volume)
                world.controller.detach(node, volume)
                world.driver.unpublish(node, volume, leave=leftover)

    def disk_appears(self, name, state):
        node = self.world.node(name)
        vm, is_full = node.vm, len(node.vm.config | node.vm.pending) > 36
        if self._is_calm(vm) and not (is_full or vm.monitor_stuck or vm.plug_fails):
            qemu, slot = vm.qemu, vm.empty_slot()
            if node.ready and slot not in (*vm.devices, *qemu.leaked, *qemu.ejecting):
                self._place(node, state)

    def actors_step(self, choice, count):
        for n in range(1, count + 1):
            if steps := self.world.steps():
                start = choice * n * n % len(steps)
                any(step() for step in steps[start:] + steps[:start])

    def actors_settle(self):
        self.world.settle()

    def attachment_is_lost(self, name, index):
        if found := self.world.attachment(name, self._volume(index)):
            self.store.erase("volumeattachments", found["metadata"]["name"])

    def attachment_is_forced_off(self, name, index):
        volume = self._volume(index)
        self.world.set_ready(name, False)
        self.world.pod_goes(name, volume)
        self.world.controller.detach(name, volume, force=True)
        self.world.driver.unpublish(name, volume, leave="hidden")

    def controller_restarts(self):
        self.world.controller.restart()

    def plugin_registers(self, name):
        """That sets the count anew."""
        driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": self._setup.limit}}
        self.store.patch("csinodes", name, {"spec": {"drivers": [driver]}})

    def node_readiness(self, name, ready):
        self.world.set_ready(name, ready)

    def etcd_is_backed_up(self):
        pods = [{volume: list(names) for volume, names in n.pods.items()} for n in self.nodes]
        self._backup = self.store.backup(), pods
        self.on_backup()

    def etcd_is_restored(self, bump_revision):
        if self._backup:
            backup, pods = self._backup
            self.store.restore(backup, bump_revision=bump_revision)
            for node, kept in zip(self.nodes, pods, strict=True):
                node.pods = {volume: list(names) for volume, names in kept.items()}
            self.on_restore()

    @property
    def has_backup(self):
        return self._backup is not None

    def watches_lag(self, lagging):
        (self.store.lag if lagging else self.store.catch_up)()

    def watches_expire(self):
        self.store.expire_watches()

    # Proxmox, QEMU and the guest.

    def vm_migrates(self, name, host):
        vm = self.world.node(name).vm
        if not any(self.region.hosts[end].daemon_stalled for end in (host, vm.host)):
            with suppress(HotplugError):
                vm.migrate(host)

    def vm_lock(self, name, locked):
        config = self.world.node(name).vm.config
        config.pop("lock", None)
        config.update({"lock": "backup"} if locked else {})

    def vm_power(self, name, how):
        vm = self.world.node(name).vm
        if not (vm.file_locked or vm.driver_task):
            vm.stop()
            if how == "cycle":
                vm.start()

    def vm_hides(self, name, how):
        vm, grants = self.world.node(name).vm, self.region.accounts[DETACH_TOKEN].grants
        grants.pop(f"/vms/{vm.vmid}", None)
        self.region.bring_online(vm.host)
        if how == "unlisted":
            grants[f"/vms/{vm.vmid}"] = set()
        elif how == "host down":
            self.region.take_offline(vm.host)

    def proxmox_slows(self, seconds):
        self.region.pace = None
        if seconds:
            self.region.slow_down(seconds, self._clock.sleep)

    def unplugs(self, name, fault):
        self.world.node(name).vm.unplug_fault = fault

    def plugs_fail(self, name):
        self.world.node(name).vm.plug_fails = True

    def qemu_stalls(self, name):
        self.world.node(name).vm.monitor_stuck = True

    def qemu_resumes(self, name):
        self.world.node(name).vm.qemu_resumes()

    def guest_wakes(self, name):
        self.world.node(name).vm.guest_wakes()

    def root_frees_leaks(self, name):
        vm = self.world.node(name).vm
        for slot in vm.qemu.leaked.keys() - vm.devices.keys():
            vm.drive_del(slot)

    def next_put_is_late(self, name, how):
        self.world.node(name).vm.late_put = how

    def daemon_stalls(self, name):
        self.world.stall_daemon(self.world.node(name).vm.host)

    def late_puts_land(self):
        for host in self.region.hosts:
            self.world.resume_daemon(host)

    # Time.

    def clock_jumps(self, replica, seconds):
        self._skewed_clocks[replica].skew = seconds

    def time_passes(self, seconds):
        self._clock.sleep(seconds)

    def before_time_passes(self, seconds):
        """Our one assumption: only a stalled daemon keeps a PUT for over 15 minutes."""
        then = self._clock.now() + seconds
        if any(then > put.sent_at + 15 * MINUTE for put in self.world.late_puts):
            self.world.land_late_puts()
