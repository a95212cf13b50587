"""The Proxmox VE API of one region. Of the writes, it has only the deletion of drives."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from simulator.access import Account
from simulator.cluster import Cluster
from simulator.messages import Reply, Request
from simulator.region import Region
from simulator.update import ProxmoxError, Update, find_vm, invalid
from simulator.vm import Device, Vm

Row = dict[str, Any]

_STATUS_LIFETIME = 300
_DRIVE_COUNTS = {"scsi": 31, "ide": 4, "sata": 6, "virtio": 16, "unused": 256}
_DRIVE_KEYS = {f"{bus}{index}" for bus, count in _DRIVE_COUNTS.items() for index in range(count)}
_STANDARD_PATHS = ("/", "/access", "/nodes", "/pool", "/sdn", "/storage", "/vms")
_BOOLEANS = ("current", "force", "full", "skiplock")
_UNKNOWN = "property is not defined in schema and the schema does not allow additional properties"


@dataclass(slots=True)
class Call:
    cluster: Cluster
    region: Region
    account: Account
    params: dict[str, str]
    host: str = ""
    kind: str = "qemu"
    vmid: str = ""

    def require(self, privilege: str, path: str) -> None:
        if not self.account.may(privilege, path):
            raise ProxmoxError(403, f"Permission check failed ({path}, {privilege})")

    def vm(self) -> Vm:
        return find_vm(self.region, self.host, int(self.vmid), self.kind)

    def visible_vms(self) -> list[Vm]:
        vms = self.region.vms.values()
        return [vm for vm in vms if self.account.may("VM.Audit", f"/vms/{vm.vmid}")]

    def shuffled(self, rows: list[Row]) -> list[Row]:
        noise = self.region.shuffler.random
        return sorted(rows, key=lambda _: noise())


def handle(cluster: Cluster, request: Request) -> Reply:
    if (region := cluster.regions.get(request.region)) is None:
        return Reply(595)
    try:
        return _dispatch(cluster, region, request)
    except ProxmoxError as error:
        return replace(_error_reply(region, error), delay=error.delay)


def _dispatch(cluster: Cluster, region: Region, request: Request) -> Reply:
    path = request.path.removeprefix("/api2/json").rstrip("/")
    if (request.method, path) == ("POST", "/access/ticket"):
        return Reply.of({"data": _log_in(region, _params(request))})
    account = _authenticate(region, request)
    if request.body and request.method in ("GET", "DELETE"):
        raise ProxmoxError(501, f"Unexpected content for method '{request.method}'")
    route, parts = _route(request, path)
    call = Call(cluster, region, account, _params(request), **parts)
    if route.privilege:
        call.require(route.privilege, f"/vms/{call.vmid}" if call.vmid else "/")
    if call.host:
        if (host := region.hosts.get(call.host)) is None:
            cause = f"failed to get address info for: {call.host}: Name or service not known"
            raise ProxmoxError(500, f"hostname lookup '{call.host}' failed - {cause}")
        if host.offline_since is not None:
            raise ProxmoxError(595, "No route to host")
        if host.hanging:
            return Reply(596, stall=lambda: host.hanging)
    _check_schema(call.params, route.parameters)
    return Reply.of({"data": route.answer(call)})


def _route(request: Request, path: str) -> tuple["Route", dict[str, str]]:
    if request.path.startswith("/api2/json/"):
        for route in _ROUTES:
            if route.method == request.method and (match := re.fullmatch(route.path, path)):
                return route, match.groupdict()
    raise ProxmoxError(501, f"Method '{request.method} {path}' not implemented")


def _params(request: Request) -> dict[str, str]:
    if not request.body:
        return request.query
    try:
        params = request.params
    except (ValueError, TypeError):
        raise ProxmoxError(400, "malformed request body") from None
    return {k: str(int(v) if isinstance(v, bool) else v) for k, v in params.items()}


def _check_schema(params: dict[str, str], known: tuple[str, ...]) -> None:
    for name, value in params.items():
        if name not in known:
            raise invalid({name: _UNKNOWN})
        if name in _BOOLEANS and value not in ("0", "1"):
            raise invalid({name: f"type check ('boolean') failed - got '{value}'"})


def _error_reply(region: Region, error: ProxmoxError) -> Reply:
    if error.status in (401, 595, 596):
        return Reply(error.status, reason=error.reason)
    body: Row = {"data": None}
    if error.errors:
        body["errors"] = error.errors
    if not region.old_errors:
        body["message"] = f"{error.reason}\n"
    return Reply.of(body, error.status, error.reason)


def _unauthenticated(reason: str) -> ProxmoxError:
    return ProxmoxError(401, reason, delay=3)


def _authenticate(region: Region, request: Request) -> Account:
    if header := request.headers.get("authorization"):
        for account in region.accounts.values():
            if "!" in account.id and account.authorization == header:
                return account
        old = region.old_errors
        raise _unauthenticated("invalid token value!" if old else "Authentication failed!")
    cookie = re.search(r'PVEAuthCookie="?([^;"]+)', request.headers.get("cookie", ""))
    if cookie is None:
        raise _unauthenticated("No ticket")
    ticket = unquote(cookie[1])
    if ticket not in region.tickets:
        raise _unauthenticated("Authentication failed!")
    if request.method != "GET" and request.headers.get("csrfpreventiontoken") != _csrf(ticket):
        raise _unauthenticated("Permission denied - invalid csrf token")
    return region.tickets[ticket]


def _csrf(ticket: str) -> str:
    return f"csrf:{ticket[-12:]}"


def _log_in(region: Region, params: dict[str, str]) -> Row:
    name, password = params.get("username", ""), params.get("password", "")
    user = region.accounts.get(name if "@" in name else f"{name}@{params.get('realm')}")
    # A valid ticket serves as the password, which is how clients renew one.
    if not user or "!" in name or not (password == user.secret or region.tickets.get(password)):
        raise _unauthenticated("authentication failure")
    ticket = f"PVE:{user.id}:{int(region.clock()):08X}::{region.new_uuid()}"
    region.tickets[ticket] = user
    return {"username": user.id, "ticket": ticket, "CSRFPreventionToken": _csrf(ticket), "cap": {}}


def _version(call: Call) -> Row:
    version = "8.2.4" if call.region.old_errors else "9.2.11"
    return {"version": version, "release": version.rpartition(".")[0], "repoid": "0123456789abcdef"}


def _permissions(call: Call) -> Row:
    def granted(path: str) -> dict[str, int]:
        return dict.fromkeys(sorted(call.account.privileges(path)), 1)

    if path := call.params.get("path"):
        return {path: granted(path)}
    paths = (*_STANDARD_PATHS, *call.account.grants)
    return {path: granted(path) for path in paths if granted(path)}


def _hosts(call: Call) -> list[Row]:
    return [
        {
            "id": f"node/{name}",
            "type": "node",
            "node": name,
            "status": "online" if host.offline_since is None else "offline",
        }
        for name, host in call.region.hosts.items()
    ]


def _cluster_status(call: Call) -> list[Row]:
    region = call.region
    summary = {"type": "cluster", "id": "cluster", "name": region.name, "version": 3}
    return [summary | {"nodes": len(region.hosts), "quorate": int(region.quorate)}] + [
        {
            "type": "node",
            "id": f"node/{name}",
            "name": name,
            "nodeid": number,
            "online": int(host.offline_since is None),
            "local": int(number == 1),
            "level": "",
        }
        for number, (name, host) in enumerate(region.hosts.items(), start=1)
    ]


def _resources(call: Call) -> list[Row]:
    wanted = call.params.get("type")
    if wanted not in (None, "vm", "node", "storage", "sdn"):
        raise invalid({"type": f"value '{wanted}' does not have a value in the enumeration"})
    rows = _hosts(call) if wanted in (None, "node") else []
    if wanted in (None, "vm"):
        rows += [_resource(call.region, vm) for vm in call.visible_vms()]
    return call.shuffled(rows)


def _resource(region: Region, vm: Vm) -> Row:
    row: Row = {"id": f"{vm.kind}/{vm.vmid}", "type": vm.kind, "vmid": vm.vmid, "node": vm.host}
    if "lock" in vm.config:
        row["lock"] = vm.config["lock"]
    since = region.hosts[vm.host].offline_since
    if since is not None and region.clock() - since >= _STATUS_LIFETIME:
        return row | {"status": "unknown"}
    return row | _summary(vm) | {"template": vm.config.get("template", 0)}


def _summary(vm: Vm) -> Row:
    return {
        "vmid": vm.vmid,
        "name": vm.name,
        "status": "running" if vm.running else "stopped",
        "uptime": 86400 if vm.running else 0,
        "maxmem": 16 << 30,
    }


def _guests(call: Call) -> list[Row]:
    vms = [vm for vm in call.visible_vms() if (vm.host, vm.kind) == (call.host, call.kind)]
    return call.shuffled([_summary(vm) for vm in vms])


def _config(call: Call) -> Row:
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


def _pending(call: Call) -> list[Row]:
    vm = call.vm()
    current = vm.config | {"digest": vm.digest()}
    rows: dict[str, Row] = {key: {"key": key, "value": value} for key, value in current.items()}
    for key, value in vm.pending.items():
        rows.setdefault(key, {"key": key})["pending"] = value
    for key, forced in vm.deletes.items():
        rows.setdefault(key, {"key": key})["delete"] = 2 if forced else 1
    return call.shuffled(list(rows.values()))


def _status(call: Call) -> Row:
    vm = call.vm()
    status = _summary(vm) | {"ha": {"managed": 0}}
    status["qmpstatus"] = status["status"]
    if "lock" in vm.config:
        status["lock"] = vm.config["lock"]
    if vm.running and not vm.monitor_stuck:
        now = vm.clock()
        status["blockstat"] = {slot: _counters(device, now) for slot, device in vm.devices.items()}
    return status


def _counters(device: Device, now: float) -> Row:
    writes = int(device.seconds_written(now) * 1000)
    return {
        "rd_bytes": 1 << 20,
        "rd_operations": 256,
        "wr_bytes": writes * 4096,
        "wr_operations": writes,
        "flush_operations": writes // 10,
    }


def _put_config(call: Call) -> None:
    keys = re.findall(r"[^,; ]+", call.params.get("delete", call.params.get("idlist", "")))
    if "skiplock" in call.params:
        raise invalid({"skiplock": "Only root may use this option."})
    if "force" in call.params and not keys:
        raise invalid({"force": "missing property - 'force' requires 'delete'"})
    if not keys:
        raise ProxmoxError(500, "no options specified")
    for key in keys:
        if key not in _DRIVE_KEYS:
            raise invalid({"delete": f"unknown option '{key}'"})
    vm = call.vm()
    update = Update(
        call.region,
        call.cluster.witness,
        call.account,
        call.host,
        vm.vmid,
        keys,
        digest=call.params.get("digest", ""),
        force=call.params.get("force") == "1",
        sent_at=vm.clock(),
    )
    late, vm.late_put = vm.late_put, None
    if late is None:
        update.run()
        return
    if late == "begun":
        update.begin()
    call.cluster.late_puts.append(update)
    raise ProxmoxError(596, "Connection timed out", delay=30)


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    answer: Callable[[Call], object]
    privilege: str = ""
    parameters: tuple[str, ...] = ()


_GUESTS = r"/nodes/(?P<host>[^/]+)/(?P<kind>qemu|lxc)"
_GUEST = _GUESTS + r"/(?P<vmid>\d+)"
_VM = r"/nodes/(?P<host>[^/]+)/qemu/(?P<vmid>\d+)"
_DELETE = ("delete", "digest", "force", "skiplock")
_ROUTES = (
    Route("GET", f"{_GUEST}/pending", _pending, "VM.Audit"),
    Route("GET", f"{_VM}/status/current", _status, "VM.Audit"),
    Route("GET", "/cluster/resources", _resources, parameters=("type",)),
    Route("GET", f"{_GUEST}/config", _config, "VM.Audit", ("current", "snapshot")),
    Route("PUT", f"{_VM}/config", _put_config, "VM.Config.Disk", _DELETE),
    Route("PUT", f"{_VM}/unlink", _put_config, "VM.Config.Disk", ("idlist", "force")),
    Route("GET", _GUESTS, _guests, parameters=("full",)),
    Route("GET", "/nodes", _hosts),
    Route("GET", "/cluster/status", _cluster_status, "Sys.Audit"),
    Route("GET", "/access/permissions", _permissions, parameters=("path",)),
    Route("GET", "/version", _version),
)
