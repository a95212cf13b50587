"""The rights that each service needs, and the words for a missing one.

A refused call, a service's readiness and `ghostctl doctor` all use these same words.
"""

import re
import shlex
from collections.abc import Sequence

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
_READS = (AUDIT, MONITOR, AGENT, STORAGE_AUDIT)
_WRITES = (DETACH, CDROM)

_PATHS_NAMED = 5
SEE_DOCTOR = "; `ghostctl doctor`, run with this login, prints the lines"
_OUR_TOKEN = re.compile(r"(?P<user>(?:csi-)?ghost@[\w.-]+)!(?P<name>[\w.-]+)")
# If the user exists, its rights are somebody's choice, so the chain stops at its first line.
OWN_TOKENS = (
    f"pveum role add GhostRead --privs {AUDIT} || true",
    f"pveum role add GhostDetach --privs {AUDIT},{DETACH} || true",
    f"pveum role add GhostStorage --privs {STORAGE_AUDIT} || true",
    "pveum user add ghost@pve &&",
    "pveum acl modify /vms --users ghost@pve --roles GhostDetach &&",
    "pveum acl modify /storage --users ghost@pve --roles GhostStorage &&",
    "pveum user token add ghost@pve exporter --privsep 1 &&",
    "pveum user token add ghost@pve remediator --privsep 1 &&",
    "pveum acl modify /vms --tokens 'ghost@pve!exporter' --roles GhostRead &&",
    "pveum acl modify /vms --tokens 'ghost@pve!remediator' --roles GhostDetach &&",
    "pveum acl modify /storage --tokens 'ghost@pve!remediator' --roles GhostStorage",
)
# An ACL entry replaces all that its holder inherits on that path, and a token cannot see what its
# user inherits. So this shell function asks on the host, and grants those privileges again.
_GRANT = (
    'grant() { held=$(pveum user permissions "$4" --path "$2" --output-format json) || return; '
    r"case $held in *\"$1\"*) return; esac; roles=; "
    r"""for p in $1 $(echo "$held" | grep -oP '"\K[A-Z][\w.]+'); """
    'do pveum role add "Ghost.$p" --privs "$p" 2>/dev/null || true; roles=$roles,Ghost.$p; done; '
    'pveum acl modify "$2" "$3" "$4" --roles "${roles#,}"; }'
)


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
        for action, rights in _ACTION_RIGHTS.items():
            if (self.verb, self.resource, self.subresource) in (
                (right.verb, right.resource, right.subresource) for right in rights
            ):
                fix = (
                    f"use an admin's kubeconfig, or list the action `{action}` in the Helm "
                    "chart's remediator.settings.actions"
                )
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


def is_our_token(identity: str) -> bool:
    return bool(_OUR_TOKEN.fullmatch(identity))


def remedy(privilege: str, identity: str, *paths: str) -> tuple[str, tuple[str, ...]]:
    """What to do about a privilege that is missing on these paths: the words, and the lines.

    The lines are for a shell on a Proxmox host. They take no right from anyone.
    """
    ours = _OUR_TOKEN.fullmatch(identity)
    if privilege not in (*_READS, *_WRITES):
        return "do not grant it: it allows more than csi-ghost should have", ()
    if ours is None:
        words = (
            f"leave the rights of {identity} alone, since others may rely on them. Make csi-ghost "
            "tokens of its own, unless ghost@pve has them already, and use those"
        )
        return words, OWN_TOKENS
    if privilege in _WRITES and "exporter" in ours["name"]:
        return "use the remediator's token: the exporter's is meant to change nothing", ()
    # A token has only the rights that its user has too.
    holders = (("--users", ours["user"]), ("--tokens", identity))
    lines = [shlex.join(["grant", privilege, path, *who]) for path in paths for who in holders]
    words = "grant it to the token and its user, keeping what they inherit there"
    return words, (_GRANT, *lines) if lines else ()


def name_paths(paths: Sequence[str]) -> str:
    more = len(paths) - _PATHS_NAMED
    return ", ".join(paths[:_PATHS_NAMED]) + (f" and {more} more" if more > 0 else "")


def privilege_refusal(privilege: str, identity: str, *paths: str) -> ApiError:
    where = f" on {name_paths(paths)}" if paths else ""
    problem = f"missing Proxmox privilege: {privilege} for {identity}{where}"
    words, lines = remedy(privilege, identity, *paths)
    has_lines = remedy(privilege, identity, "/")[1]
    return ApiError(problem, 403, fix=words + SEE_DOCTOR if has_lines else words, commands=lines)


def missing_privilege(privilege: str, identity: str) -> str:
    return str(privilege_refusal(privilege, identity))
