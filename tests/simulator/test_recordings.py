"""Holds the simulator to replies that Proxmox's own code gave.

`recordings/` has trimmed copies of calls to qemu-server 9.2.6 with QEMU 10.0.13. Each is sent to
the simulator again, after the same history, and must get the same answer.
"""

import json
import re
from pathlib import Path

import pytest

from simulator import DRIVER_TOKEN, Simulator, World
from simulator.drives import volid_of, wwn
from simulator.storage import Image
from tests.simulator.conftest import Client, Clock

RECORDINGS = {
    name: recording
    for path in sorted(Path(__file__).with_name("recordings").glob("*.json"))
    for name, recording in json.loads(path.read_text()).items()
}
PLACEHOLDER = "none,media=cdrom,serial=csi-ghost"
SECOND_SLOT = "put-same-volume-second-slot"
TOKENS = {
    "exporter": "",
    "remediator": "VM.Config.Disk",
    "csi": "VM.Config.Disk Datastore.Audit",
    "admin": "Sys.Audit",
    "replug": "VM.Config.Disk Datastore.Audit",
    "lister": "VM.Config.Disk Datastore.Audit",
    "dsaudit": "Datastore.Audit",
    "cdrom": "VM.Config.CDROM",
    "both": "VM.Config.Disk VM.Config.CDROM",
    "vmsys": "Sys.Audit",
    "ga": "VM.GuestAgent.Audit",
}

# What happened before each call, as methods of `History`; the longest prefix of a name counts.
HISTORIES = {
    "fsinfo-agent-killed": "agent_dies",
    "fsinfo-not-configured": "no_agent",
    "fsinfo-qemu-stalled": "stall",
    "fsinfo-vm-stopped": "stop",
    "fsinfo-pci": "one_controller mount:17 mount:1",
    "fsinfo-single": "mount:17 mount:1",
    "fsinfo-single-after-pull": "mount:17 mount:1 delete:1",
    "fsinfo-single-other-namespace": "mount:17 mount:1 delete:1 mount_unseen:2",
    "missing-vm": "no_vm",
    "monitor-info-block-placeholder-live": "only_placeholders",
    "monitor-m10.0-eject": "busy:3",
    "monitor-m10.0-eject-guest-woke": "busy:3 delete:3 wake",
    "monitor-m10.0-poisoned": "poison:2",
    "monitor-m10.0-poisoned-empty": "poison:2 delete:2",
    "monitor-m10.0-stalled": "stall",
    "monitor-m9.2": "old_machine",
    "monitor-m9.2-poisoned": "old_machine poison:2",
    "monitor-same-volume": "only:2 again_in:2",
    "monitor-scsihw0": "shared_eject",
    "monitor-vm-stopped": "stop",
    "pending-placeholder-boot-absent": "old_machine no_boot placeholder:1",
    "pending-placeholder-boot-legacy": "old_machine legacy_boot placeholder:1",
    "pending-placeholder-boot-order": "old_machine placeholder:1",
    "pending-revert-boot": "recorded_boot placeholder:1",
    "pending-same-volume": "delete:2 again_in:2",
    "pending-scsihw0": "one_controller busy:1",
    "permissions-driver-after": "deeper_entry",
    "placeholder-delete-in-boot-order": "placeholder:3 cold_start",
    "placeholder-delete-live": "placeholder:1 keep_boot cold_start",
    "placeholder-delete-live-busy": "placeholder:1 keep_boot cold_start slow_guest",
    "placeholder-delete-live-stalled": "placeholder:1 keep_boot cold_start stall",
    "placeholder-delete-protected": "placeholder:9 protect",
    "placeholder-eject": "add:6 busy:6",
    "placeholder-holds": "hold:1",
    "placeholder-holds-stalled": "hold:1 stall",
    "placeholder-pending-add": "queue:5",
    "placeholder-poisoned": "poison:3",
    "placeholder-poisoned-empty": "add:4 poison:4 delete:4",
    "placeholder-vm-stopped": "stop",
    "placeholder-volume-deleted": "add:4 hold:4 destroy:4",
    "put-596": "stall_daemon",
    "put-attach-poisoned": "add:4 poison:4 delete:4",
    "put-delete-not-in-qemu": "poison:3",
    "put-file-lock": "lock_file",
    "put-guest-refuses": "slow_guest",
    "put-hotplug-off": "no_hotplug",
    "put-locked": "back_up",
    "put-ok": "add:4",
    "put-pending-add": "queue:5",
    "put-protected": "protect",
    "put-qemu-sigstop": "stall",
    "put-qemu-sigstop-again": "stall delete:2",
    "put-reattach": "delete:3",
    "put-repeat-pending-add": "queue:5",
    "put-retry-after-guest-refuses": "busy:3 slow_guest",
    "put-revert-403": "hold:3",
    "put-same-volume": "only:2",
    "revert-boot-missing-device": "recorded_boot placeholder:1",
    "revert-boot-poisoned-empty": "add:4 poison:4 delete:4 placeholder:4",
    "revert-eject": "busy:3",
    "revert-holds": "hold:1",
    "revert-holds-stalled": "hold:1 stall",
    "revert-poisoned": "poison:2",
    "revert-volume-deleted": "add:4 hold:4 destroy:4",
    "status-hung-monitor": "stall",
    "status-not-in-qemu": "add:4 poison:3",
    "status-placeholder-after-cold-start": "only_placeholders",
    "status-running": "add:4",
    "status-stopped": "stop",
    "storage-content": "only_image",
    "swap-tiny-holds": "stall",
    "unlink-bootdisk": "add:4 boot_from:4",
    "unlink-stall-after-device-del": "stall_midway",
    "withdraw": "hold:1 placeholder:1",
    "withdraw-delete-holds-stalled": "hold:1 placeholder:1 stall",
}


