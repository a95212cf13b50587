import re
from dataclasses import replace

import pytest

from simulator import ADMINISTRATOR, READ_TOKEN, Reply, Simulator, Vm, World, monitor
from simulator.access import Account
from simulator.device import Device
from simulator.qemu import Qemu
from simulator.update import Update
from tests.conformance import reads, writes
from tests.conformance.__main__ import main

TOKEN = "conformance@pve!all"


class Host:
    """A simulated Proxmox with a Kubernetes node, VM 201, and a scratch VM, 900."""

    def __init__(self, sim, directory, monkeypatch, capsys):
        self.sim, self.world = sim, sim.world
        self.node = self.world.add_node("worker-1", 201)
        self.vm = self.world.region().add_vm(900, "scratch")
        self.vm.add_disk("local-lvm:vm-900-disk-9", "virtio0")
        self.vm.config["unused0"] = "local-lvm:vm-900-disk-1"
        self.world.region().add_account(TOKEN, ADMINISTRATOR)
        self.world.region().pveum(reads.probe_line(TOKEN))
        self.kubeconfig = sim.write_config(directory).with_name("kubeconfig")
        self._monkeypatch, self._capsys = monkeypatch, capsys
        monkeypatch.setenv("PVE_CA_FILE", str(directory / "ca.pem"))

    def check(self, *arguments, token=TOKEN):
        self._monkeypatch.setenv("PVE_TOKEN_ID", token)
        self._monkeypatch.setenv("PVE_TOKEN_SECRET", self.sim.secret(token))
        status = main([self.sim.proxmox.url, *map(str, arguments)])
        self.out, self.err = self._capsys.readouterr()
        return status

    def scratch(self, vmid=900, cluster=None):
        cluster = cluster or f"--kubeconfig={self.kubeconfig}"
        return self.check("--scratch-vm", vmid, "--storage", "local-lvm", cluster)

    def rows(self, verdict):
        return re.findall(rf"(?m)^\| {verdict} \| (.*) \|$", self.out)

    def state(self):
        return self.vm.digest(), list(self.vm.devices), dict(self.vm.storage.images)

    @property
    def puts(self):
        return self.sim.proxmox.requests("PUT")


@pytest.fixture
def host(tmp_path, monkeypatch, capsys):
    with Simulator(World()) as sim:
        yield Host(sim, tmp_path, monkeypatch, capsys)


def test_the_simulator_passes_every_check_and_the_scratch_vm_ends_as_it_began(host):
    before = host.state()
    assert host.scratch() == 0
    assert (host.rows("FAILED"), host.rows("skipped"), len(host.rows("ok"))) == ([], [], 32)
    assert host.state() == before
    assert "local-lvm:vm-900-disk-1" not in host.world.destroyed
    assert host.sim.secret(TOKEN) not in host.out


def test_with_no_url_it_starts_a_simulator_of_its_own(capsys):
    assert main([]) == 0
    assert "32 ok, 0 FAILED, 0 skipped" in capsys.readouterr().out


@pytest.mark.parametrize("token", [TOKEN, READ_TOKEN])
def test_without_a_scratch_vm_it_only_reads(host, token):
    host.world.fail_unplug(host.node, "poisoned")
    assert host.check(token=token) == 0
    assert host.puts == []
    assert any("needs Sys.Audit" in row for row in host.rows("skipped")) == (token == READ_TOKEN)


@pytest.mark.parametrize("sign", ["name", "uuid", "id", "disk", "mount"])
def test_it_refuses_a_vm_with_any_sign_of_a_kubernetes_node(host, sign):
    if sign == "name":
        host.vm.config["name"] = "worker-1.example.com"
    elif sign == "uuid":
        host.vm.config["smbios1"] = host.node.vm.config["smbios1"].upper()
    elif sign == "id":
        host.world.kubernetes.patch(
            "nodes", "worker-1", {"spec": {"providerID": "proxmox://r1/900"}}
        )
    elif sign == "disk":
        host.vm.add_disk("ceph:vm-9999-media", state="hidden")
    else:
        host.vm.mount(host.vm.add_disk("ceph:vm-9999-media", options=""))
    assert host.scratch() == 2
    assert "VM 900 is a Kubernetes node" in host.err
    assert host.puts == []


def test_it_changes_nothing_while_it_cannot_rule_out_a_node(host):
    host.sim.kubernetes.fail(403)
    assert host.scratch() == 2
    with pytest.raises(SystemExit):
        host.check("--scratch-vm", 900, "--storage", "local-lvm")
    assert host.puts == []


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda vm: vm.stop(), "is not running"),
        (lambda vm: vm.pending.update(cores=8), "has pending changes"),
        (lambda vm: vm.config.update(protection=1), "is protected"),
    ],
)
def test_it_refuses_a_vm_that_it_could_not_put_back(host, spoil, words):
    spoil(host.vm)
    assert (host.scratch(), host.puts) == (2, [])
    assert words in host.err


