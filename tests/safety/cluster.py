"""Builds a sequence's cluster in the simulator, and knows what is true there."""

import json

from simulator import DETACH_TOKEN, World
from simulator.cluster import claimed_slot
from simulator.drives import DRIVER_SLOTS, NO_MEDIUM, is_cdrom, is_slot, volid_of
from simulator.vm import Vm
from tests.lab import LEDGER
from tests.oncall.operator import LIMIT_LABEL
from tests.safety.chaos import ASTRAY, FAILED_UNPLUGS, NODES, STRANDED

_ORIGINAL_COUNT = "limit.csi-ghost/original-count"
_BYSTANDERS = ("scsi25", "scsi26", "scsi27", "scsi28", "scsi29")
_STRANGER = 900


class SharedWorld(World):
    """Every volume is on a storage that all hosts share."""

    def create_volume(self, *names, **options):
        return super().create_volume(*names, **options | {"zone": "", "storage": "san"})


def start_entries(vm):
    """The volume ids that a cold start would open, by slot."""
    view = ((key, volid_of(drive)) for key, drive in vm.default_view().items() if is_slot(key))
    return {slot: volid for slot, volid in view if volid != NO_MEDIUM}


def _is_bare(vm, slot):
    """Whether QEMU has this slot's controller, its own or the shared one, and no disk there."""
    qemu = vm.qemu
    return slot not in vm.devices and (slot in qemu.controllers or qemu.has_shared_controller)


