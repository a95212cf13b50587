"""The shape of advice."""

from itertools import takewhile
from typing import Literal

from msgspec import Struct


class Step(Struct, frozen=True):
    """A `look` changes nothing. The commands of a `decide` are safe only if its note holds."""

    kind: Literal["look", "do", "decide"]
    note: str
    commands: tuple[str, ...] = ()

    @property
    def needs_person(self) -> bool:
        return self.kind == "decide"


def look(note: str, *commands: str) -> Step:
    return Step("look", note, commands)


def do(note: str, *commands: str) -> Step:
    return Step("do", note, commands)


def decide(note: str, *commands: str) -> Step:
    return Step("decide", note, commands)


class Advice(Struct, frozen=True):
    """`action` is the remediator's action that answers this cause, if there is one.

    `is_applied` says that this action has done its part already.
    """

    text: str
    steps: tuple[Step, ...] = ()
    action: str | None = None
    is_applied: bool = False

    @property
    def commands(self) -> list[str]:
        """Those that are safe to run in this order, up to the first step that needs a person."""
        return [command for step in self._unattended for command in step.commands]

    @property
    def changes_something(self) -> bool:
        return any(step.kind == "do" for step in self._unattended)

    @property
    def _unattended(self) -> list[Step]:
        return list(takewhile(lambda step: not step.needs_person, self.steps))
