"""Finding, starting and stopping programs, in an environment that names no real cluster."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

from tests.e2e.stack.waiting import eventually

ROOT = Path(__file__).resolve().parents[3]
STACK = ROOT / ".stack"

# Each of these could point a program at somebody's real cluster, or change what it does there.
AMBIENT = ("KUBE", "PVE_", "CSI_GHOST_", "HELM_KUBE", "DRY_RUN", "MAX_DETACH", "PUSHGATEWAY")

Command = Sequence[str | Path]
T = TypeVar("T")

_ports_given: set[int] = set()


def environment(**extra: str) -> dict[str, str]:
    """This process's environment without AMBIENT, with our programs first on PATH."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(AMBIENT)}
    ours = [str(Path(sys.executable).parent), str(STACK / "bin")]
    path = dict.fromkeys(ours + os.environ["PATH"].split(os.pathsep))
    # Merely unsetting KUBECONFIG would send clients on to ~/.kube/config.
    return kept | {"PATH": os.pathsep.join(path), "KUBECONFIG": os.devnull} | extra


def program(name: str | Path) -> str:
    path = shutil.which(name, path=environment()["PATH"])
    if path is None:
        raise FileNotFoundError(f"{name} is not installed: run tests/e2e/install.sh")
    return path


def free_port() -> int:
    """A port that is free now, and that nobody may still be about to bind.

    Each pytest worker has a range of its own, below the ports that the kernel hands out.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    first = 12000 + worker % 4 * 5000
    while True:
        port = random.SystemRandom().randrange(first, first + 5000)
        if port not in _ports_given:
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                _ports_given.add(port)
                return port


def run(
    command: Command,
    *,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    cwd: Path | None = None,
    timeout: float = 120,
    expect: int | None = 0,
) -> subprocess.CompletedProcess[str]:
    """Run a program to its end. `env` adds to the environment; `expect=None` takes any status."""
    result = subprocess.run(
        [program(command[0]), *command[1:]],
        env=environment(**(env or {})),
        input=stdin,
        cwd=cwd,
        timeout=timeout,
        capture_output=True,
        text=True,
    )
    if expect is not None and result.returncode != expect:
        raise AssertionError(
            f"{' '.join(map(str, command))} exited with {result.returncode}, not {expect}:\n"
            f"{result.stdout}{result.stderr}"
        )
    return result


class Process:
    """A background program that can be stopped and started again. Its output goes to `log_file`."""

    def __init__(
        self, command: Command, log_file: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.command = [program(command[0]), *map(str, command[1:])]
        self.log_file = log_file
        self._env = environment(**(env or {}))
        log_file.parent.mkdir(parents=True, exist_ok=True)

    def ready(self) -> bool:
        return True

    def start(self) -> Self:
        with self.log_file.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                env=self._env,
                cwd=self.log_file.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        try:
            self.wait_until(self.ready, f"{self.log_file.stem} is ready", timeout=90)
        except BaseException:
            self.kill()
            raise
        return self

    def wait_until(self, probe: Callable[[], T], claim: str, timeout: float = 30) -> T:
        """Like `eventually`, but it gives up when the program dies, and shows the log."""

        def probe_while_alive() -> T:
            if not (result := probe()) and not self.running:
                raise AssertionError(f"exit status {self._child.returncode} before {claim}")
            return result

        try:
            return eventually(probe_while_alive, claim, timeout)
        except AssertionError as error:
            error.add_note(self.log_tail())
            raise

    def stop(self, grace: float = 10) -> int:
        """Send SIGTERM, then SIGKILL if it is still there after `grace` seconds."""
        self._child.terminate()
        try:
            return self._child.wait(grace)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self._child.send_signal(signal.SIGKILL)
        return self._child.wait()

    def wait(self, timeout: float = 60) -> int:
        return self._child.wait(timeout)

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def log_tail(self, lines: int = 30) -> str:
        return "\n".join([f"--- {self.log_file}", *self.log().splitlines()[-lines:]])

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()
