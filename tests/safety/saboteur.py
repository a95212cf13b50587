"""Sees every call of the state machine's replicas, and strikes at the chosen ones."""

import re
import signal
import threading
from collections import Counter
from functools import partial

from simulator import Reply
from simulator.messages import DROPPED
from tests.safety.chaos import NO_OBSTACLES, NODES, Work

_NO_WRITES = re.compile("/(monitor|selfsubjectaccessreviews|events)$")
_API_ERRORS = {
    "drop": DROPPED,
    "html": Reply(body=b"<html>Please sign in</html>", content_type="text/html"),
    429: Reply.too_many_requests(2),
}


class Turn:
    """One process's turn to work."""

    def __init__(self, run, process, strikes=(), *, is_ambushed=True):
        self.process = process
        self.has_crashed = self.was_struck = self.was_interrupted = False
        self.signal = None  # on its way to the process
        self.changes = []
        self._run, self._strikes = run, list(strikes)
        self._ambushes = run.ambushes if is_ambushed else []
        self._calls = Counter()
        self._open = {}
        self._lock = threading.RLock()

    def before(self, request):
        audit = self._run.audit
        with self._lock:
            calls = self._count(request)
            change = None if self.has_crashed else audit.name(self.process, request)
            if change:
                calls[change.step] = 1
                self.changes.append(change)
            if answer := self._strike("before", calls, change):
                return answer
            self._open[id(request)] = calls, change, change and audit.watch(change)
            return None

    def after(self, request, reply):
        audit, world = self._run.audit, self._run.world
        with self._lock:
            if id(request) not in self._open:
                return None
            calls, change, judge = self._open.pop(id(request))
            if change:
                change.is_answered = reply.status < 595
                audit.sent(change, reply.status)
                judge()
                for late in (put for put in world.late_puts if "land" not in vars(put)):
                    late.land = partial(_land, audit, change, late.land)
            view = audit.view(request)
            answer = self._strike("after", calls, change)
            if not answer:
                view(self.process)
            elif change:
                change.is_answered = False
            return answer

    def _count(self, request):
        is_write = request.method != "GET" and not _NO_WRITES.search(request.path)
        kind = "write" if is_write else request.path.rpartition("/")[2]
        kind = "configmaps" if kind == "csi-ghost-ledger" else kind
        if is_write or self._calls["write"]:
            self._calls[kind] += 1
        self._calls["call"] += 1
        return {kind: self._calls[kind], "call": self._calls["call"]}

    def _strike(self, when, calls, change):
        answer = None
        waiting = [(s, strikes) for strikes in (self._strikes, self._ambushes) for s in strikes]
        for strike, strikes in waiting:
            is_due = strike.when == when and calls.get(strike.kind) == strike.nth
            if is_due and not self.has_crashed:
                strikes.remove(strike)
                self.was_struck = True
                name = strike.event[0]
                self._run.tally[f"struck by: {name}"] += 1
                if name == "crash" and change:
                    self._run.tally[f"crash: {when} {change.step}"] += 1
                kills = name == "interrupt" and self.was_interrupted
                for earlier in self.changes:
                    earlier.is_disturbed |= kills or name not in NO_OBSTACLES
                answer = self._happen(strike.event, change) or answer
        # After kill -9, nothing more of this process reaches anyone.
        return DROPPED if self.has_crashed else answer

    def _happen(self, event, change):
        match event:
            case ("crash",):
                self.has_crashed = True
            case ("interrupt", name):
                self.signal, self.was_interrupted = signal.Signals[name], True
            case ("api_error", how):
                return _API_ERRORS.get(how) or Reply(how)
            case ("other_replica_works",):
                self._run.work(Work(self._run.rival_of(self.process), 2))
            case ("time_passes", seconds) if change:
                # Together with the other delays, still inside the 15 minutes that we assume.
                self._run.happen(("time_passes", min(seconds, 100)))
            case (name, node, *rest) if change and node in NODES:
                self._run.happen((name, change.node.name, *rest))
            case _:
                self._run.happen(event)
        return None


def _land(audit, change, land):
    judge = audit.watch(change)
    land()
    judge()
