"""The soak's two kinds of Kubernetes. The services reach either through the simulator's endpoint,
so that the same faults can be put in front of both.
"""

import random
import ssl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Protocol
from urllib.parse import urlencode

import urllib3
from urllib3.exceptions import HTTPError

from benchmarks.objects import Manifest
from simulator import DRIVER, Node, Reply, Request, Simulator, Vm, Volume
from simulator.messages import DROPPED
from simulator.witness import Witness
from tests.e2e.stack import manifests
from tests.e2e.stack.control_plane import ControlPlane
from tests.e2e.stack.kube_api import (
    ATTACHMENTS,
    CSI_DRIVERS,
    CSI_NODES,
    NAMESPACES,
    NODES,
    VOLUMES,
    ApiError,
    namespaced,
)
from tests.e2e.stack.node_agents import NodeAgents
from tests.e2e.stack.waiting import eventually

NAMESPACE = "csi-ghost"
VOLUME_NAMESPACE = "default"


class Kubernetes(Protocol):
    def pod_comes(self, node: Node, volume: Volume) -> None: ...

    def pod_goes(self, node: Node, volume: Volume) -> None: ...

    def has_attachment(self, node: Node, volume: Volume) -> bool: ...

    def advance(self, chance: random.Random) -> None:
        """Let the controller, the attacher and the kubelet each take a step."""

    def stopped(self) -> AbstractContextManager[None]:
        """The API server is down within the block, and starts again after it."""

    def ledger(self) -> str: ...


class Simulated:
    def __init__(self, simulator: Simulator) -> None:
        self._endpoint = simulator.kubernetes
        self._world = simulator.world

    def pod_comes(self, node: Node, volume: Volume) -> None:
        self._world.pod_comes(node, volume)

    def pod_goes(self, node: Node, volume: Volume) -> None:
        self._world.pod_goes(node, volume)

    def has_attachment(self, node: Node, volume: Volume) -> bool:
        return self._world.attachment(node, volume) is not None

    def advance(self, chance: random.Random) -> None:
        steps = self._world.steps()
        for step in chance.sample(steps, len(steps)):
            step()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self._endpoint.stop()
        try:
            yield
        finally:
            self._endpoint.start()

    def ledger(self) -> str:
        stored = self._world.kubernetes.require("configmaps", "csi-ghost-ledger", NAMESPACE)
        return str(stored["data"]["ledger.json"])


class Real:
    """etcd, the API server and the attach/detach controller, given the world's nodes and PVs."""

    def __init__(self, simulator: Simulator, plane: ControlPlane) -> None:
        self._endpoint = simulator.kubernetes
        self._world = simulator.world
        self._plane = plane
        self._api = plane.api
        self._pool = urllib3.PoolManager(
            ssl_context=ssl.create_default_context(cadata=self._api.ca_pem),
            timeout=30,
            retries=False,
            maxsize=16,
        )
        self._populate()
        self._world.witness = Witness(self._is_attached)
        self._endpoint.before(self._forward)

    def pod_comes(self, node: Node, volume: Volume) -> None:
        pod = manifests.pod(volume.claim, volume.claim, nodeName=node.name)
        if not self._api.find(_pod_path(volume)):
            self._api.create(namespaced(volume.namespace, "pods"), pod)

    def pod_goes(self, node: Node, volume: Volume) -> None:
        if self._api.find(_pod_path(volume)):
            self._api.delete(_pod_path(volume), gracePeriodSeconds=0)

    def has_attachment(self, node: Node, volume: Volume) -> bool:
        found = self._api.find(f"{ATTACHMENTS}/{node.attachment_name(volume)}")
        return found is not None and found["spec"]["attacher"] == DRIVER

    def advance(self, chance: random.Random) -> None:
        """Nothing to do: the controller, the attacher and the kubelet run by themselves."""

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self._endpoint.stop()
        self._plane.api_server.kill()
        try:
            yield
        finally:
            self._endpoint.start()
            self._plane.api_server.start()

    def ledger(self) -> str:
        stored = self._api.get(f"{namespaced(NAMESPACE, 'configmaps')}/csi-ghost-ledger")
        return str(stored["data"]["ledger.json"])

    def _populate(self) -> None:
        store = self._world.kubernetes
        self._api.create(NAMESPACES, {"metadata": {"name": NAMESPACE}})
        self._api.create(CSI_DRIVERS, manifests.csi_driver())
        for path, resource in ((NODES, "nodes"), (CSI_NODES, "csinodes")):
            for stored in store.all(resource):
                Manifest(path, stored).create(self._api)
        for volume in self._world.volumes:
            pv = manifests.volume(volume.pv, volume.handle, volume.namespace, volume.claim)
            self._api.create(VOLUMES, pv)
            claim = manifests.claim(volume.claim, volume.pv)
            self._api.create(namespaced(volume.namespace, "persistentvolumeclaims"), claim)

    def _forward(self, request: Request) -> Reply:
        headers = {
            "Authorization": f"Bearer {self._api.token}",
            "Content-Type": request.headers.get("content-type", "application/json"),
        }
        url = f"{self._api.url}{request.path}?{urlencode(request.query)}"
        try:
            reply = self._pool.request(
                request.method, url, body=request.body, headers=headers, preload_content=False
            )
            if "watch" in request.query and reply.status == 200:
                return Reply(stream=_passed_on(reply))
            return Reply(reply.status, reply.read())
        except HTTPError:
            return DROPPED

    def _is_attached(self, vm: Vm, volid: str) -> bool:
        """The check for harm needs an answer, so this waits out a restart of the API server."""
        node = next(node for node in self._world.nodes.values() if node.vm is vm)
        volume = next(volume for volume in self._world.volumes if volume.volid == volid)

        def answer() -> list[bool]:
            with suppress(ApiError, HTTPError):
                return [self.has_attachment(node, volume)]
            return []

        return eventually(answer, "the API server answers the witness", timeout=180)[0]


@contextmanager
def simulated(simulator: Simulator, _: Path) -> Iterator[Kubernetes]:
    yield Simulated(simulator)


@contextmanager
def real(simulator: Simulator, directory: Path) -> Iterator[Kubernetes]:
    with ControlPlane(directory / "control-plane") as plane:
        kubernetes = Real(simulator, plane)
        with NodeAgents(plane.api, simulator.world):
            yield kubernetes


def _passed_on(watch: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    """If the API server breaks it off, so does the simulator."""
    try:
        yield from filter(None, watch.stream())
    except HTTPError as error:
        raise ConnectionError from error
    finally:
        watch.close()


def _pod_path(volume: Volume) -> str:
    return f"{namespaced(volume.namespace, 'pods')}/{volume.claim}"
