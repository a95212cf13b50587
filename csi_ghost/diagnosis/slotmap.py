"""A VM's slots as people see them, for the terminal and the status page alike."""

from collections.abc import Sequence
from enum import Enum

from msgspec import Struct

from csi_ghost.diagnosis.findings import Finding, Kind
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.hazards.hazard import Sign
from csi_ghost.hazards.room import room
from csi_ghost.text import counted
from csi_ghost.volumes import DRIVER_SLOTS, SLOTS, Slot

_OUT_OF_REACH = (Sign.DAMAGED_SLOT, Sign.HOTPLUG_OFF)


class Use(Enum):
    """Each has a symbol of its own, so that the map needs no colour."""

    LIVE = "#", "attached"
    GHOST = "G", "ghost"
    PROBLEM = "!", "other finding"
    CHANGING = "~", "in transit"
    OTHER = "o", "not CSI"
    FREE = ".", "free"
    DAMAGED = "X", "damaged"
    QUARANTINED = "Q", "quarantined"
    RESERVED = "-", "not for the driver"

    def __init__(self, symbol: str, meaning: str) -> None:
        self.symbol = symbol
        self.meaning = meaning


class Cell(Struct, frozen=True):
    slot: Slot
    use: Use
    file: str


class SlotMap(Struct, frozen=True):
    vm: NodeVm
    cells: Sequence[Cell]
    ghosts: int

    @property
    def summary(self) -> str:
        limit, uses = self.vm.node.attach_limit, [cell.use for cell in self.cells]
        unusable = [use for use in (Use.DAMAGED, Use.QUARANTINED) if use in uses]
        original = self.vm.node.original_limit
        lowered = "" if original is None else f" (csi-ghost lowered it from {original})"
        return ", ".join(
            [
                counted(len(self.vm.csi_slots), "CSI disk"),
                counted(len(self.vm.attachments), "attachment"),
                counted(self.ghosts, "ghost"),
                *(f"{uses.count(use)} {use.meaning}" for use in unusable),
                f"{room(self.vm).free} free",
                "no limit" if limit is None else f"limit {limit}{lowered}",
            ]
        )

    @property
    def caveats(self) -> list[str]:
        caveats = ["The mapping is not verified."] if self.vm.doubt else []
        if self.vm.qemu_responsive is False:
            caveats.append("QEMU did not answer, so the disks that it really holds are unknown.")
        elif unseen := self.vm.unseen:
            caveats.append(f"{unseen[0].upper()}{unseen[1:]}.")
        if (shortage := room(self.vm).shortage) and shortage.sign in _OUT_OF_REACH:
            caveats.append(f"Some empty slots are of no use: {shortage.detail}.")
        return caveats


def slot_maps(report: Report) -> list[SlotMap]:
    findings = report.findings_by_vm()
    return [_slot_map(vm, findings[vm.vm.id]) for vm in report.vms]


def _slot_map(vm: NodeVm, findings: Sequence[Finding]) -> SlotMap:
    ghosts = {finding.slot for finding in findings if finding.kind is Kind.GHOST}
    # A volume that is stuck attaching has a slot, though Kubernetes does not know it yet.
    # A duplicate is found in one of its slots, and is a danger in all.
    anywhere = {
        f.volume for f in findings if f.volume and (f.slot is None or f.kind is Kind.DUPLICATE_SLOT)
    }
    troubled = {finding.slot for finding in findings}
    troubled |= {slot for slot, e in vm.config.entries.items() if e.drive.volume in anywhere}
    settled = {va.volume for va in vm.attachments if va.is_settled}

    def cell(slot: Slot) -> Cell:
        entry = vm.config.entries.get(slot)
        if entry and entry.is_quarantined:
            use = Use.QUARANTINED
        elif slot in vm.damage:
            use = Use.DAMAGED
        elif slot in troubled:
            use = Use.GHOST if slot in ghosts else Use.PROBLEM
        elif entry is None:
            use = Use.FREE if slot in DRIVER_SLOTS else Use.RESERVED
        elif slot not in vm.csi_slots:
            use = Use.OTHER
        else:
            use = Use.LIVE if entry.drive.volume in settled else Use.CHANGING
        return Cell(slot, use, entry.drive.file if entry else "")

    return SlotMap(vm, [cell(slot) for slot in SLOTS.values()], len(ghosts))
