"""Makes the calls to one Proxmox cluster, three at a time, and records the answers."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from functools import partial

from msgspec import Struct

from csi_ghost.clock import Clock
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.proxmox.reader import ProxmoxReader
from csi_ghost.proxmox.session import MAX_CONCURRENT_READS
from csi_ghost.proxmox.vms import VmConfig, VmId
from csi_ghost.reading.memory import NEVER, Memory
from csi_ghost.reading.rights import Rights
from csi_ghost.reading.signals import CONFIG, SIGNALS, STATUS, Signal
from csi_ghost.reading.silences import Silences


class Visit(Struct, frozen=True):
    """The signals to read from one VM."""

    vm: VmId
    signals: Collection[Signal]
    is_suspect: bool = False


class Allowances:
    """What each signal may still spend in one refresh. `most` caps the periodic signals.

    VMs with findings have a separate time budget, so neither group uses up the other's.
    """

    def __init__(self, most: float = math.inf) -> None:
        self._most = most
        self._spent: dict[tuple[Signal, bool], float] = defaultdict(float)
        self._lock = threading.Lock()

    def cover(self, signal: Signal, visit: Visit) -> bool:
        most = signal.allowance if signal.period == 0 else min(signal.allowance, self._most)
        return self._spent[signal, visit.is_suspect] <= most

    def spend(self, signal: Signal, visit: Visit, seconds: float) -> None:
        with self._lock:
            self._spent[signal, visit.is_suspect] += seconds


class Poller:
    def __init__(self, proxmox: ProxmoxReader, timeout: float, clock: Clock) -> None:
        self.proxmox = proxmox
        self.memory = Memory()
        self.rights = Rights(proxmox, clock)
        # Called whenever a read ends, well or badly, on whichever thread made it.
        self.listeners: list[Callable[[], None]] = []
        self._clock = clock
        self._pool = ThreadPoolExecutor(MAX_CONCURRENT_READS, f"proxmox-{proxmox.region}")
        self._silences = Silences(slow=min(timeout / 2, 2))

    def relist(self) -> None:
        self.memory.relist(self._silences.ask(("listing", ""), 0, self.proxmox.vms))
        self._progress()
        self._silences.probe(self._pool)

    def read(
        self, visits: Iterable[Visit], allowances: Allowances | None = None, until: float = math.inf
    ) -> bool:
        """Returns whether any answer has changed.

        A VM skipped for lack of allowance, or past the uptime `until`, keeps its last answer.
        """
        if self.memory.failure:
            return False
        visits = [visit for visit in visits if visit.vm in self.memory.known]
        if any(signal.privileges for visit in visits for signal in visit.signals):
            self.rights.renew()
        queue = iter(self._in_turn(visits))

        def lane() -> bool:
            # A task for each VM would wake this thread at every call, and slow the others down.
            return sum(self._visit(visit, allowances, until) for visit in queue) > 0

        if len(visits) > 1:
            lanes = [self._pool.submit(lane) for _ in range(MAX_CONCURRENT_READS)]
            # Once one has emptied the queue, a task still queued behind a probe has no work.
            wait(lanes, return_when=FIRST_COMPLETED)
            news = [future.result() for future in lanes if not future.cancel()]
        else:
            news = [lane()]
        self._silences.probe(self._pool)
        return any(news)

    def read_holders(self, but: Collection[VmId] = ()) -> None:
        """Read what tells which disks each VM holds, unless it was asked for this report."""
        memory = self.memory

        def unasked(signal: Signal) -> list[VmId]:
            others = (vm for vm in memory.states if vm not in but)
            return [vm for vm in others if signal.field not in memory.asked.get(vm, ())]

        self.read(Visit(vm, [CONFIG]) for vm in unasked(CONFIG))
        # Only QEMU can tell whether the disk of a hidden or covered entry is still in the VM.
        self.read(
            Visit(vm, [STATUS])
            for vm in unasked(STATUS)
            if isinstance(config := memory.known[vm].config, VmConfig)
            and any(entry.is_leaving for entry in config.entries.values())
        )

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self.proxmox.close()

    def _in_turn(self, visits: Sequence[Visit]) -> list[Visit]:
        """VMs with findings, then those read longest ago, so that no VM is always skipped."""

        def turn(visit: Visit) -> tuple[bool, float, int]:
            asked = (self.memory.tried_at(visit.vm, signal) for signal in visit.signals)
            return not visit.is_suspect, min(asked, default=math.inf), visit.vm.vmid

        return sorted(visits, key=turn)

    def _visit(self, visit: Visit, allowances: Allowances | None, until: float) -> bool:
        if self._clock.uptime() > until:
            return False
        vm, is_news = visit.vm, False
        wanted: list[Signal] = []
        for signal in visit.signals:
            if not self.rights.worth_trying(signal.privileges, vm.vmid):
                is_news |= self._record(vm, signal, None)
            # With no earlier answer to fall back on, a VM is asked whatever it costs.
            elif (
                allowances is None
                or self.memory.tried_at(vm, signal) == NEVER
                or allowances.cover(signal, visit)
            ):
                wanted += [signal, signal.follows or signal]
        for signal in filter(wanted.__contains__, SIGNALS):
            started = self._clock.uptime()
            is_news |= self._record(vm, signal, self._ask(vm, signal))
            self._progress()
            if allowances:
                allowances.spend(signal, visit, self._clock.uptime() - started)
        return is_news

    def _ask(self, vm: VmId, signal: Signal) -> object:
        state = self.memory.known[vm]
        read = partial(signal.read, self.proxmox, state, self._clock)
        if signal.follows:
            # The host has just answered, so a timeout here is this VM's fault, not the host's.
            answer = or_unknown(read)
        else:
            answer = self._silences.ask((signal.field, state.vm.host), vm.vmid, read)
        is_refused = isinstance(answer, Unknown) and answer.status == 403
        return None if signal.privileges and is_refused else answer

    def _record(self, vm: VmId, signal: Signal, answer: object) -> bool:
        return self.memory.record(vm, signal, answer, self._clock.uptime())

    def _progress(self) -> None:
        for listener in self.listeners:
            listener()
