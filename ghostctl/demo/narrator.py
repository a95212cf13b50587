"""Retells the remediator's own log as it is written."""

import json
import time
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Any

from csi_ghost.ledger.entries import ATTACH_CHECK
from csi_ghost.text import counted
from ghostctl.terminal import Terminal

_PASSING = ("unconfirmed", "budget")


class Narrator:
    def __init__(self, log: Path, terminal: Terminal) -> None:
        self._log = log
        self._terminal = terminal
        self._lines_told = 0
        self._started = time.monotonic()
        self._has_alerts = False
        self._done: Counter[str] = Counter()
        self._reasons: dict[str, str] = {}

    def is_held_for_good(self, volume: str) -> bool:
        return self._reasons.get(volume, "unconfirmed") not in _PASSING

    def times_done(self, action: str) -> int:
        return self._done[action]

    def catch_up(self) -> None:
        lines = self._log.read_text().split("\n")[self._lines_told : -1]
        self._lines_told += len(lines)
        events = [{"action": "detach"} | json.loads(line) for line in lines if line[:1] == "{"]
        topics = groupby(events, lambda e: (e["event"], e["action"], e.get("reason")))
        for (name, _, _), group in topics:
            if name == "held":
                self._tell_holds(list(group))
            elif name == "alerts received" and not self._has_alerts:
                self._has_alerts = True
                self.tell("alert", "reaches the remediator's webhook", "magenta")
            elif name == "attach refused" and not self._done[ATTACH_CHECK]:
                self._done[ATTACH_CHECK], event = 1, next(group)
                where = f"the attach to {event['k8s_node']}"
                self.tell("refused", f"{where}: {event['detail']}", "yellow")
            elif name == "attempt finished":
                for event in group:
                    self._tell_attempt(event)

    def tell(self, what: str, text: str, style: str = "cyan") -> None:
        label = f"{time.monotonic() - self._started:4.0f}s  {what}"
        self._terminal.paragraph(text, 17, style, label=label)

    def _tell_holds(self, events: list[dict[str, Any]]) -> None:
        first = events[0]
        what = first["action"]
        if what == "detach":
            self._reasons |= {event["volume"]: event["reason"] for event in events}
            what = counted(len(events), "ghost")
        self.tell("held", f"{what}, {first['reason']}: {first['detail']}", "yellow")

    def _tell_attempt(self, event: dict[str, Any]) -> None:
        action, outcome = event["action"], event["outcome"]
        place = " of ".join(filter(None, (event.get("slot"), event["k8s_node"])))
        if outcome == "detached":
            self.tell(outcome, place, "green")
        elif outcome == "done":
            self._done[action] += 1
            self.tell(outcome, f"{action} {place}: {event['detail']}", "green")
        else:
            self.tell(outcome, f"{action} {place}: {event['detail']}", "red")
