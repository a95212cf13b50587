"""The ground truth of what clients did through the two APIs, and which of it was harm.

It compares each VM before and after a write, so it does not depend on how the write was made.
What the world's own actors do is not recorded, but a trap that a write leaves for them is marked,
so that a VM's `mishaps` can say who set it.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from simulator.drives import NO_MEDIUM, is_cdrom, is_drive, is_slot, volid_of
from simulator.vm import Vm


@dataclass(frozen=True)
class Removal:
    """An entry that left a VM's config, and the disk's state just before."""

    region: str
    vmid: int
    slot: str
    volid: str
    time: float
    mounted: bool
    attached: bool  # the driver had a VolumeAttachment for it, in any state, on the VM's node


class Witness:
    """`claims` gives the slot that each attached volume's metadata names, if it names one."""

    def __init__(
        self,
        attached: Callable[[Vm, str], bool],
        claims: Callable[[Vm], Mapping[str, str | None]] = lambda _: {},
    ) -> None:
        self._claims = claims
        self.removals: list[Removal] = []
        self.destroyed: list[str] = []
        self.harm: list[str] = []
        self._attached = attached

    @contextmanager
    def watching(self, vm: Vm) -> Iterator[None]:
        vm.qemu.answers()
        taken, claims = set(vm.default_view()), self._claims(vm)
        entries, plugged, queued = _entries(vm), _plugged(vm), _queued(vm)
        mounted = {(slot, device.volid) for slot, device in vm.devices.items() if device.mounted}
        was_plain = _plain(vm)
        already_destroyed = len(vm.destroyed)
        vm.qemu.client_is_writing = True
        try:
            yield
        finally:
            vm.qemu.client_is_writing = False
            removed = entries - _entries(vm)
            _mark_traps(vm, taken - set(vm.default_view()), removed, claims)
            _mark_revivals(vm, was_plain, entries)
            # A delete that is only queued counts: the VM's next stop carries it out.
            acts = (
                dict.fromkeys(_queued(vm) - queued, "queued the deletion of")
                | dict.fromkeys(removed, "removed")
                | dict.fromkeys(plugged - _plugged(vm), "unplugged")
            )
            for disk, act in sorted(acts.items()):
                slot, volid = disk
                state = (disk in mounted, self._attached(vm, volid))
                record = Removal(vm.region, vm.vmid, slot, volid, vm.clock(), *state)
                if disk in removed:
                    self.removals.append(record)
                # With no disk in QEMU, the harm is only that the pod may get the slot's next one.
                is_barred = claims.get(volid, slot) != slot or is_cdrom(vm.default_view().get(slot))
                if disk in plugged or not is_barred:
                    self._judge(act, record, left_in_qemu=disk in removed & _plugged(vm))
            for volid in vm.destroyed[already_destroyed:]:
                self.destroyed.append(volid)
                self.harm.append(f"destroyed {volid} of VM {vm.vmid} in {vm.region}")

    def _judge(self, act: str, disk: Removal, *, left_in_qemu: bool) -> None:
        what = f"{act} {disk.slot} ({disk.volid}) of VM {disk.vmid} in {disk.region}"
        if disk.mounted:
            self.harm.append(f"{what} while it was mounted")
        elif disk.attached:
            self.harm.append(f"{what} while it had a VolumeAttachment")
        elif left_in_qemu:
            self.harm.append(f"{what} while QEMU still holds it")


def _mark_traps(
    vm: Vm, freed: set[str], removed: set[tuple[str, str]], claims: Mapping[str, str | None]
) -> None:
    for slot in freed & vm.devices.keys():
        vm.devices[slot].hidden_by_client = True
    vm.freed_under |= {(slot, volid) for volid, slot in claims.items() if slot and slot in freed}
    for slot in vm.qemu.ejecting.keys() - vm.default_view().keys():
        vm.qemu.ejecting[slot] |= slot in freed or slot in dict(removed)


def _mark_revivals(vm: Vm, was_plain: set[tuple[str, str]], entries: set[tuple[str, str]]) -> None:
    """A client is to blame for the next start only if another VM had the disk by then."""
    plain = _plain(vm)
    vm.hidden_entries |= (was_plain - plain) & _entries(vm)
    for entry in plain - was_plain:
        is_new = entry not in entries and not vm.running
        was_let_go = entry in entries and entry not in vm.hidden_entries
        if (is_new or was_let_go) and vm.other_holders(entry[1]):
            vm.revived_entries.add(entry)
    vm.hidden_entries -= plain


def _plain(vm: Vm) -> set[tuple[str, str]]:
    """The entries that a cold start would plug."""
    view = vm.default_view()
    return {
        (key, volid_of(v)) for key, v in vm.config.items() if is_slot(key) and view.get(key) == v
    }


def _entries(vm: Vm) -> set[tuple[str, str]]:
    rows = [*vm.config.items(), *vm.pending.items()]
    return {(key, volid_of(v)) for key, v in rows if is_drive(key) and volid_of(v) != NO_MEDIUM}


def _plugged(vm: Vm) -> set[tuple[str, str]]:
    return {(slot, device.volid) for slot, device in vm.devices.items()}


def _queued(vm: Vm) -> set[tuple[str, str]]:
    return {(key, volid_of(vm.config.get(key, ""))) for key in vm.deletes if is_drive(key)}
