"""Proxmox accounts and their privileges."""

from collections.abc import Iterator
from dataclasses import dataclass, field

READ_TOKEN = "ghost@pve!exporter"
DETACH_TOKEN = "ghost@pve!remediator"
DRIVER_TOKEN = "kubernetes-csi@pve!csi"

READER = frozenset({"VM.Audit"})
DETACHER = READER | {"VM.Config.Disk"}
AUDITOR = READER | {"Sys.Audit", "Datastore.Audit"}
# The monitor, the guest agent, putting an entry back, and the placeholder.
OPTIONAL_RIGHTS = frozenset(
    {"Sys.Audit", "VM.GuestAgent.Audit", "Datastore.Audit", "VM.Config.CDROM"}
)
# The role that proxmox-csi-plugin documents.
CSI = DETACHER | {"Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.Audit"}
ADMINISTRATOR = (
    CSI | OPTIONAL_RIGHTS | {"Permissions.Modify", "VM.Config.HWType", "VM.Config.Options"}
)
ROOT = "root@pam"
NO_ACCESS = "NoAccess"

Rights = dict[str, bool]  # by privilege or role: do the paths below inherit it?


def _built_in_roles() -> dict[str, set[str]]:
    return {
        NO_ACCESS: set(),
        "Administrator": set(ADMINISTRATOR),
        "PVEAuditor": {*AUDITOR, "VM.GuestAgent.Audit"},
    }


@dataclass
class Directory:
    """What a region's accounts have in common."""

    roles: dict[str, set[str]] = field(default_factory=_built_in_roles)
    pools: dict[str, set[str]] = field(default_factory=dict)  # members by path, as /vms/201


@dataclass
class Account:
    """An API token, or a user whose password is `secret`.

    Its ACL entry on a path is `grants` and `roles` together. The deepest entry replaces all those
    above it, so an empty grant on /vms/201 hides that one VM.
    """

    id: str
    secret: str
    grants: dict[str, set[str]]  # privileges by path, with no role to name them
    directory: Directory = field(default_factory=Directory, repr=False)
    roles: dict[str, Rights] = field(default_factory=dict)
    user: "Account | None" = None  # a token with none has a user who may do all that it may
    is_separated: bool = True  # otherwise a token has its user's rights, whatever its entries
    comment: str = ""
    expire: int = 0  # in Unix time; 0 is never

    @property
    def authorization(self) -> str:
        return f"PVEAPIToken={self.id}={self.secret}"

    def rights(self, path: str) -> Rights:
        if self.user is None:
            return self._own_rights(path)
        limit = self.user.rights(path)
        own = self._own_rights(path) if self.is_separated else limit
        return {name: own[name] and limit[name] for name in own.keys() & limit.keys()}

    def privileges(self, path: str) -> set[str]:
        return set(self.rights(path))

    def may(self, privilege: str, path: str) -> bool:
        return privilege in self.rights(path)

    def may_use(self, storage: str, owner: int | None) -> bool:
        """Whether it may name, or see listed, a volume of that owner."""
        on_storage = self.rights(f"/storage/{storage}")
        return "Datastore.Allocate" in on_storage or (
            "Datastore.Audit" in on_storage and self.may("VM.Config.Disk", f"/vms/{owner}")
        )

    def _own_rights(self, path: str) -> Rights:
        """A pool adds to what its members have by their own paths."""
        pools = (name for name, members in self.directory.pools.items() if path in members)
        entries = [self._entry(path), *(self._entry(f"/pool/{name}") for name in pools)]
        if None in entries:
            return {}
        own, *pooled = (entry or {} for entry in entries)
        return {name: False for entry in pooled for name in entry} | own

    def _entry(self, path: str) -> Rights | None:
        """None for NoAccess."""
        for level in _upwards(path):
            roles = {r: p for r, p in self.roles.get(level, {}).items() if p or level == path}
            if NO_ACCESS in roles:
                return None
            if roles or level in self.grants:
                rights = dict.fromkeys(self.grants.get(level, ()), True)
                for role, propagates in roles.items():
                    for name in self.directory.roles[role]:
                        rights[name] = propagates or rights.get(name, False)
                return rights
        return {}


def _upwards(path: str) -> Iterator[str]:
    while path.strip("/"):
        yield path
        path = path.rpartition("/")[0]
    yield "/"
