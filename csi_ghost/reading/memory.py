"""The latest answer of each signal about each VM of one region, and when it was asked."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from csi_ghost.diagnosis.snapshot import VmState
from csi_ghost.errors import Unknown
from csi_ghost.proxmox.vms import Vm, VmConfig, VmId
from csi_ghost.reading.signals import Signal

NEVER = float("-inf")
NOT_READ = Unknown("not read yet")


class Memory:
    """Several threads may record at once, as long as each VM is one thread's."""

    def __init__(self) -> None:
        self.failure: Unknown | None = NOT_READ
        self.known: dict[VmId, VmState] = {}
        # The uptime at which each VM's config last came.
        self.read_at: dict[VmId, float] = {}
        # The fields asked of each VM since the current refresh, survey or look began.
        self.asked: dict[VmId, frozenset[str]] = {}
        self._tried: dict[VmId, dict[str, float]] = {}

    @property
    def states(self) -> Mapping[VmId, VmState]:
        """The VMs without the templates. If the listing failed, every config is unknown."""
        if self.failure:
            return {vm: replace(state, config=self.failure) for vm, state in self.known.items()}
        # The listing does not mark the templates of a host that is down.
        return {
            vm: state
            for vm, state in self.known.items()
            if isinstance(state.config, Unknown) or not state.config.is_template
        }

    def tried_at(self, vm: VmId, signal: Signal) -> float:
        """The uptime at which it was last asked, whatever the answer."""
        return self._tried[vm].get(signal.field, NEVER)

    def has_failed(self, vm: VmId, signal: Signal) -> bool:
        return isinstance(getattr(self.known[vm], signal.field), Unknown)

    def relist(self, listing: Sequence[Vm] | Unknown) -> None:
        if isinstance(listing, Unknown):
            self.failure = listing
            return
        known, self.failure = self.known, None
        self.known = {
            vm.id: replace(known[vm.id], vm=vm) if vm.id in known else VmState(vm, NOT_READ)
            for vm in listing
        }
        self._tried = {vm: self._tried.get(vm, {}) for vm in self.known}
        self.read_at = {vm: at for vm, at in self.read_at.items() if vm in self.known}

    def record(self, vm: VmId, signal: Signal, answer: object, uptime: float) -> bool:
        """Returns whether the answer has changed."""
        state = self.known[vm]
        is_news = bool(answer != getattr(state, signal.field))
        if isinstance(answer, VmConfig):
            if state.uuid not in (None, answer.uuid):
                # Another VM has taken this id, so nothing that was known of it holds.
                state, self._tried[vm] = VmState(state.vm, answer), {}
            state, self.read_at[vm] = replace(state, uuid=answer.uuid, last_config=answer), uptime
        self.known[vm] = replace(state, **{signal.field: answer})
        self._tried[vm][signal.field] = uptime
        self.asked[vm] = self.asked.get(vm, frozenset()) | {signal.field}
        return is_news
