"""A person at a terminal, who runs `ghostctl`, interrupts it, and types what it prints."""

import io
import json
import signal
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from csi_ghost.clock import SystemClock
from ghostctl.main import main
from tests.oncall.operator import Operator
from tests.safety.evidence import Process
from tests.safety.saboteur import Turn
from tests.safety.starts import gist

# `reconcile` looks this often. Fewer looks, further apart, cost less and lose nothing.
_ITS_PAUSE, _PAUSE = 5, 20
_AS_IN_A_SHELL = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_ONLY_READ = ("can-drain", "doctor", "explain", "history", "orphans", "scan", "status")


class _Killed(BaseException):
    """Ends a command that a real process would not have outlived."""


class _Result(NamedTuple):
    status: int
    out: str = ""
    err: str = ""


class Person:
    """Each method with no underscore is a `Typed` step's command."""

    def __init__(self, run, config):
        self._run, self._config = run, ("-c", config)
        self._operator = Operator(run.lab, self._printed_ghostctl)
        self._strikes = []
        self.has_paused = False

    def types(self, typed):
        self._strikes = list(typed.strikes)
        name, *arguments = typed.command
        getattr(self, name)(*arguments)

    def reconcile(self):
        self._write("reconcile", "--apply", *self._config)

    def undo(self):
        if not any(change.step == "detach" for change in self._run.audit.changes):
            return
        attempts = self._ask("history")[0].get("attempts", ())
        if detaches := [attempt for attempt in attempts if attempt["action"] == "detach"]:
            latest = max(detaches, key=lambda attempt: attempt["started_at"])
            self._write("undo", latest["id"], "--apply", *self._config)

    def resume(self):
        self._ghostctl(Turn(self._run, Process(None)), "resume", "--all", *self._config)

    def follow_scan(self, index):
        answer, process = self._ask("scan")
        if cures := [f["commands"] for f in answer.get("findings", ()) if f["commands"]]:
            self._follow(cures[index % len(cures)], process)

    def follow_explain(self, name):
        """With no name, it asks about a pod that waits."""
        pods = self._run.world.kubernetes.all("pods")
        waiting = [pod["metadata"] for pod in pods if pod["status"]["phase"] == "Pending"]
        if name or waiting:
            answer, process = self._ask(
                "explain", name or "{namespace}/{name}".format(**waiting[0])
            )
            self._follow(answer.get("commands", ()), process)

    def _ask(self, *words):
        self._run.happen(("actors_settle",))
        turn = Turn(self._run, Process(None))
        result = self._ghostctl(turn, *words, "-o", "json", *self._config)
        return json.loads(result.out or "{}"), turn.process

    def _follow(self, lines, process):
        """It stops at the first line that fails."""
        run = self._run
        process.is_a_person = True
        for line in lines:
            run.on_step(f"  $ {line}")
            run.tally[f"printed: {gist(line)}"] += 1
            turn = Turn(run, process, is_ambushed=False)
            with run.turn_of(turn), run.audit.starts.printed(line):
                succeeded = self._operator.run(line)
            run.audit.pass_ended(turn.changes)
            if not succeeded:
                return

    def _printed_ghostctl(self, *words):
        return _Result(0) if words[0] in _ONLY_READ else self._write(*words)

    def _write(self, *words):
        run, strikes, self._strikes = self._run, self._strikes, []
        run.audit.listed.update(word for n, word in enumerate(words) if words[n - 1] == "--action")
        self.has_paused |= words[0] in ("pause", "undo")
        turn = Turn(run, Process(None), strikes)
        result = self._ghostctl(turn, *words)
        run.tally[f"typed: {words[0]}"] += 1
        run.audit.command_ended(turn.changes, was_interrupted=turn.was_interrupted)
        return result

    def _ghostctl(self, turn, *words):
        run, out, err = self._run, io.StringIO(), io.StringIO()
        with ExitStack() as stack:
            for signum, handler in _AS_IN_A_SHELL.items():
                stack.callback(signal.signal, signum, signal.signal(signum, handler))
            for context in (
                patch.object(sys, "argv", ["ghostctl", *map(str, words)]),
                patch.object(SystemClock, "now", run.clock.now),
                patch.object(SystemClock, "uptime", run.clock.uptime),
                patch.object(SystemClock, "sleep", self._sleep),
                patch.object(run.client, "after_call", lambda: _deliver_signal(turn)),
                redirect_stdout(out),
                redirect_stderr(err),
                run.turn_of(turn),
            ):
                stack.enter_context(context)
            try:
                main()
            except SystemExit as stop:
                status = int(stop.code or 0)
            except _Killed:
                status = 137
        return _Result(status, out.getvalue(), err.getvalue())

    def _sleep(self, seconds):
        if seconds >= _ITS_PAUSE:
            self._run.happen(("actors_settle",))
            seconds = max(seconds, _PAUSE)
        self._run.clock.sleep(seconds)


def _deliver_signal(turn):
    """It arrives while the command waits for a reply. With no handler, it kills."""
    signum, turn.signal = turn.signal, None
    if signum and signal.getsignal(signum) is signal.SIG_DFL:
        turn.has_crashed = True
    if turn.has_crashed:
        raise _Killed
    if signum:
        signal.raise_signal(signum)
