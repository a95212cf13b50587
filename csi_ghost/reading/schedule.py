"""Which signals are due from which VMs of one region."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set

from csi_ghost.diagnosis.findings import Kind
from csi_ghost.proxmox.vms import VmId
from csi_ghost.reading.memory import NEVER, Memory
from csi_ghost.reading.poller import Visit
from csi_ghost.reading.rota import Rota
from csi_ghost.reading.signals import CONFIG, SIGNALS, Signal


class Schedule:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._rotas = {signal: Rota(signal.period) for signal in SIGNALS if signal.period}
        # VMs that are due and have not been read since, each with the uptime of its last read.
        self._owed: dict[Signal, dict[VmId, float]] = defaultdict(dict)

    def due(
        self,
        signals: Iterable[Signal],
        nodes: Set[VmId],
        suspects: Mapping[VmId, Set[Kind]],
        now: float,
    ) -> list[Visit]:
        listed = self._memory.states.keys()
        of_nodes, others = listed & nodes, listed - nodes
        due: dict[VmId, list[Signal]] = defaultdict(list)
        for signal in signals:
            members = of_nodes if signal.of_nodes else others
            vms = self._in_turn(signal, members, now)
            for vm in members & suspects.keys():
                if self._is_pressing(signal, vm, suspects[vm], now):
                    vms.add(vm)
            for vm in vms:
                due[vm].append(signal)
        return [Visit(vm, wanted, vm in suspects) for vm, wanted in due.items()]

    def turns(self, nodes: Set[VmId], by: float) -> list[Visit]:
        """The VMs that become due by that uptime. They stay due until they have been read."""
        listed = self._memory.states.keys()
        due: dict[VmId, list[Signal]] = defaultdict(list)
        for signal in self._rotas:
            for vm in self._owing(
                signal, listed & nodes if signal.of_nodes else listed - nodes, by
            ):
                due[vm].append(signal)
        return [Visit(vm, wanted) for vm, wanted in due.items()]

    def untried(self, nodes: Set[VmId], since: float) -> set[VmId]:
        """The VMs that are or may be nodes, and whose config was not asked for since then."""
        memory = self._memory
        if memory.failure:
            return set()
        return {
            vm
            for vm, state in memory.states.items()
            if (vm in nodes or state.uuid is None) and memory.tried_at(vm, CONFIG) < since
        }

    def _in_turn(self, signal: Signal, members: Set[VmId], now: float) -> set[VmId]:
        if signal.period is None:
            return set()
        if signal.period == 0:
            return set(members)
        memory = self._memory
        # A VM that was never read, or whose last read failed, is due at once.
        unknown = {
            vm
            for vm in members
            if memory.tried_at(vm, signal) == NEVER or memory.has_failed(vm, signal)
        }
        return unknown | self._owing(signal, members, now)

    def _owing(self, signal: Signal, members: Set[VmId], now: float) -> set[VmId]:
        tried = {vm: self._memory.tried_at(vm, signal) for vm in members}
        owed = {vm: at for vm, at in self._owed[signal].items() if tried.get(vm) == at < now}
        owed |= {vm: tried[vm] for vm in self._rotas[signal].due(members, now)}
        self._owed[signal] = owed
        return set(owed)

    def _is_pressing(self, signal: Signal, vm: VmId, kinds: Set[Kind], now: float) -> bool:
        if not signal.evidence_for.isdisjoint(kinds):
            return True
        period = signal.suspect_period
        return period is not None and now - self._memory.tried_at(vm, signal) >= period
