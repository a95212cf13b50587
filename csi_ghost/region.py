"""Reads one Proxmox cluster politely, and remembers the latest answer about each VM.

A dead host can hold a call for many seconds, and there are only three calls to go round. So what
has gone silent is reported as unknown at once, and probed in the background until it answers.
"""

import random
import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeAlias, TypeVar

from msgspec.structs import replace

from csi_ghost.clock import Clock
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.proxmox.client import Proxmox
from csi_ghost.proxmox.session import MAX_CONCURRENT_READS
from csi_ghost.proxmox.vms import Vm, VmConfig, VmId
from csi_ghost.snapshot import VmState

T = TypeVar("T")
# A kind of read on one host. Configs and statuses come from different daemons, which hang apart.
Lane: TypeAlias = tuple[str, str]

READ_DEADLINE = 30
_NOT_READ = Unknown("not read yet")
_OUT_OF_TIME = Unknown("not reached in time, as Proxmox is answering slowly")
# One silent VM may be that VM's own trouble. A second one means the host.
_SILENT_VMS_PER_HOST = 2


class Region:
    def __init__(self, proxmox: Proxmox, timeout: float, clock: Clock) -> None:
        self.proxmox = proxmox
        self._clock = clock
        self._seconds_left: float = READ_DEADLINE
        self.failure: Unknown | None = _NOT_READ
        self._states: dict[VmId, VmState] = {}
        self._pool = ThreadPoolExecutor(MAX_CONCURRENT_READS, f"proxmox-{proxmox.region}")
        self._silences = _Silences(slow=min(timeout / 2, 2))

    @property
    def states(self) -> Mapping[VmId, VmState]:
        if self.failure:
            return {vm: replace(state, config=self.failure) for vm, state in self._states.items()}
        # The listing does not mark the templates of a host that is down.
        return {
            vm: state
            for vm, state in self._states.items()
            if isinstance(state.config, Unknown) or not state.config.is_template
        }

    def relist(self, allowance: float) -> None:
        """Start a round. Its reads may take `allowance` seconds between them."""
        self._seconds_left = allowance
        listing = self._silences.ask(("listing", ""), 0, self.proxmox.vms)
        self._silences.probe(self._pool)
        if isinstance(listing, Unknown):
            self.failure = listing
            return
        self.failure = None
        known = self._states
        self._states = {
            vm.id: replace(known[vm.id], vm=vm) if vm.id in known else VmState(vm, _NOT_READ)
            for vm in listing
        }

    def never_read(self) -> set[VmId]:
        return {vm for vm, state in self._states.items() if state.config is _NOT_READ}

    def unread(self) -> set[VmId]:
        return {vm for vm, state in self._states.items() if isinstance(state.config, Unknown)}

    def read_configs(self, vms: Collection[VmId]) -> None:
        for vm, config in self._read("config", self._config, vms).items():
            state = self._states[vm]
            uuid = state.uuid if isinstance(config, Unknown) else config.uuid
            self._states[vm] = replace(state, config=config, uuid=uuid)

    def read_statuses(self, vms: Collection[VmId]) -> None:
        for vm, status in self._read("status", self.proxmox.status, vms).items():
            self._states[vm] = replace(self._states[vm], status=status)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self.proxmox.close()

    def _config(self, vm: Vm) -> VmConfig:
        """Always read afresh. If it equals the last one, memory need not hold them both."""
        config, last = self.proxmox.config(vm), self._states.get(vm.id)
        held = last.config if last else None
        return held if isinstance(held, VmConfig) and held == config else config

    def _read(
        self, what: str, read: Callable[[Vm], T], vms: Collection[VmId]
    ) -> dict[VmId, T | Unknown]:
        deadline = self._clock.uptime() + self._seconds_left

        def ask(vm: Vm) -> T | Unknown:
            if self._clock.uptime() > deadline:
                return _OUT_OF_TIME
            return self._silences.ask((what, vm.host), vm.id.vmid, partial(read, vm))

        wanted = [] if self.failure else sorted(vm for vm in vms if vm in self._states)
        # Those that the last round did not reach go first, so that the same ones never starve.
        wanted.sort(key=lambda vm: self._states[vm].config is not _OUT_OF_TIME)
        answers = list(self._pool.map(ask, [self._states[vm].vm for vm in wanted]))
        self._seconds_left = deadline - self._clock.uptime()
        self._silences.probe(self._pool)
        return dict(zip(wanted, answers, strict=True))


class _Silences:
    """Remembers the reads that failed slowly. One that fails fast costs nothing to repeat."""

    def __init__(self, slow: float) -> None:
        self._slow = slow
        self._lock = threading.Lock()
        self._silent: dict[Lane, dict[int, Unknown]] = {}
        self._skipped: dict[Lane, dict[int, Callable[[], object]]] = {}
        self._probe: Future[None] | None = None

    def ask(self, lane: Lane, vmid: int, read: Callable[[], T]) -> T | Unknown:
        with self._lock:
            silent = self._silent.get(lane, {})
            if vmid in silent or len(silent) >= _SILENT_VMS_PER_HOST:
                self._skipped.setdefault(lane, {})[vmid] = read
                return next(iter(silent.values()))
        answer, silence = self._timed(read)
        if silence:
            with self._lock:
                self._silent.setdefault(lane, {})[vmid] = silence
        return answer

    def probe(self, pool: ThreadPoolExecutor) -> None:
        """One probe at a time, for the lane that has waited longest, by any one of its VMs."""
        with self._lock:
            if self._skipped and (self._probe is None or self._probe.done()):
                lane = next(iter(self._skipped))
                read = random.choice(list(self._skipped.pop(lane).values()))
                self._probe = pool.submit(self._retry, lane, read)

    def _retry(self, lane: Lane, read: Callable[[], object]) -> None:
        if self._timed(read)[1] is None:
            with self._lock:
                self._silent.pop(lane, None)

    def _timed(self, read: Callable[[], T]) -> tuple[T | Unknown, Unknown | None]:
        started = time.monotonic()
        answer = or_unknown(read)
        is_slow = time.monotonic() - started > self._slow
        return answer, answer if is_slow and isinstance(answer, Unknown) else None
