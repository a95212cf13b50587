"""One authenticated call to the Proxmox API."""

from dataclasses import dataclass
from typing import Any

from simulator.access import Account
from simulator.cluster import Cluster
from simulator.region import Region
from simulator.update import find_vm, require
from simulator.vm import Vm

Row = dict[str, Any]


@dataclass(slots=True)
class Call:
    cluster: Cluster
    region: Region
    account: Account
    params: dict[str, str]
    host: str = ""
    kind: str = "qemu"
    vmid: str = ""
    storage: str = ""
    delay: float = 0  # how long the real server takes over a 200

    def require(self, privilege: str, path: str) -> None:
        require(self.account, privilege, path)

    def vm(self) -> Vm:
        return find_vm(self.region, self.host, int(self.vmid), self.kind)

    def visible_vms(self) -> list[Vm]:
        vms = self.region.vms.values()
        return [vm for vm in vms if self.account.may("VM.Audit", f"/vms/{vm.vmid}")]

    def shuffled(self, rows: list[Row]) -> list[Row]:
        noise = self.region.shuffler.random
        return sorted(rows, key=lambda _: noise())