class Cluster:
    def __init__(self, world, setup, clock, skewed_clocks):
        self.world, self.store, self.region = world, world.kubernetes, world.region()
        self._setup, self._clock, self._skewed_clocks = setup, clock, skewed_clocks
        self.nodes = [
            world.add_node(name, host="pve1" if setup.is_local else f"pve{n}", limit=setup.limit)
            for n, name in enumerate(NODES, 1)
        ]
        for node in self.nodes:
            node.vm.config["machine"] = setup.machine
        if setup.shares_controller:
            self.nodes[0].vm.config["scsihw"] = "virtio-scsi-pci"
            self.nodes[0].vm.move_root("virtio0")
        if not setup.may_watch:
            self.store.denied.add(("watch", "*"))
        self.placed = set()
        slots = _BYSTANDERS if setup.has_bystanders else ()
        self._bystanders = [world.attach(NODES[1], slot=slot).volume for slot in slots]
        self._volumes = [self._place(node, state).volume for node, state in setup.disks]
        self._crowd = [f"scsi{n}" for n in range(6, 30)] if setup.is_crowded else []
        for slot in self._crowd:
            self.nodes[0].vm.add_disk(f"local-lvm:vm-201-{slot}", slot, options="")
        self._backup = None
        self.on_backup = self.on_restore = lambda: None
        self.on_failed_start = lambda vm, gone: None

    def _place(self, node, state):
        """No webhook is asked about it."""
        disk = self._build(node, state)
        if attachment := self.world.attachment(disk.node, disk.volume):
            self.placed.add(attachment["metadata"]["uid"])
        return disk

    def _build(self, node, state):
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
        if state == "hidden orphan":
            return world.leave_ghost(node, "hidden", orphan=True)
        if state == "plugged late":
            return world.plug_late(node)
        if state not in ASTRAY:
            return world.leave_ghost(node, state)
        disk = self._place(node, state.partition(",")[0])
        if state == "hidden, live elsewhere":
            world.pod_comes(self._other(disk.node), disk.volume)
            world.settle()
        elif state == "absent, ghost elsewhere":
            world.leave_ghost(self._other(disk.node), volume=disk.volume)
        else:
            self._stranger().add_disk(disk.volid)
        return disk

    def _other(self, node):
        return next(other for other in self.nodes if other is not node)

    def _stranger(self):
        """A VM that is no node. It is built when it is first needed."""
        host = "pve1" if self._setup.is_local else "pve3"
        return self.region.vms.get(_STRANGER) or self.region.add_vm(_STRANGER, "rescue", host=host)

    def _strangers(self):
        return [vm for vm in self.region.vms.values() if vm.vmid == _STRANGER]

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

    def holders(self, volid):
        """The VMs that have this disk, or would after a start."""
        return [
            vm
            for vm in self.region.vms.values()
            if volid in start_entries(vm).values()
            or any(device.volid == volid for device in vm.devices.values())
        ]

    def is_doubled(self, volid):
        vms = self.region.vms.values()
        plugged = (vm for vm in vms if any(d.volid == volid for d in vm.devices.values()))
        return any(vm.other_holders(volid) for vm in plugged)

    def dangers(self, vm, volid):
        """What speaks against giving this VM the disk: the other VMs that have it, or "no PV"."""
        storage = self.region.storage
        others = (other for other in self.holders(volid) if other is not vm)
        found = {other for other in others if storage.is_same(volid, vm.host, other.host)}
        volumes = (volume for volume in self.world.volumes if volume.volid == volid)
        return found if all(map(self._has_pv, volumes)) else found | {"no PV"}

    def all_dangers(self):
        volids = [volume.volid for volume in self.world.volumes if volume not in self._bystanders]
        return {(n.vm, volid): self.dangers(n.vm, volid) for n in self.nodes for volid in volids}

    def is_unlisted(self, danger):
        account = self.region.accounts[DETACH_TOKEN]
        return isinstance(danger, Vm) and not account.may("VM.Audit", f"/vms/{danger.vmid}")

    def gone_volumes(self, vm):
        return {v for v in start_entries(vm).values() if not self.region.storage.has(v, vm.host)}

    def could_attach_safely(self, node, volume):
        """If not, the driver would use a second slot, an unsound one, or another VM's disk."""
        vm, view = node.vm, node.vm.default_view()
        if any(
            other.slot_of(volume.volid) for other in self.region.vms.values() if other is not vm
        ):
            return False
        if volume.zone not in ("", vm.host) or vm.devices.keys() - vm.config.keys():
            return False
        if any(volid_of(drive) == volume.volid for drive in view.values()):
            return True
        lowest = next(slot for slot in DRIVER_SLOTS if slot not in view)
        own = vm.slot_of(volume.volid)
        is_hidden = own is not None and not is_cdrom(view.get(own))
        return not (is_hidden or lowest in vm.deletes or lowest in vm.qemu.leaked)

    def is_astray(self, vm, volid):
        """Whether a plain entry for it would spoil this VM's next start."""
        attached = (v for n in self.nodes if n.vm is not vm for v in self.attachments(n))
        is_twice = list(vm.disks().values()).count(volid) > 1
        return is_twice or self.dangers(vm, volid) or any(v.volid == volid for v in attached)

    def looks_damaged(self, vm, slot):
        if "monitor" not in self._setup.rights:
            return slot in vm.config and slot not in vm.devices
        return slot not in vm.devices and (slot in vm.qemu.leaked or _is_bare(vm, slot))

    def eligible_ghosts(self, nodes):
        """Those that nothing speaks against, once every fault is over."""
        return [
            (node.name, slot)
            for node in nodes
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
            if (_is_bare(node.vm, slot) and slot not in node.vm.qemu.nodes)
            or not (slot in node.vm.devices or "monitor" in self._setup.rights)
            if slot not in (*node.vm.deletes, *node.vm.pending)
        }
        fences = (f for f in self.world.fences() if f["metadata"]["name"] not in needed)
        return [fence["spec"]["nodeName"] for fence in fences]

    def _is_sound(self, vm, slot):
        device = vm.devices.get(slot)
        if vm.qemu.has_shared_controller and any(self.looks_damaged(vm, key) for key in vm.disks()):
            return False
        if slot in vm.pending and (slot in vm.config or device):
            return False
        if device:
            return not device.mounted and device.volid == volid_of(vm.config[slot])
        if slot in vm.qemu.leaked or _is_bare(vm, slot):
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

    def original_limit(self, node):
        """The driver registers the node's label, if a person has set one."""
        labels = self.store.get("nodes", node.name)["metadata"]["labels"]
        return int(labels.get(LIMIT_LABEL, self._setup.limit))

    def _has_pv(self, volume):
        return bool(self.store.get("persistentvolumes", volume.pv))

    def may_be_deleting(self, node, volid):
        """A delete of ours is recorded, and no answer to it is."""
        return any(
            (a["action"], a["disk"]["k8s_node"], a["disk"]["volume"])
            == ("reattach", node.name, volid)
            and a["outcome"] in (None, "unknown")
            for a in self.recorded_attempts()
        )

    def recorded_attempts(self):
        stored = self.store.get(*LEDGER, "csi-ghost")
        return json.loads(stored["data"]["ledger.json"])["attempts"] if stored else ()
