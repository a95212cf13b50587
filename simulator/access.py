"""Proxmox accounts and their privileges."""

from dataclasses import dataclass

READ_TOKEN = "ghost@pve!exporter"
DETACH_TOKEN = "ghost@pve!remediator"

READER = frozenset({"VM.Audit"})
DETACHER = READER | {"VM.Config.Disk"}
AUDITOR = READER | {"Sys.Audit", "Datastore.Audit"}
# The monitor, the guest agent, putting an entry back, and the placeholder.
OPTIONAL_RIGHTS = frozenset(
    {"Sys.Audit", "VM.GuestAgent.Audit", "Datastore.Audit", "VM.Config.CDROM"}
)
ADMINISTRATOR = (
    DETACHER
    | OPTIONAL_RIGHTS
    | {"Datastore.Allocate", "Datastore.AllocateSpace", "VM.Config.HWType", "VM.Config.Options"}
)
ROOT = "root@pam"


@dataclass
class Account:
    """An API token, or a user whose password is `secret`."""

    id: str
    secret: str
    # The deepest path wins, so an empty grant on /vms/201 hides that one VM.
    grants: dict[str, set[str]]

    @property
    def authorization(self) -> str:
        return f"PVEAPIToken={self.id}={self.secret}"

    def privileges(self, path: str) -> set[str]:
        while path not in self.grants and path != "/":
            path = path.rpartition("/")[0] or "/"
        return self.grants.get(path, set())

    def may(self, privilege: str, path: str) -> bool:
        return privilege in self.privileges(path)
