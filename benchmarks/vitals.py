"""What Linux says of a process."""

from pathlib import Path


def peak_megabytes(pid: int) -> float:
    return _status(pid, "VmHWM") * 1024 / 1e6


def megabytes(pid: int) -> float:
    return _status(pid, "VmRSS") * 1024 / 1e6


def threads(pid: int) -> int:
    return _status(pid, "Threads")


def descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def _status(pid: int, field: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
