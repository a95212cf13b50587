"""The demo's child processes, which end with it."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import urllib3

from csi_ghost.settings.environment import VARIABLES

_START_TIMEOUT = 30


class DemoError(Exception):
    pass


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@dataclass(frozen=True)
class Server:
    name: str
    url: str
    log: Path
    process: subprocess.Popen[bytes]

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(urllib3.exceptions.HTTPError):
                if (
                    urllib3.request("GET", f"{self.url}/-/ready", retries=False, timeout=2).status
                    == 200
                ):
                    return
            time.sleep(0.1)
        raise DemoError(f"{self.name} did not start: {self.last_words()}")

    def last_words(self) -> str:
        return self.log.read_text(errors="replace").strip().rpartition("\n")[2]


@contextmanager
def serving(name: str, command: Sequence[str], directory: Path) -> Iterator[Server]:
    address, log = free_address(), directory / f"{name}.log"
    # What points this shell at a real cluster must not reach the demo.
    ours = {variable for section in VARIABLES.values() for variable in section.values()}
    environment = {key: value for key, value in os.environ.items() if key not in ours}
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*command, f"--web.listen-address={address}"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=directory,
            env=environment,
        )
    try:
        yield Server(name, f"http://{address}", log, process)
    finally:
        process.terminate()
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
