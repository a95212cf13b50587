"""What Linux says of a process."""

from contextlib import suppress
from pathlib import Path


def peak_megabytes(pid: int) -> float:
    return _status(pid, "VmHWM") * 1024 / 1e6


def megabytes(pid: int) -> float:
    return _status(pid, "VmRSS") * 1024 / 1e6


def threads(pid: int) -> int:
    return _status(pid, "Threads")


def sockets(pid: int) -> int:
    count = 0
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # closed since it was listed
            count += descriptor.readlink().name.startswith("socket:")
    return count


def _status(pid: int, field: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
