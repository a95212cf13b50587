"""Every right that an action may come to need beyond the remediator's own, for `doctor`."""

from collections.abc import Iterator

from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.errors import Unknown
from csi_ghost.permissions import DETACH, action_rights
from csi_ghost.reading import Reader
from remediator import needs


def missing_for(action: str, reader: Reader, report: Report) -> list[Unknown]:
    """What is missing holds that action alone, and leaves the service ready."""
    wanted = [*map(needs.right, action_rights(action))]
    wanted += (need for vm in report.vms for need in _on_vm(action, vm))
    return list(dict.fromkeys(needs.refusals(reader, wanted)))


def _on_vm(action: str, vm: NodeVm) -> Iterator[needs.Need]:
    if action == "reattach":
        yield needs.privilege(vm.vm.id, DETACH)
    elif action == "quarantine":
        yield from needs.to_cover(vm.vm.id)
        for slot in vm.csi_slots:
            if volume := vm.config.entries[slot].drive.volume:
                yield from needs.to_set(vm.vm.id, volume)
