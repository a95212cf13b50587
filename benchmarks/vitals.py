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


def processor_ticks() -> tuple[int, int]:
    """Those in which this machine worked, and those in which its hypervisor kept it waiting."""
    words = Path("/proc/stat").read_text().split()[1:9]
    user, nice, system, _, _, irq, softirq, stolen = map(int, words)
    return user + nice + system + irq + softirq, stolen
