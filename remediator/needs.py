"""What a subject needs that no look reads: rights, above all. Answers are kept for a while."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from msgspec import Struct

from csi_ghost.clock import Clock
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.errors import ApiError, Unknown, or_unknown
from csi_ghost.hazards.reasons import Reason
from csi_ghost.permissions import ACTIONS, DETACH, STORAGE_AUDIT, Right, privilege_refusal
from csi_ghost.proxmox.vms import VmId
from csi_ghost.reading import Reader
from csi_ghost.volumes import VolumeId
from remediator.case import Hold

_KEPT_FOR = 120


class Need(Struct, frozen=True):
    """`check` is given the reader and `arguments`. It says what is wrong, or None.

    It raises a 403 for a missing right, and any other error if it cannot tell.
    """

    reason: Reason
    check: Callable[..., str | None]
    arguments: tuple[object, ...] = ()


Answer: TypeAlias = Hold | Unknown | None


class Needs:
    def __init__(self, reader: Reader, clock: Clock) -> None:
        self._reader = reader
        self._clock = clock
        self._answers: dict[Need, tuple[float, Answer]] = {}

    def ask(self, need: Need) -> Answer:
        now = self._clock.uptime()
        if need not in self._answers or self._answers[need][0] <= now:
            self._answers = {n: kept for n, kept in self._answers.items() if now < kept[0]}
            wrong = or_unknown(need.check, self._reader, *need.arguments)
            if isinstance(wrong, Unknown):
                if wrong.status != 403:
                    return wrong
                wrong = wrong.cause
            self._answers[need] = now + _KEPT_FOR, Hold(need.reason, wrong) if wrong else None
        return self._answers[need][1]

    def forget(self) -> None:
        self._answers.clear()


def missing_for(action: str, reader: Reader, vms: Iterable[NodeVm]) -> list[Unknown]:
    """Each right of the action that is missing on these VMs, or could not be asked for."""
    rights = ACTIONS[action]
    wanted = [*map(right, rights.kubernetes)]
    for vm in vms:
        wanted += (privilege(vm.vm.id, name) for name in rights.on_vm)
        for slot in vm.csi_slots if rights.sets_volumes else ():
            if volume := vm.config.entries[slot].drive.volume:
                wanted += to_set(vm.vm.id, volume)
    return list(dict.fromkeys(refusals(reader, wanted)))


def refusals(reader: Reader, wanted: Iterable[Need]) -> Iterator[Unknown]:
    answers = (or_unknown(need.check, reader, *need.arguments) for need in dict.fromkeys(wanted))
    return (answer for answer in answers if isinstance(answer, Unknown))


def right(wanted: Right) -> Need:
    return Need(Reason.NOT_PERMITTED, _require_right, (wanted,))


def privilege(vm: VmId, name: str, path: str = "", reason: Reason = Reason.NOT_PERMITTED) -> Need:
    return Need(reason, _require_privilege, (vm.region, name, path or f"/vms/{vm.vmid}"))


def to_set(vm: VmId, volume: VolumeId) -> list[Need]:
    """What Proxmox asks of whoever puts this volume in a slot, which a revert does too."""
    needs = [privilege(vm, DETACH), privilege(vm, STORAGE_AUDIT, f"/storage/{volume.storage}")]
    if volume.owner is not None:
        needs.append(privilege(vm, DETACH, f"/vms/{volume.owner}"))
    return needs


def to_cover(vm: VmId, reason: Reason = Reason.NOT_PERMITTED) -> list[Need]:
    """For a placeholder, and for the monitor that shows where one belongs."""
    return [privilege(vm, name, reason=reason) for name in ACTIONS["quarantine"].on_vm]


def _require_right(reader: Reader, wanted: Right) -> None:
    if not reader.kube.allows(wanted):
        raise wanted.refusal()


def _require_privilege(reader: Reader, region: str, name: str, path: str) -> None:
    granted = reader.may(region, name, path)
    if isinstance(granted, Unknown):
        raise ApiError(granted.cause)
    if not granted:
        raise privilege_refusal(name, reader.proxmox(region).identity, path)
