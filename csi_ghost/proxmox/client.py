"""One Proxmox cluster's API. Every method returns a typed value or raises `ApiError`."""

from urllib.parse import quote

from proxmoxer.core import ProxmoxResource

from csi_ghost.errors import ApiError
from csi_ghost.permissions import AUDIT, missing_privilege
from csi_ghost.proxmox import replies
from csi_ghost.proxmox.session import Reply, Session
from csi_ghost.proxmox.vms import Vm, VmConfig, VmStatus
from csi_ghost.settings import ClusterSettings


class _RawBody:
    """In place of proxmoxer's decoder, which turns an HTML page into a config with no disks."""

    def loads(self, reply: Reply) -> bytes:
        return reply.content


class Proxmox:
    def __init__(self, cluster: ClusterSettings) -> None:
        self.region = cluster.region
        self._session = Session(cluster)
        self._api = ProxmoxResource(
            base_url=cluster.url, session=self._session, serializer=_RawBody()
        )

    @property
    def identity(self) -> str:
        return self._session.identity

    def vms(self) -> list[Vm]:
        vms = replies.decode_listing(self._api.get("cluster/resources", type="vm"), self.region)
        if not vms:
            # Proxmox leaves out what the token may not see, without a word.
            raise ApiError(f"no VM is visible; {missing_privilege(AUDIT, self.identity)}")
        return vms

    def config(self, vm: Vm) -> VmConfig:
        """From `pending`, because the plain `config` view hides a disk whose unplug failed."""
        return replies.decode_config(self._api.get(f"{_path(vm)}/pending"))

    def status(self, vm: Vm) -> VmStatus:
        return replies.decode_status(self._api.get(f"{_path(vm)}/status/current"))

    def privileges(self, path: str | None = None) -> dict[str, frozenset[str]]:
        return replies.decode_privileges(self._api.get("access/permissions", path=path))

    def put_config(self, vm: Vm, *, delete: str, digest: str) -> None:
        """For `remediator.unplug` alone. It is never retried."""
        if not digest:
            raise ValueError("without a digest, Proxmox would skip its check")
        body = self._api.put(f"{_path(vm)}/config", delete=delete, digest=digest)
        replies.decode_acknowledgement(body)

    def close(self) -> None:
        self._session.close()


def _path(vm: Vm) -> str:
    return f"nodes/{quote(vm.host, safe='')}/qemu/{vm.id.vmid}"
