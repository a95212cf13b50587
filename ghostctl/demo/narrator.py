"""Retells the remediator's own log as it is written."""

import json
import time
from itertools import groupby
from pathlib import Path
from typing import Any

from csi_ghost.text import counted
from ghostctl.terminal import Terminal

_PASSING = ("unconfirmed", "budget")


class Narrator:
    def __init__(self, log: Path, terminal: Terminal) -> None:
        self._log = log
        self._terminal = terminal
        self._lines_told = 0
        self._started = time.monotonic()
        self._firing = 0
        self._reasons: dict[str, str] = {}

    def is_held_for_good(self, volume: str) -> bool:
        return self._reasons.get(volume, "unconfirmed") not in _PASSING

    def catch_up(self) -> None:
        lines = self._log.read_text().split("\n")[self._lines_told : -1]
        self._lines_told += len(lines)
        events = [json.loads(line) for line in lines if line.startswith("{")]
        for (name, _), group in groupby(events, lambda e: (e["event"], e.get("reason"))):
            if name == "held":
                self._tell_holds(list(group))
            elif name == "alerts received":
                self._tell_alerts(list(group)[-1]["firing"])
            elif name == "attempt finished":
                for event in group:
                    self._tell_attempt(event)

    def _tell_alerts(self, firing: int) -> None:
        if firing > self._firing:
            self._say("alert", f"CsiGhostDisk fires for {counted(firing, 'disk')}", "magenta")
        self._firing = firing

    def _tell_holds(self, events: list[dict[str, Any]]) -> None:
        self._reasons |= {event["volume"]: event["reason"] for event in events}
        first = events[0]
        text = f"{counted(len(events), 'ghost')}, {first['reason']}: {first['detail']}"
        self._say("held", text, "yellow")

    def _tell_attempt(self, event: dict[str, Any]) -> None:
        place = f"{event['slot']} of {event['k8s_node']}"
        if event["outcome"] == "detached":
            self._say("detached", place, "green")
        else:
            self._say(event["outcome"], f"{place}: {event['detail']}", "red")

    def _say(self, what: str, text: str, style: str) -> None:
        label = f"{time.monotonic() - self._started:4.0f}s  {what}"
        self._terminal.paragraph(text, 17, style, label=label)
