"""A refresh's calls and nothing else, to tell our time from the library's and the machine's."""

import socket
import ssl
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context

import urllib3

from benchmarks.fleet import WORKERS, Fleet, paced
from simulator import DETACH_TOKEN

# Proxmox closes a connection after this many.
_CALLS_EACH = 100


@dataclass(frozen=True)
class Target:
    port: int
    ca_pem: str
    authorization: str


Lane = Callable[[Target, ssl.SSLContext, Iterator[str]], None]


def by_socket(target: Target, tls: ssl.SSLContext, paths: Iterator[str]) -> None:
    """It parses nothing: a reply is over at the end of its JSON."""
    made = _CALLS_EACH
    while made == _CALLS_EACH:
        plain, made = socket.create_connection(("127.0.0.1", target.port), timeout=60), 0
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with tls.wrap_socket(plain, server_hostname="127.0.0.1") as stream:
            while made < _CALLS_EACH and (path := next(paths, None)):
                head = f"GET {path} HTTP/1.1\r\nAuthorization: {target.authorization}\r\n\r\n"
                stream.sendall(head.encode())
                reply, made = b"", made + 1
                while not reply.endswith(b"}]}"):
                    if not (more := stream.recv(1 << 16)):
                        raise RuntimeError(f"{path} answered {reply[:80]!r}")
                    reply += more


def by_urllib3(target: Target, tls: ssl.SSLContext, paths: Iterator[str]) -> None:
    headers = {"Authorization": target.authorization}
    with urllib3.HTTPSConnectionPool("127.0.0.1", target.port, ssl_context=tls, timeout=60) as pool:
        for path in paths:
            if (status := pool.urlopen("GET", path, headers=headers).status) != 200:
                raise RuntimeError(f"{path} answered {status}")


def seconds(fleet: Fleet, lane: Lane, runs: int) -> list[float]:
    """In a process of its own, as the exporter is."""
    vms = [node.vm for node in fleet.world.nodes.values()]
    paths = [f"/api2/json/nodes/{vm.host}/qemu/{vm.vmid}/pending" for vm in vms]
    account = fleet.world.region().accounts[DETACH_TOKEN]
    with paced(fleet.world) as simulator, ProcessPoolExecutor(1, get_context("spawn")) as process:
        target = Target(simulator.proxmox.port, simulator.ca_pem, account.authorization)
        return [process.submit(_round, lane, target, paths).result() for _ in range(runs)]


def _round(lane: Lane, target: Target, paths: list[str]) -> float:
    tls = ssl.create_default_context(cadata=target.ca_pem)
    started, queue = time.perf_counter(), iter(paths)
    lane(target, tls, iter(["/api2/json/cluster/resources?type=vm"]))
    with ThreadPoolExecutor(WORKERS) as lanes:
        list(lanes.map(lambda _: lane(target, tls, queue), range(WORKERS)))
    return time.perf_counter() - started
