"""The Proxmox VE API of one region. Of the writes, it has only changes to a config."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import unquote

from simulator import storage_api, vm_api
from simulator.access import Account
from simulator.call import Call, Row
from simulator.cluster import Cluster
from simulator.messages import Reply, Request
from simulator.region import Region
from simulator.update import ProxmoxError, invalid
from simulator.vm import Vm

__all__ = ["Call", "Route", "Row", "handle"]

_STATUS_LIFETIME = 300
_STANDARD_PATHS = ("/", "/access", "/nodes", "/pool", "/sdn", "/storage", "/vms")
_BOOLEANS = ("current", "force", "full", "skiplock")
_UNKNOWN = "property is not defined in schema and the schema does not allow additional properties"


def handle(cluster: Cluster, request: Request) -> Reply:
    if (region := cluster.regions.get(request.region)) is None:
        return Reply(595)
    try:
        reply = _dispatch(cluster, region, request)
    except ProxmoxError as error:
        reply = replace(_error_reply(region, error), delay=error.delay)
    if region.pace:
        region.pace.sleep(region.pace.seconds_per_call + reply.delay)
    return reply


def _dispatch(cluster: Cluster, region: Region, request: Request) -> Reply:
    path = request.path.removeprefix("/api2/json").rstrip("/")
    if (request.method, path) == ("POST", "/access/ticket"):
        return Reply.of({"data": _log_in(region, _params(request))})
    account = _authenticate(region, request)
    if request.body and request.method in ("GET", "DELETE"):
        raise ProxmoxError(501, f"Unexpected content for method '{request.method}'")
    route, parts = _route(request, path)
    call = Call(cluster, region, account, _params(request), **parts)
    if call.storage:
        call.require(route.privilege, f"/storage/{call.storage}")
    elif route.privilege:
        call.require(route.privilege, f"/vms/{call.vmid}" if call.vmid else "/")
    if call.host:
        if (host := region.hosts.get(call.host)) is None:
            cause = f"failed to get address info for: {call.host}: Name or service not known"
            raise ProxmoxError(500, f"hostname lookup '{call.host}' failed - {cause}")
        if host.offline_since is not None:
            raise ProxmoxError(595, "No route to host")
        if host.hanging:
            return Reply(596, stall=lambda: host.hanging)
        if host.daemon_stalled and route.waits_for_daemon:
            raise ProxmoxError(596, "Connection timed out", delay=30)
    _check_schema(call.params, route.parameters)
    reply = Reply.of({"data": route.answer(call)})
    return replace(reply, delay=call.delay) if call.delay else reply


def _route(request: Request, path: str) -> tuple["Route", Row]:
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
        body["message"] = error.reason if error.status == 501 else f"{error.reason}\n"
    return Reply.of(body, error.status, error.reason)


def _unauthenticated(reason: str) -> ProxmoxError:
    return ProxmoxError(401, reason, delay=3)


def _authenticate(region: Region, request: Request) -> Account:
    if header := request.headers.get("authorization"):
        for account in region.accounts.values():
            is_expired = 0 < account.expire < region.clock()
            if "!" in account.id and account.authorization == header and not is_expired:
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
        return {
            name: int(inherited) for name, inherited in sorted(call.account.rights(path).items())
        }

    if path := call.params.get("path"):
        return {path: granted(path)}
    entries = (path for one in call.region.accounts.values() for path in (*one.grants, *one.roles))
    members = (path for pool in call.region.directory.pools.values() for path in sorted(pool))
    paths = (*_STANDARD_PATHS, *entries, *members)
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
    if wanted in (None, "storage"):
        rows += storage_api.resources(call)
    return call.shuffled(rows)


def _resource(region: Region, vm: Vm) -> Row:
    row: Row = {"id": f"{vm.kind}/{vm.vmid}", "type": vm.kind, "vmid": vm.vmid, "node": vm.host}
    if "lock" in vm.config:
        row["lock"] = vm.config["lock"]
    since = region.hosts[vm.host].offline_since
    if since is not None and region.clock() - since >= _STATUS_LIFETIME:
        return row | {"status": "unknown"}
    return row | vm_api.summary(vm) | {"template": vm.config.get("template", 0)}


def _guests(call: Call) -> list[Row]:
    vms = [vm for vm in call.visible_vms() if (vm.host, vm.kind) == (call.host, call.kind)]
    is_full = call.params.get("full") == "1"
    rows = [vm_api.summary(vm) | (vm_api.from_qemu(call, vm) if is_full else {}) for vm in vms]
    return call.shuffled(rows)


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    answer: Callable[[Call], object]
    privilege: str = ""  # any one of those that bars separate
    parameters: tuple[str, ...] = ()
    waits_for_daemon: bool = False


_GUESTS = r"/nodes/(?P<host>[^/]+)/(?P<kind>qemu|lxc)"
_GUEST = _GUESTS + r"/(?P<vmid>\d+)"
_VM = r"/nodes/(?P<host>[^/]+)/qemu/(?P<vmid>\d+)"
_STORAGES = r"/nodes/(?P<host>[^/]+)/storage"
_UPDATE = ("delete", "digest", "force", "revert", "skiplock", *vm_api.SETTABLE)
_MAY_CONFIGURE = "|".join(
    f"VM.Config.{part}"
    for part in ("Disk", "CDROM", "CPU", "Memory", "Network", "HWType", "Options", "Cloudinit")
)
_MAY_ASK_AGENT = "VM.GuestAgent.Audit|VM.GuestAgent.Unrestricted"
_MAY_MONITOR = "Sys.Audit|Sys.Modify"
_in_daemon = partial(Route, waits_for_daemon=True)
_ROUTES = (
    Route("GET", f"{_GUEST}/pending", vm_api.pending, "VM.Audit"),
    _in_daemon("GET", f"{_VM}/status/current", vm_api.status, "VM.Audit"),
    Route("GET", "/cluster/resources", _resources, parameters=("type",)),
    Route("GET", f"{_GUEST}/config", vm_api.config, "VM.Audit", ("current", "snapshot")),
    Route("PUT", f"{_VM}/config", vm_api.put_config, _MAY_CONFIGURE, _UPDATE),
    Route("PUT", f"{_VM}/unlink", vm_api.put_config, "VM.Config.Disk", ("idlist", "force")),
    _in_daemon("POST", f"{_VM}/monitor", vm_api.ask_monitor, _MAY_MONITOR, ("command",)),
    _in_daemon("GET", f"{_VM}/agent/get-fsinfo", vm_api.filesystems, _MAY_ASK_AGENT),
    _in_daemon("GET", _GUESTS, _guests, parameters=("full",)),
    _in_daemon("GET", _STORAGES, storage_api.on_host, parameters=("content", "enabled")),
    _in_daemon(
        "GET",
        _STORAGES + r"/(?P<storage>[^/]+)/content",
        storage_api.content,
        storage_api.MAY_LIST,
        ("content", "vmid"),
    ),
    Route("GET", "/storage", storage_api.definitions),
    Route("GET", "/nodes", _hosts),
    Route("GET", "/cluster/status", _cluster_status, "Sys.Audit"),
    Route("GET", "/access/permissions", _permissions, parameters=("path",)),
    Route("GET", "/version", _version),
)
