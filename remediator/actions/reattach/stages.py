"""The names of a reattach's parts."""

from enum import StrEnum, auto

NAME = "reattach"
# The aims: with its entry removed first, or as it is.
ATTACHED_AGAIN, GIVEN_BACK = "attached again", "handed back to the driver"


class Stage(StrEnum):
    CLEAR = auto()
    SETTLE = auto()
    REMOVE = auto()
    HAND_BACK = auto()
    ATTACH = auto()