def data_of(name):
    return RECORDINGS[name]["body"]["data"]


class History:
    """The recorded VM: a boot disk and three CSI disks on directory storage."""

    def __init__(self, name, vmid):
        self.clock = Clock()
        self.world = World(self.clock)
        self.vm = self.world.region().add_vm(vmid, "worker", host="pve")
        self.vm.remove_disk("scsi0")
        self.vm.remove_disk("ide2")
        source = "monitor-m9.2" if "m9.2" in name else "monitor-m10.0"
        source = name if name.startswith("pending") else f"{source}-healthy-pending"
        for row in data_of(source):
            if row["key"].startswith(("scsi", "virtio")):
                volid, _, options = re.sub(r"\b30\d\b", str(vmid), row["value"]).partition(",")
                self.vm.add_disk(volid, row["key"], options=options)
        if "virtio0" in self.vm.config:
            self.vm.config["boot"] = "order=virtio0"
        prefix = max((known for known in HISTORIES if name.startswith(known)), key=len, default="")
        for step in HISTORIES.get(prefix, "").split():
            method, _, lun = step.partition(":")
            getattr(self, method)(*([f"scsi{lun}"] if lun else []))

    def add(self, slot):
        self.vm.add_disk("local:9999/vm-9999-pvc-0b6561a0-84d5-4c62-88b7-e7fd3c6c836f.raw", slot)

    def queue(self, slot):
        drive = RECORDINGS["put-repeat-pending-add"]["request"]["params"]["scsi5"]
        self.vm.queue_add(slot, drive)

    def only(self, slot):
        """The VM whose scsi1 is about to be set in this slot too."""
        for lun in range(1, 4):
            self.vm.remove_disk(f"scsi{lun}")
        self.vm.add_disk(volid_of(RECORDINGS[SECOND_SLOT]["request"]["params"][slot]), "scsi1")

    def shared_eject(self):
        self.one_controller()
        self.vm.move_root("virtio0")
        self.delete("scsi3")
        self.delete("scsi2")
        self.busy("scsi1")

    def recorded_boot(self):
        self.vm.config["boot"] = "order=scsi0;ide2;net0"

    def deeper_entry(self):
        self.world.region().pveum(
            "pveum role add GhostMonitor --privs Sys.Audit",
            "pveum acl modify /vms --users kubernetes-csi@pve --roles GhostMonitor",
        )

    def delete(self, slot, fault=None):
        self.vm.unplug_fault = fault
        self.vm.queue_delete(slot)
        self.vm.apply_pending([slot])
        self.vm.unplug_fault = None

    def hold(self, slot):
        self.delete(slot, "timeout")

    def poison(self, slot):
        self.delete(slot, "timeout-after")

    def busy(self, slot):
        self.delete(slot, "busy")

    def placeholder(self, slot):
        self.vm.queue_add(slot, PLACEHOLDER)
        self.vm.apply_pending([slot])

    def again_in(self, slot):
        self.vm.queue_add(slot, self.vm.config["scsi1"].replace(wwn("scsi1"), wwn(slot)))
        assert self.vm.apply_pending([slot]) == {}

    def only_placeholders(self):
        for lun in range(1, 7):
            self.placeholder(f"scsi{lun}")
        self.keep_boot()
        self.cold_start()

    def only_image(self):
        for lun in range(4):
            self.vm.remove_disk(f"scsi{lun}")
        [row] = data_of("storage-content-as-lister")
        self.vm.storage.add(row["volid"], Image("pve", row["ctime"], row["size"]))

    def mount(self, slot):
        self.vm.mount(slot if slot in self.vm.devices else self.vm.add_disk("local:x", slot))

    def mount_unseen(self, slot):
        self.vm.mount(slot, shows_in_agent=False)

    def cold_start(self):
        self.vm.stop()
        self.vm.start()

    def keep_boot(self):
        del self.vm.pending["boot"]

    def boot_from(self, slot):
        self.vm.config["boot"] += f";{slot}"

    def no_boot(self):
        del self.vm.config["boot"]

    def legacy_boot(self):
        self.vm.config.update(boot="dc", bootdisk="scsi0")

    def destroy(self, slot):
        self.vm.storage.delete(volid_of(self.vm.config[slot]))

    def old_machine(self):
        self.vm.config["machine"] = "pc-i440fx-9.2"

    def one_controller(self):
        self.vm.config["scsihw"] = "virtio-scsi-pci"

    def no_hotplug(self):
        self.vm.config["hotplug"] = "network"

    def protect(self):
        self.vm.config["protection"] = 1

    def back_up(self):
        self.vm.config["lock"] = "backup"

    def no_agent(self):
        del self.vm.config["agent"]

    def agent_dies(self):
        self.vm.agent_running = False

    def lock_file(self):
        self.vm.file_locked = True

    def stall(self):
        self.vm.monitor_stuck = True

    def stall_midway(self):
        self.vm.unplug_fault = "timeout-after"

    def slow_guest(self):
        self.vm.unplug_fault = "busy"

    def stall_daemon(self):
        self.world.stall_daemon("pve")

    def wake(self):
        self.vm.guest_wakes()

    def stop(self):
        self.vm.stop()

    def no_vm(self):
        self.world.region().remove_vm(self.vm.vmid)

    def authorization(self, token):
        region = self.world.region()
        region.add_account("test@pve!token", ["VM.Audit"], "/vms")
        region.grant(*TOKENS[token].split(), token="test@pve!token")
        return region.accounts["test@pve!token"].authorization


