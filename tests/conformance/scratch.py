"""The VM that the suite may change: which ones it refuses, and how it leaves one as it was."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from csi_ghost.kube.objects import Node
from tests.conformance.reads import SLOT
from tests.conformance.target import MismatchError, RefusedError, Reply, SkippedError, Vm

# The driver's wwn begins with the hex of "PVC-ID".
_CSI_DISK = re.compile(r"wwn=0x5056432d4944|vm-\d+-pvc-", re.IGNORECASE)


@dataclass
class Scratch:
    vm: Vm
    storage: str
    slot: str
    before: dict[str, dict]
    made: set[str] = field(default_factory=set)
    other_slots: list[str] = field(default_factory=list)

    def another(self, bus: str, count: int) -> "Scratch":
        """The same VM by another free slot, which `restore` empties too."""
        taken = {*self.before, self.slot, *self.other_slots}
        free = [slot for index in range(count) if (slot := f"{bus}{index}") not in taken]
        if not free:
            raise SkippedError(f"the VM has no free {bus} slot")
        self.other_slots.append(free[-1])
        return replace(self, slot=free[-1])

    def plug(self) -> str:
        """Put a new volume of 1 GiB into the slot, and return its id."""
        try:
            self.vm.put(**{self.slot: f"{self.storage}:1,backup=0"}).expect(200)
        finally:
            self._note_volumes()
        return self.row()["value"].partition(",")[0]

    def row(self) -> dict:
        return self.vm.rows().get(self.slot, {})

    def is_in_qemu(self) -> bool:
        return self.slot in self.vm.blockstat()

    def set(self, value: str) -> Reply:
        return self.vm.put(**{self.slot: value})

    def restore(self) -> None:
        """Undo whatever a check did, wherever it stopped. Only volumes made here are destroyed."""
        self._note_volumes()
        rows = self.vm.rows()
        for key in ("protection", "hotplug", "agent"):
            if rows.get(key) != self.before.get(key):
                was = {key: self.before[key]["value"]} if key in self.before else {"delete": key}
                self.vm.put(**was)
        for slot in (*self.other_slots, self.slot):
            if slot in rows:
                self.vm.put(delete=slot)
        self.other_slots.clear()
        if self.vm.rows().get("boot") != self.before.get("boot"):
            self.vm.put(revert="boot")
        for key, row in self.vm.rows().items():
            if key.startswith("unused") and row.get("value") in self.made:
                self.vm.put(delete=key)
        rows = self.vm.rows()
        keys = (rows.keys() | self.before.keys()) - {"digest"}
        if left := sorted(key for key in keys if rows.get(key) != self.before.get(key)):
            raise MismatchError(
                f"{', '.join(left)} of VM {self.vm.vmid} could not be put back. "
                f"Fix: see `qm pending {self.vm.vmid}`, and undo it by hand"
            )

    def _note_volumes(self) -> None:
        rows, slots = self.vm.rows(), (self.slot, *self.other_slots)
        drives = (rows.get(s, {}).get(part, "") for s in slots for part in ("value", "pending"))
        volids = {drive.partition(",")[0] for drive in drives}
        was_there = {str(row["value"]).partition(",")[0] for row in self.before.values()}
        self.made |= volids - was_there - {"", "none"}


def admit(vm: Vm, storage: str, nodes: Iterable[Node]) -> Scratch:
    """RefusedError unless the VM is fit to be played with."""
    rows = vm.rows()
    config = {key: str(row["value"]) for key, row in rows.items() if "value" in row}
    if sign := _sign_of_a_node(vm, rows, nodes):
        raise RefusedError(f"VM {vm.vmid} is a Kubernetes node: {sign}. Fix: use another VM")
    hotplug = config.get("hotplug", "1")
    free = [slot for lun in range(29, 0, -1) if (slot := f"scsi{lun}") not in rows]
    for is_unfit, why in (
        (vm.get("status/current")["status"] != "running", "is not running"),
        ("lock" in config, "is locked"),
        (config.get("protection") == "1", "is protected"),
        (any("pending" in row or "delete" in row for row in rows.values()), "has pending changes"),
        (hotplug != "1" and "disk" not in hotplug, "does not hot-plug disks"),
        (not free, "has no free SCSI slot"),
    ):
        if is_unfit:
            raise RefusedError(f"VM {vm.vmid} {why}. Fix: change that, or use another VM")
    lacking = vm.target.lacks(f"/vms/{vm.vmid}", "VM.Config.Disk")
    lacking += vm.target.lacks(f"/storage/{storage}", "Datastore.Audit", "Datastore.AllocateSpace")
    if lacking:
        raise RefusedError(f"the token lacks {', '.join(lacking)}. Fix: grant it for this run")
    return Scratch(vm, storage, free[0], rows)


def _sign_of_a_node(vm: Vm, rows: dict[str, dict], nodes: Iterable[Node]) -> str | None:
    """Any one sign will do, even an id that may belong to another Proxmox cluster."""
    smbios = str(rows.get("smbios1", {}).get("value", "")).lower()
    name = str(rows.get("name", {}).get("value", "")).lower().partition(".")[0]
    for node in nodes:
        ids = (node.provider_id, node.instance_id, node.driver_node_id or "")
        if (
            (node.system_uuid and node.system_uuid.lower() in smbios)
            or node.name.partition(".")[0] == name
            or any(one.rpartition("/")[2] == str(vm.vmid) for one in ids)
        ):
            return f"it matches the Node {node.name}"
    for slot in filter(SLOT.fullmatch, rows):
        if _CSI_DISK.search(str(rows[slot])):
            return f"{slot} is a CSI disk"
    reply = vm.target.send("GET", f"{vm.path}/agent/get-fsinfo")
    if reply.status == 200 and b"kubelet" in reply.body:
        return "its guest has a kubelet's mounts"
    return None