def test_an_interrupted_run_cleans_up(host, monkeypatch):
    def interrupted(scratch):
        """Ctrl-C in the middle of a check"""
        writes.hidden(scratch)
        raise KeyboardInterrupt

    monkeypatch.setattr(writes, "CHECKS", (interrupted,))
    before = host.state()
    assert host.scratch(cluster="--no-kubernetes") == 130
    assert host.state() == before


def test_what_it_cannot_clean_up_is_named_and_ends_the_writes(host):
    host.vm.unplug_fault = "timeout"
    assert host.scratch() == 1
    assert "scsi29 of VM 900 could not be put back" in host.out
    assert len(host.rows("skipped")) == len(writes.CHECKS) - 1


def test_a_refused_token_gets_one_line(host):
    host.sim.proxmox.fail(401)
    assert host.check() == 2
    assert "401" in host.err
    assert host.err.count("\n") == 1


def _without_digest(self, check=Update._check):
    self.digest = ""
    return check(self)


def _keeping_the_controller(self, slot, unplug=Qemu.unplug):
    nodes = self.nodes
    unplug(self, slot)
    self.bare_controllers |= nodes.keys() & {slot}


def _without_boot(self, slot, drive, queue_add=Vm.queue_add):
    queue_add(self, slot, drive)
    self.pending.pop("boot", None)


def _deaf_to_reverts(self, vm, queue=Update._queue):
    self.reverts = [key for key in self.reverts if key == "boot"]
    queue(self, vm)


def _in_milliseconds(self, now, counters=Device.counters):
    row = counters(self, now)
    return row | {"idle_time_ns": row.get("idle_time_ns", 0) // 10**6}


def _since_the_plug(self, now, counters=Device.counters):
    return counters(self, now) | {"idle_time_ns": round((now - self.last_io + 60) * 1e9)}


def _adding_up(self, path, entry=Account._entry):
    return entry(self, "/") | entry(self, path)


def _locking_images(self, slot, volid, *, by_client, add_device=Qemu.add_device):
    if volid not in self.nodes.values():
        add_device(self, slot, volid, by_client=by_client)


def _tidying_booleans(self, key, value, queue_add=Vm.queue_add):
    queue_add(self, key, "1" if key == "agent" else value)


def _deaf_to_repeats(self, vm, queue=Update._queue):
    self.values = {key: value for key, value in self.values.items() if vm.pending.get(key) != value}
    queue(self, vm)


def _plugging_sata(self, key, is_hot=Vm._is_hot):
    return key.startswith("sata") or is_hot(self, key)


def _from_one(vm, slot, disk=monitor._disk):
    return disk(vm, slot) | {"unit": 1}


@pytest.mark.parametrize(
    ("owner", "name", "changed", "claim"),
    [
        (Update, "_check", _without_digest, "stale digest"),
        (Update, "_queue", _deaf_to_reverts, "`revert` puts a hidden slot back"),
        (Vm, "default_view", lambda vm: vm.config | vm.pending, "hides the slot"),
        (Vm, "queue_add", _without_boot, "queues its slot into `boot`"),
        (Qemu, "unplug", _keeping_the_controller, "leaves no block node and no controller"),
        (monitor, "_disk", _from_one, "guest agent"),
        (Device, "counters", _in_milliseconds, "idle_time_ns"),
        (Device, "counters", _since_the_plug, "idle_time_ns"),
        (Account, "_entry", _adding_up, "deeper path"),
        (Qemu, "add_device", _locking_images, "a second time"),
        (Vm, "queue_add", _tidying_booleans, "as it was typed"),
        (Update, "_check_boot_order", lambda *_: None, "absent device"),
        (Update, "_queue", _deaf_to_repeats, "same value again"),
        (Vm, "_is_hot", _plugging_sata, "SATA"),
    ],
)
def test_it_fails_when_the_simulator_behaves_otherwise(
    host, monkeypatch, owner, name, changed, claim
):
    monkeypatch.setattr(owner, name, changed)
    for checks in (reads, writes):
        monkeypatch.setattr(checks, "CHECKS", [c for c in checks.CHECKS if claim in c.__doc__])
    assert host.scratch() == 1
    assert any(claim in row for row in host.rows("FAILED"))


def test_it_tries_the_revert_and_no_placeholder_where_the_boot_order_is_wrong(host):
    host.vm.config["boot"] = "order=scsi0;ide3"
    before = host.state()
    assert (host.scratch(), host.state()) == (0, before)
    assert [put.status for put in host.puts if put.params.get("revert") == "boot"] == [500]
    assert len(host.rows("skipped")) == 3


def test_a_reply_of_another_shape_fails_its_check_and_no_other(host):
    host.sim.proxmox.after(
        lambda _, reply: replace(reply, body=Reply.of({"data": []}).body), path="fsinfo"
    )
    assert host.check() == 1
    [row] = host.rows("FAILED")
    assert "guest agent" in row