def comparable(data, path):
    """Without what was trimmed from the recordings, and what differs from run to run."""
    if isinstance(data, str):
        return re.sub(r"#block\d+|\b[ef][0-9a-f]{30}\b", "NODE", data)
    if data and path.endswith("/pending"):
        rows = (row for row in data if re.match(r"scsi\d|virtio|boot|machine", row["key"]))
        return sorted(rows, key=lambda row: row["key"])
    if data and path.endswith("/current"):
        kept = ("status", "qmpstatus", "vmid", "running-machine", "running-qemu")
        counters = {"idle_time_ns", "wr_operations"}
        counted = {slot: counters & set(row) for slot, row in data.get("blockstat", {}).items()}
        return [data.get(key) for key in kept], "blockstat" in data, counted
    if data and path.endswith("/get-fsinfo"):
        disks = ([disk | {"dev": ""} for disk in mount["disk"]] for mount in data["result"])
        return sorted(disks, key=str), {frozenset(mount) for mount in data["result"]}
    return data


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Simulator() as sim:
        ca_file = sim.write_config(tmp_path_factory.mktemp("recordings")).with_name("ca.pem")
        client = Client(sim.proxmox.url, str(ca_file), None)
        yield sim, client
        client.session.close()


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_simulator_answers_as_proxmox_did(served, name):
    sim, client = served
    recorded = RECORDINGS[name]
    method, path, params, token = (
        recorded["request"][k] for k in ("method", "path", "params", "as")
    )
    history = History(name, int(found[1]) if (found := re.search(r"qemu/(\d+)", path)) else 201)
    sim.load(history.world)
    waits = []
    history.world.region().slow_down(0, waits.append)
    if params.get("digest") == "current":
        params = params | {"digest": history.vm.digest()}
    if token in TOKENS:
        headers = {"Authorization": history.authorization(token)}
    elif token == "driver":
        headers = {"Authorization": history.world.region().accounts[DRIVER_TOKEN].authorization}
    else:
        headers = {} if name == "401-no-header" else {"Authorization": "PVEAPIToken=a@pve!b=c"}

    where = "params" if method == "GET" else "data"
    reply = client.send(method, path, headers=headers, **{where: params})

    assert (reply.status_code, reply.reason) == (recorded["status"], recorded["reason"])
    if recorded["body"]:
        got, expected = (
            body | {"data": comparable(body["data"], path)}
            for body in (reply.json(), recorded["body"])
        )
        assert got == expected
    else:
        assert reply.content == b""
    if reply.status_code != 200 or "stalled" in name or "hung" in name:
        assert waits == [recorded["seconds"]]


def test_every_history_belongs_to_a_recording():
    assert all(any(name.startswith(prefix) for name in RECORDINGS) for prefix in HISTORIES)
