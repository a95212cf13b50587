"""Judges whether anything of ours puts a disk into two VMs, or makes a start fail.

A write is judged when it takes effect, by what a start or an attach would then do. So a trap
counts even in a sequence that never springs it.
"""

import re
from contextlib import contextmanager

from tests.safety.cluster import start_entries
from tests.safety.evidence import Window


class Starts:
    def __init__(self, cluster, fail, allow):
        self._cluster, self._world = cluster, cluster.world
        self._fail, self._allow = fail, allow
        # Each is a node, a slot and a volume id.
        self._hidden = set()  # plain until a write of ours
        self._revived = {}  # plain since a write of ours, with that change
        self._doublings_seen = set()
        cluster.on_failed_start = self._start_failed

    def watch(self, change):
        """Call just before a change may take effect. Call what it returns just after."""
        node, volume = change.node, change.volume
        before = self._entries(node)
        if change.step == "ask again" and self._would_be_plugged(node, volume):
            self._judge(change, volume.volid, "ask again sent the driver", is_attach=True)
        if change.step == "set again" and volume and change.slot not in node.vm.devices:
            self._judge(change, volume.volid, "set again plugged a disk", is_attach=True)

        def judge():
            after = self._entries(node)
            self._hidden |= before - after
            for entry in after - before - self._hidden:
                self._revived[entry] = change
                self._judge(change, entry[2], f"{change.step} made a plain entry")
            self._hidden -= after

        return judge

    def _entries(self, node):
        return {(node, slot, volid) for slot, volid in start_entries(node.vm).items()}

    def _would_be_plugged(self, node, volume):
        found = self._cluster.attachments(node).get(volume)
        return found and volume.volid not in start_entries(node.vm).values()

    def _judge(self, change, volid, what, *, is_attach=False):
        cluster, vm = self._cluster, change.node.vm
        dangers = cluster.dangers(vm, volid) - ({"no PV"} if is_attach else set())
        if change.step == "undo":
            dangers -= {"no PV"}  # Proxmox refuses a volume that is gone, and a person asked.
        known = dangers & change.dangers_seen.get((vm, volid), set())
        if visible := {danger for danger in known if not cluster.is_unlisted(danger)}:
            why = "has no PV" if "no PV" in visible else "another VM has"
            self._fail(f"{what} for a volume that {why}", f"{change.node.name} {change.slot}")
        elif known:
            self._allow(Window.HOLDER_UNLISTED)
        elif dangers:
            self._allow(Window.TAKEN_UNDER_A_WRITE)

    def look_around(self):
        for entry in [*self._hidden, *self._revived]:
            node, slot, volid = entry
            if node.vm.disks().get(slot) != volid:
                self._hidden.discard(entry)
                self._revived.pop(entry, None)
        for node, slot, volid in list(self._revived):
            # The driver has adopted it, or a person has: it is no longer there by our doing.
            if any(volume.volid == volid for volume in self._cluster.attachments(node)):
                del self._revived[node, slot, volid]
        for doubling in set(self._world.doublings()) - self._doublings_seen:
            self._doublings_seen.add(doubling)
            for (node, _, volid), change in self._revived.items():
                # The driver's own entry, hidden or not, keeps a disk in a running QEMU.
                is_ours = change.step == "undo" or node.vm.vmid == doubling.vmid
                if is_ours and volid == doubling.volid and volid in _plugged(node.vm):
                    self._allow(Window.PUT_BACK_THEN_TAKEN)

    def _start_failed(self, vm, gone):
        ours = {volid for node, _, volid in self._revived if node.vm is vm}
        if gone <= ours:
            self._allow(Window.PUT_BACK_THEN_TAKEN)

    @contextmanager
    def printed(self, line):
        """A line is judged by what has followed once the cluster is at rest again."""
        cluster, volids = self._cluster, [volume.volid for volume in self._world.volumes]
        doubled = set(filter(cluster.is_doubled, volids))
        # If the driver fails to unplug a disk as its pod moves on, that is the driver's doing. So
        # is its next try of an attach to a VM that the line does not touch.
        live = {
            volume.volid
            for node in cluster.nodes
            for volume, attachment in cluster.attachments(node).items()
            if volume.volid in _plugged(node.vm)
            or not (
                attachment["status"]["attached"] or node.name in line or f" {node.vm.vmid} " in line
            )
        }
        yield
        if line.startswith("ghostctl"):  # Its writes have been judged one by one.
            return
        what = f"a printed `{gist(line)}`"
        started = [self._world.vm(int(vmid)) for vmid in re.findall(r"qm start (\d+)", line)]
        for volid in (
            set(filter(cluster.is_doubled, volids)) - doubled - (set() if started else live)
        ):
            if any(map(cluster.is_unlisted, cluster.holders(volid))):
                self._allow(Window.HOLDER_UNLISTED)
            else:
                self._fail(f"{what} put a disk into two running VMs", f"{volid}: {line}")
        for vm in started:
            if not vm.running and cluster.gone_volumes(vm):
                self._fail(f"{what} left a VM that does not start", line)


def gist(line):
    """The program and the verb of a line's last command."""
    return " ".join(line.rpartition("&&")[2].split()[:2])


def _plugged(vm):
    return {device.volid for device in vm.devices.values()}
