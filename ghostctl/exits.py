"""Exit statuses, which scripts rely on."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    TROUBLE = 1
    USAGE = 2
    UNREADABLE = 3
    INTERRUPTED = 130
