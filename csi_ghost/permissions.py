"""The rights that each service needs, and the words for a missing one.

A refused call, a service's readiness and `ghostctl doctor` all use these same words.
"""

import shlex

from msgspec import Struct

from csi_ghost.errors import ApiError
from csi_ghost.volumes import DRIVER

LEDGER_NAME = "csi-ghost-ledger"
LEASE_NAME = "csi-ghost"

AUDIT = "VM.Audit"
DETACH = "VM.Config.Disk"
MONITOR = "Sys.Audit"
AGENT = "VM.GuestAgent.Audit"
STORAGE_AUDIT = "Datastore.Audit"
CDROM = "VM.Config.CDROM"
_ROLES = {
    AUDIT: ("GhostRead", AUDIT),
    DETACH: ("GhostDetach", f"{AUDIT},{DETACH}"),
    MONITOR: ("GhostMonitor", MONITOR),
    AGENT: ("GhostAgent", AGENT),
    STORAGE_AUDIT: ("GhostStorage", STORAGE_AUDIT),
    CDROM: ("GhostQuarantine", CDROM),
}


class Resource(Struct, frozen=True):
    group: str
    plural: str

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


NODES = Resource("", "nodes")
PODS = Resource("", "pods")
EVENTS = Resource("", "events")
CONFIG_MAPS = Resource("", "configmaps")
VOLUMES = Resource("", "persistentvolumes")
CLAIMS = Resource("", "persistentvolumeclaims")
CSI_DRIVERS = Resource("storage.k8s.io", "csidrivers")
CSI_NODES = Resource("storage.k8s.io", "csinodes")
ATTACHMENTS = Resource("storage.k8s.io", "volumeattachments")
LEASES = Resource("coordination.k8s.io", "leases")


class Right(Struct, frozen=True):
    """One verb on one Kubernetes resource."""

    verb: str
    resource: Resource
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f"/{self.subresource}" if self.subresource else "")

    def refusal(self) -> ApiError:
        where = f" in namespace {self.namespace}" if self.namespace else ""
        role = "Role" if self.resource in (CONFIG_MAPS, LEASES) else "ClusterRole"
        fix = f"add it to this account's {role}, as the Helm chart does"
        return ApiError(f"missing Kubernetes permission: {self}{where}", 403, fix=fix)

    def missing(self) -> str:
        return str(self.refusal())


READ_RIGHTS = tuple(Right("list", kind) for kind in (NODES, CSI_NODES, VOLUMES, ATTACHMENTS))
WATCH_RIGHTS = tuple(Right("watch", right.resource) for right in READ_RIGHTS)
_ACTION_RIGHTS = {
    "reattach": (Right("patch", ATTACHMENTS, subresource="status"),),
    "limit": (Right("patch", CSI_NODES), Right("get", CSI_DRIVERS, name=DRIVER)),
}


def action_rights(action: str) -> tuple[Right, ...]:
    """What an action needs of Kubernetes beyond `remediator_rights`."""
    return _ACTION_RIGHTS.get(action, ())


def remediator_rights(namespace: str) -> tuple[Right, ...]:
    return (
        *READ_RIGHTS,
        Right("list", PODS),
        *(Right(verb, ATTACHMENTS) for verb in ("create", "delete", "patch")),
        *(Right(verb, EVENTS) for verb in ("create", "patch")),
        *(Right("create", resource, namespace) for resource in (CONFIG_MAPS, LEASES)),
        *(Right(verb, CONFIG_MAPS, namespace, LEDGER_NAME) for verb in ("get", "patch")),
        *(Right(verb, LEASES, namespace, LEASE_NAME) for verb in ("get", "patch")),
    )


def pveum_lines(privilege: str, identity: str) -> list[str]:
    """A token has only the rights that its user has too, so these grant both."""
    role, privileges = _ROLES.get(privilege, ("GhostExtra", shlex.quote(privilege)))
    path = "/storage" if privilege.startswith("Datastore.") else "/vms"
    user, _, token = identity.partition("!")
    lines = [
        f"pveum role add {role} --privs {privileges} 2>/dev/null"
        f" || pveum role modify {role} --privs {privileges} --append 1",
        f"pveum acl modify {path} --users {shlex.quote(user)} --roles {role}",
    ]
    if token:
        lines.append(f"pveum acl modify {path} --tokens {shlex.quote(identity)} --roles {role}")
    return lines


def privilege_refusal(privilege: str, identity: str) -> ApiError:
    problem = f"missing Proxmox privilege: {privilege} for {identity}"
    lines = pveum_lines(privilege, identity)
    return ApiError(problem, 403, fix="; ".join(lines), commands=lines)


def missing_privilege(privilege: str, identity: str) -> str:
    return str(privilege_refusal(privilege, identity))
