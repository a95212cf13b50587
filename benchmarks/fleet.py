"""A fleet that grows: VMs in the simulator, and their objects in a real API server."""

import gc
import ssl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import urllib3

from benchmarks.objects import Manifest, node_manifests, volume_manifest
from simulator import DETACH_TOKEN, Disk, Simulator
from tests.e2e.stack.control_plane import ControlPlane
from tests.e2e.stack.kube_api import NAMESPACES

LATENCY = 0.013
WORKERS = 3
VOLUMES_EACH = 20
GHOSTS = 3
NAMESPACE = "csi-ghost"
_LOADERS = 8


class Fleet:
    """Every VM is on one host, since prometheus-pve-exporter reads only the host that it asks."""

    def __init__(self, plane: ControlPlane, simulator: Simulator, directory: Path) -> None:
        self.api = plane.api
        self.simulator = simulator
        self.proxmox = simulator.proxmox
        self.world = simulator.world
        self.directory = directory
        self.ghosts: list[Disk] = []
        self._kubeconfig = plane.kubeconfig
        self._pool = urllib3.PoolManager(
            ssl_context=ssl.create_default_context(cadata=self.api.ca_pem),
            headers={"Authorization": f"Bearer {self.api.token}"},
            timeout=60,
            retries=False,
            maxsize=4,
        )
        self._namespaces: set[str] = set()

    def __len__(self) -> int:
        return len(self.world.nodes)

    def grow_to(self, vms: int) -> None:
        manifests: list[Manifest] = []
        while len(self) < vms:
            node = self.world.add_node(f"worker-{len(self) + 1}", 201 + len(self))
            for index in range(VOLUMES_EACH):
                self.world.attach(node, writing=index % 2 == 0)
            manifests += node_manifests(self.world, node)
            if len(self.ghosts) < GHOSTS:
                self.ghosts.append(self.world.leave_ghost(node))
                manifests.append(volume_manifest(self.world, self.ghosts[-1].volume))
        wanted = {NAMESPACE, *(ghost.volume.namespace for ghost in self.ghosts)}
        for name in wanted - self._namespaces:
            self.api.create(NAMESPACES, {"metadata": {"name": name}})
        self._namespaces |= wanted
        with ThreadPoolExecutor(_LOADERS) as loaders:
            list(loaders.map(lambda manifest: manifest.create(self.api), manifests))
        # Or the collector would walk the whole world now and then, and stall Proxmox's replies.
        gc.freeze()

    def config(self, name: str, **sections: dict[str, Any]) -> Path:
        kubernetes = {"kubeconfig": str(self._kubeconfig)}
        return self.simulator.write_config(
            self.directory / name,
            token=DETACH_TOKEN,
            relative=False,
            kubernetes=kubernetes,
            **sections,
        )

    def stream(self, path: str) -> Iterator[bytes]:
        """The API server's answer, undecoded."""
        response = self._pool.request("GET", self.api.url + path, preload_content=False)
        if response.status != 200:
            raise RuntimeError(f"{path} answered {response.status}")
        return response.stream(1 << 20)


@contextmanager
def empty_fleet(directory: Path) -> Iterator[Fleet]:
    # real_delays brings pveproxy's limits on connections: 5 s idle, 100 requests each.
    simulator = Simulator(latency=LATENCY, workers=WORKERS, real_delays=True)
    with ControlPlane(directory / "control-plane", controllers=False) as plane, simulator:
        simulator.kubernetes.stop()
        yield Fleet(plane, simulator, directory)
