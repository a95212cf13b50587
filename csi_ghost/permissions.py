"""The rights that each service needs, and the words for a missing one.

A refused call, a service's readiness and `ghostctl doctor` all use these same words.
"""

import shlex

from msgspec import Struct

LEDGER_NAME = "csi-ghost-ledger"
LEASE_NAME = "csi-ghost"

AUDIT = "VM.Audit"
DETACH = "VM.Config.Disk"
_ROLES = {AUDIT: ("GhostRead", AUDIT), DETACH: ("GhostDetach", f"{AUDIT},{DETACH}")}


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
CSI_NODES = Resource("storage.k8s.io", "csinodes")
ATTACHMENTS = Resource("storage.k8s.io", "volumeattachments")
LEASES = Resource("coordination.k8s.io", "leases")


class Right(Struct, frozen=True):
    """One verb on one Kubernetes resource."""

    verb: str
    resource: Resource
    namespace: str = ""
    name: str = ""

    def missing(self) -> str:
        where = f" in namespace {self.namespace}" if self.namespace else ""
        role = "Role" if self.resource in (CONFIG_MAPS, LEASES) else "ClusterRole"
        return (
            f"missing Kubernetes permission: {self.verb} {self.resource}{where}. "
            f"Fix: add it to this account's {role}, as the Helm chart does"
        )


READ_RIGHTS = tuple(Right("list", kind) for kind in (NODES, CSI_NODES, VOLUMES, ATTACHMENTS))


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


def missing_privilege(privilege: str, identity: str) -> str:
    """A token has only the rights that its user has too, so the fix grants both."""
    role, privileges = _ROLES[privilege]
    user, _, token = identity.partition("!")
    commands = [
        f"pveum role add {role} --privs {privileges}",
        f"pveum acl modify /vms --users {shlex.quote(user)} --roles {role}",
    ]
    if token:
        commands.append(f"pveum acl modify /vms --tokens {shlex.quote(identity)} --roles {role}")
    return f"missing Proxmox privilege: {privilege} for {identity}. Fix: {'; '.join(commands)}"
