"""Carries out the state machine's events on the simulator's world."""

from contextlib import suppress

from simulator import DETACH_TOKEN, DRIVER, HotplugError
from simulator.cluster import claimed_slot
from simulator.drives import csi_drive
from tests.lab import MINUTE
from tests.safety.cluster import Cluster


class Events(Cluster):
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
        self.stranger_hides(None)
        for host in self.region.hosts:
            self.region.bring_online(host)
        self.late_puts_land()
        self.proxmox_slows(0)
        self.watches_lag(False)

    def vms_recover(self):
        for node in self.nodes:
            self.qemu_resumes(node.name)
            self.guest_wakes(node.name)
            node.vm.plug_is_late = False
            if not self._start(node.vm):
                gone = self.gone_volumes(node.vm)
                for slot in [slot for slot, volid in node.vm.disks().items() if volid in gone]:
                    node.vm.remove_disk(slot)
                node.vm.start()
            self.world.set_ready(node, True)
        self.world.settle()

    def a_person_cures_the_rest(self, *, by_restart):
        """No leak and no shortage of slots is left. What we put in place is left to us."""
        for vm in self._strangers():
            self.region.remove_vm(vm.vmid)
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
            if by_restart or vm.qemu.bare_controllers or "monitor" not in self._setup.rights:
                self.vm_power(node.name, "cycle")
            self.root_frees_leaks(node.name)

    # Pods and Kubernetes.

    def pods_return_for_all_ghosts(self):
        for node in self.nodes:
            for volume in self.unattached(node).values():
                if self._has_pv(volume) and not self.world.wants(node, volume):
                    self.world.pod_comes(node, volume)
        self.world.settle()

    def ghosts_pods_start_elsewhere(self):
        for node in self.nodes:
            for volume in self.unattached(node).values():
                if self._has_pv(volume) and not self._is_wanted(volume):
                    self.world.pod_comes(self._other(node), volume)
        self.world.settle()

    def volume_is_deleted(self, index):
        """With its PV, as Kubernetes does once no pod uses it and no node has it attached."""
        volume = self._volume(index)
        is_attached = any(volume in self.attachments(node) for node in self.nodes)
        if not (is_attached or self._is_wanted(volume)):
            self.store.erase("persistentvolumeclaims", volume.claim, volume.namespace)
            self.store.erase("persistentvolumes", volume.pv)
            self.region.storage.delete(volume.volid)

    def _is_wanted(self, volume):
        return any(self.world.wants(node, volume) for node in self.nodes)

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

    def newest_pod_goes(self, name):
        self.world.pod_goes(name, self.world.volumes[-1])
        self.world.settle()

    def newest_disk_is_removed(self, name):
        """By a tool that manages the VM's definition, before any pod has mounted it."""
        vm = self.world.node(name).vm
        slot = self.world.volumes and vm.slot_of(self.world.volumes[-1].volid)
        if self._is_calm(vm) and slot in vm.devices and not vm.devices[slot].mounted:
            vm.remove_disk(slot)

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
        if self._is_calm(vm) and not (
            is_full or vm.monitor_stuck or vm.plug_fails or vm.plug_is_late
        ):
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
        count = self.original_limit(self.world.node(name))
        driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": count}}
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
                self._start(vm)

    def _start(self, vm):
        with suppress(HotplugError):
            vm.start()
        if not vm.running:
            self.on_failed_start(vm, self.gone_volumes(vm))
        return vm.running

    def stranger_takes(self, index, slot, state, is_moved):
        """A person gives a disk that is not mounted to a VM that is no node."""
        volid, stranger = self._volume(index).volid, self._stranger()
        vms = [node.vm for node in self.nodes]
        is_mounted = any(d.volid == volid and d.mounted for vm in vms for d in vm.devices.values())
        if is_mounted or slot in stranger.config or not stranger.storage.has(volid, stranger.host):
            return
        for vm in vms if is_moved else ():
            if self._is_calm(vm) and (old := vm.slot_of(volid)) and old not in vm.qemu.ejecting:
                vm.remove_disk(old)
        if state == "stopped":
            stranger.stop()
        stranger.add_disk(volid, slot)

    def stranger_power(self, how):
        for vm in self._strangers():
            vm.stop()
            if how == "cycle":
                self._start(vm)

    def stranger_hides(self, how):
        for vm in self._strangers():
            self._hide(vm, how)

    def vm_hides(self, name, how):
        self._hide(self.world.node(name).vm, how)

    def _hide(self, vm, how):
        grants = self.region.accounts[DETACH_TOKEN].grants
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

    def next_plug_is_late(self, name):
        self.world.node(name).vm.plug_is_late = True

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
