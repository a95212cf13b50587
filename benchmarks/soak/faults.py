"""The faults. Each is in force within a `with` block, and yields the test that it shows."""

import socket
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from benchmarks.soak.rig import Rig, Scrape
from simulator import DETACH_TOKEN, Hook, Vm
from simulator.hooks import Hooks

Shows = Callable[[], bool]
Fault = Callable[[Rig], AbstractContextManager[Shows]]

# The simulator's own hooks run before those of its endpoint, one of which may be a relay.
_KUBERNETES = r"^/apis?/"


def _is_down(rig: Rig, source: str, region: str = "") -> bool:
    labels = {"source": source, "pve_cluster": region}
    seen = Scrape(rig.exporter).values("source_up", **labels)
    return seen == Scrape(rig.remediator).values("remediator_source_up", **labels) == [0]


def _costs_only(rig: Rig, is_struck: Callable[[Vm], bool]) -> Shows:
    """The affected VMs show as down, while the others show a change that is made meanwhile."""
    nodes = rig.world.nodes.values()
    spared = [node for node in nodes if not is_struck(node.vm)]
    name = f"renamed-{uuid.uuid4().hex[:8]}"
    has_struck = False

    def shows() -> bool:
        nonlocal has_struck
        scrape = Scrape(rig.exporter)
        down = {s.labels["k8s_node"] for s in scrape.find("vm_up") if not s.value}
        if not has_struck and down >= {node.name for node in nodes if is_struck(node.vm)}:
            has_struck = True
            with rig.world.lock:
                for node in spared:
                    node.vm.config["name"] = name
        is_rest_down = len(down) == len(nodes) - len(spared)
        return is_rest_down and scrape.total("vm_info", vm_name=name) == len(spared)

    return shows


@contextmanager
def _in_kubernetes(inject: Callable[..., Hook], rig: Rig) -> Iterator[Shows]:
    with inject(rig.simulator, path=_KUBERNETES):
        yield partial(_is_down, rig, "kubernetes")


@contextmanager
def _in_region(inject: Callable[..., Hook], rig: Rig) -> Iterator[Shows]:
    others_carry_on = _costs_only(rig, lambda vm: vm.region == "r2")
    with inject(rig.simulator.regions["r2"]):
        yield lambda: others_carry_on() and _is_down(rig, "proxmox", "r2")


@contextmanager
def _in_host(inject: Callable[..., Hook], rig: Rig) -> Iterator[Shows]:
    with inject(rig.simulator.regions["r1"], path="/nodes/pve2/"):
        yield _costs_only(rig, lambda vm: (vm.region, vm.host) == ("r1", "pve2"))


@contextmanager
def _restart(rig: Rig) -> Iterator[Shows]:
    with rig.kubernetes.stopped():
        yield partial(_is_down, rig, "kubernetes")


@contextmanager
def _rotated_token(rig: Rig) -> Iterator[Shows]:
    """Proxmox has the new secret first, and the file follows."""
    secret = rig.world.regions["r1"].rotate(DETACH_TOKEN)
    yield partial(_is_down, rig, "proxmox", "r1")
    rig.token_file("r1").write_text(secret)


@contextmanager
def _slow_webhook_client(rig: Rig) -> Iterator[Shows]:
    """It sends half a body and falls silent. Others are served meanwhile."""

    def refusals() -> float:
        return Scrape(rig.remediator).total("webhook_requests_total", code="400")

    before = refusals()
    host, _, port = rig.remediator.address.partition(":")
    head = f"Host: {host}\r\nAuthorization: Bearer {rig.webhook_token}\r\nContent-Length: 1000"
    with socket.create_connection((host, int(port))) as client:
        client.sendall(f'POST /webhook HTTP/1.1\r\n{head}\r\n\r\n{{"alerts": ['.encode())
        is_serving = rig.notify() == 200
        giving_up = threading.Timer(rig.plan.slow_client_stays, client.close)
        giving_up.start()
        try:
            yield lambda: is_serving and refusals() > before
        finally:
            giving_up.cancel()


FAULTS: dict[str, Fault] = {
    "The API server restarts": _restart,
    "Kubernetes goes silent": partial(_in_kubernetes, Hooks.hang),
    "Kubernetes answers 401": partial(_in_kubernetes, partial(Hooks.fail, status=401)),
    "Kubernetes' replies are truncated": partial(_in_kubernetes, Hooks.truncate),
    "Kubernetes' replies are not JSON": partial(_in_kubernetes, Hooks.not_json),
    "A Proxmox host hangs": partial(_in_host, Hooks.hang),
    "A Proxmox host answers 595": partial(_in_host, partial(Hooks.fail, status=595)),
    "A region hangs": partial(_in_region, Hooks.hang),
    "A region answers 401": partial(_in_region, partial(Hooks.fail, status=401)),
    "A region's replies are truncated": partial(_in_region, Hooks.truncate),
    "A region's replies are not JSON": partial(_in_region, Hooks.not_json),
    "A token is rotated": _rotated_token,
    "A webhook client is slow": _slow_webhook_client,
}
