"""The Proxmox API's answers about one VM: its config, status, monitor and guest agent."""

import re

from simulator import monitor
from simulator.access import ROOT
from simulator.call import Call, Row
from simulator.drives import is_enabled
from simulator.update import ProxmoxError, Update, invalid
from simulator.vm import HotplugError, Vm

_DRIVE_COUNTS = {"scsi": 31, "ide": 4, "sata": 6, "virtio": 16, "unused": 256}
_DRIVE_KEYS = {f"{bus}{index}" for bus, count in _DRIVE_COUNTS.items() for index in range(count)}
_OPTIONS = {
    "agent": "VM.Config.Options",
    "boot": "VM.Config.Disk",
    "description": "VM.Config.Options",
    "hotplug": "VM.Config.HWType",
    "protection": "VM.Config.Options",
}
SETTABLE = (*_DRIVE_KEYS, *_OPTIONS)


def summary(vm: Vm) -> Row:
    return {
        "vmid": vm.vmid,
        "name": vm.name,
        "status": "running" if vm.running else "stopped",
        "uptime": 86400 if vm.running else 0,
        "maxmem": 16 << 30,
    }


def config(call: Call) -> Row:
    vm = call.vm()
    current, snapshot = call.params.get("current") == "1", call.params.get("snapshot")
    if snapshot is None:
        view = vm.config if current else vm.default_view()
    elif current:
        raise invalid({"snapshot": "cannot use 'snapshot' parameter with 'current'"})
    elif snapshot in vm.snapshots:
        view = vm.snapshots[snapshot]
    else:
        raise ProxmoxError(500, f"snapshot '{snapshot}' does not exist")
    return view | {"digest": vm.digest()}


def pending(call: Call) -> list[Row]:
    vm = call.vm()
    current = vm.config | {"digest": vm.digest()}
    rows: dict[str, Row] = {key: {"key": key, "value": value} for key, value in current.items()}
    for key, value in vm.pending.items():
        rows.setdefault(key, {"key": key})["pending"] = value
    for key, forced in vm.deletes.items():
        rows.setdefault(key, {"key": key})["delete"] = 2 if forced else 1
    return call.shuffled(list(rows.values()))


def status(call: Call) -> Row:
    vm = call.vm()
    row = summary(vm) | {"ha": {"managed": 0}}
    row["qmpstatus"] = row["status"]
    if "lock" in vm.config:
        row["lock"] = vm.config["lock"]
    return row | from_qemu(call, vm)


def from_qemu(call: Call, vm: Vm) -> Row:
    """Proxmox waits 3 s for a QEMU that is stalled, and then says nothing of it."""
    if not vm.running:
        return {}
    if not vm.qemu.answers():
        call.delay = 3
        return {}
    now = vm.clock()
    blockstat = {slot: device.counters(now) for slot, device in vm.devices.items()}
    return {"blockstat": blockstat, "running-machine": vm.qemu.machine, "running-qemu": "10.0.13"}


def ask_monitor(call: Call) -> str:
    """A failure is a 200 too."""
    if "command" not in call.params:
        raise invalid({"command": "property is missing and it is not optional"})
    command = call.params["command"]
    verb, _, argument = command.partition(" ")
    if verb not in ("info", "help") and call.account.id != ROOT:
        raise ProxmoxError(500, f"root-only command '{verb}'")
    vm = call.vm()
    if not vm.running:
        return f"ERROR: VM {vm.vmid} not running\n"
    try:
        vm.qemu.ask("human-monitor-command", 25)
    except HotplugError as error:
        call.delay = error.seconds
        return f"ERROR: {error}\n"
    if verb != "drive_del":
        return monitor.info(vm, command)
    if (slot := argument.removeprefix("drive-")) not in vm.qemu.nodes:
        return f"Error: Device '{argument}' not found\r\n"
    with call.cluster.witness.watching(vm):
        vm.drive_del(slot)
    return ""


def filesystems(call: Call) -> Row:
    vm = call.vm()
    if not is_enabled(vm.config.get("agent")):
        raise ProxmoxError(500, "No QEMU guest agent configured")
    if not vm.running:
        raise ProxmoxError(500, f"VM {vm.vmid} is not running")
    if not (vm.agent_running and vm.qemu.answers()):
        raise ProxmoxError(500, "QEMU guest agent is not running", delay=3)
    return {"result": monitor.filesystems(vm)}


def put_config(call: Call) -> None:
    update = _update(call)
    vm = call.vm()
    if not call.region.hosts[call.host].daemon_stalled:
        late, vm.late_put = vm.late_put, None
        if late is None:
            update.run()
            return
        if late == "begun":
            update.begin()
    call.cluster.late_puts.append(update)
    raise ProxmoxError(596, "Connection timed out", delay=30)


def _update(call: Call) -> Update:
    params = call.params
    keys = _listed(params, "idlist") or _listed(params, "delete")
    reverts = _listed(params, "revert")
    values = {key: value for key, value in params.items() if key in SETTABLE}
    if "skiplock" in params:
        raise invalid({"skiplock": "Only root may use this option."})
    if "force" in params and not keys:
        raise invalid({"force": "missing property - 'force' requires 'delete'"})
    if not (keys or reverts or values):
        raise ProxmoxError(500, "no options specified")
    for key in keys:
        if key in reverts:
            both = f"you can't use '-delete {key}' and '-revert {key}' at the same time"
            raise invalid({"delete": both})
    for key in _OPTIONS.keys() & {*keys, *values}:
        call.require(_OPTIONS[key], f"/vms/{call.vmid}")
    return Update(
        call.region,
        call.cluster.witness,
        call.account,
        call.host,
        int(call.vmid),
        keys,
        digest=params.get("digest", ""),
        force=params.get("force") == "1",
        sent_at=call.region.clock(),
        values=values,
        reverts=reverts,
    )


def _listed(params: dict[str, str], name: str) -> list[str]:
    keys = re.findall(r"[^,; ]+", params.get(name, ""))
    for key in keys:
        if key not in SETTABLE:
            raise invalid({name: f"unknown option '{key}'"})
    return keys
