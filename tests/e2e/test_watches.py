"""Watches on the real API server end in unknown or a fresh list, never in old data."""

import ssl
import threading
import time
import uuid
from contextlib import ExitStack, closing, suppress
from urllib.parse import urlencode

import pytest
import urllib3

from benchmarks.objects import node_manifests, volume_manifest
from csi_ghost.clock import SystemClock
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.kube.cache import ClusterSource
from csi_ghost.kube.reader import KubeReader
from csi_ghost.settings import KubernetesSettings, load_settings
from simulator import Reply, Simulator
from tests.e2e.stack import manifests
from tests.e2e.stack.control_plane import ControlPlane
from tests.e2e.stack.kube_api import ATTACHMENTS, NAMESPACES
from tests.e2e.stack.waiting import eventually
from tests.lab import Replica

LONGEST_SILENCE = 25  # as docs/architecture.md states


class Wire:
    """Between a client and the API server. Only watches are interfered with."""

    def __init__(self, simulator, api):
        self.endpoint = simulator.kubernetes
        self.flowing = threading.Event()  # While it is clear, no event or end gets through.
        self.flowing.set()
        self.rewind = False  # A watch asks for a version that the server no longer has.
        self.carried = []
        self._api = api
        self._watches = []
        context = ssl.create_default_context(cadata=api.ca_pem)
        self._pool = urllib3.PoolManager(ssl_context=context, retries=False, maxsize=16)
        self.endpoint.before(self._forward)

    @property
    def lists(self):
        queries = (request.query for request in self.endpoint.requests("GET"))
        return sum(query.get("limit", "1") != "1" for query in queries)

    def close(self):
        self.flowing.set()
        for reply in self._watches:
            with suppress(OSError, RuntimeError, ValueError):  # It has ended.
                reply.shutdown()

    def _forward(self, request):
        is_watch = "watch" in request.query
        query = request.query | ({"resourceVersion": "1"} if is_watch and self.rewind else {})
        reply = self._pool.request(
            request.method,
            f"{self._api.url}{request.path}?{urlencode(query)}",
            body=request.body,
            headers={
                "Authorization": f"Bearer {self._api.token}",
                "Content-Type": request.headers.get("content-type", "application/json"),
            },
            preload_content=not is_watch,
        )
        if not is_watch:
            return Reply(reply.status, reply.data)
        self._watches.append(reply)
        return Reply(stream=self._carry(reply))

    def _carry(self, reply):
        try:
            for chunk in reply.stream():
                self.flowing.wait()
                self.carried.append(chunk)
                yield chunk
            self.flowing.wait()
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError from error


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("watches"), controllers=False) as started:
        yield started


@pytest.fixture
def stack():
    with ExitStack() as cleanup:
        yield cleanup


@pytest.fixture
def wired(plane, stack, tmp_path):
    def wire(**sections):
        simulator = stack.enter_context(Simulator())
        made = Wire(simulator, plane.api)
        stack.callback(made.close)
        config = simulator.write_config(tmp_path / uuid.uuid4().hex, **sections)
        return made, simulator, load_settings([config], {})

    return wire


def watching(stack, settings):
    kube = stack.enter_context(closing(KubeReader(settings)))
    source = stack.enter_context(closing(ClusterSource(kube, watch=True)))
    source.cached()
    return source


def attach(plane):
    name = uuid.uuid4().hex
    plane.api.create(ATTACHMENTS, manifests.attachment(name, "pv", "elsewhere"))
    return name


def shows(source, name):
    return any(va.name == name for vas in source.cached().attachments.values() for va in vas)


def test_a_restart_is_unknown_at_once_and_then_ends_in_a_fresh_list(plane, stack):
    source = watching(stack, KubernetesSettings(plane.kubeconfig))
    assert source.is_watching
    plane.api_server.kill()
    assert isinstance(or_unknown(source.cached), Unknown)
    plane.api_server.start()
    assert shows(source, attach(plane))
    name = attach(plane)
    eventually(lambda: shows(source, name) and source.is_watching, "it watches again", 10)


def test_an_expired_version_ends_in_a_fresh_list(plane, stack, wired):
    wire, _, settings = wired()
    plane.api_server.kill()  # It comes back without its history.
    plane.api_server.start()
    wire.rewind = True
    source = watching(stack, settings.kubernetes)
    eventually(lambda: sum(b'"code":410' in c for c in wire.carried) == 4, "all have expired", 10)
    wire.rewind = False
    name = attach(plane)
    eventually(lambda: shows(source, name) and wire.lists == 8, "it has listed again", 5)
    assert source.is_watching


def test_a_silent_watch_ends_in_a_fresh_list_while_a_sound_one_is_renewed(plane, stack, wired):
    (sound, _, first), (silent, _, second) = wired(), wired()
    renewed, cut_off = watching(stack, first.kubernetes), watching(stack, second.kubernetes)
    silent.flowing.clear()
    deadline, name = time.monotonic() + LONGEST_SILENCE, attach(plane)
    eventually(lambda: shows(renewed, name), "a sound watch has it")
    assert not shows(cut_off, name)
    time.sleep(deadline - time.monotonic())
    assert (shows(cut_off, name), silent.lists) == (True, 8)
    later = attach(plane)
    eventually(lambda: shows(renewed, later), "the next watch has taken over")
    assert sound.lists == 4


def test_an_attachment_that_the_watch_has_not_brought_stops_the_detach(plane, stack, wired):
    rules = {"dry_run": False, "allow_unauthenticated": True, "confirm_after": 2}
    wire, simulator, settings = wired(remediator=rules)
    world, node = simulator.world, simulator.world.add_node("worker-1")
    for _ in range(4):
        world.attach(node)
    *wanted_again, ghost = (world.leave_ghost(node) for _ in range(3))
    plane.api.create(NAMESPACES, {"metadata": {"name": "csi-ghost"}})
    for manifest in node_manifests(world, node):
        manifest.create(plane.api)
    for disk in (*wanted_again, ghost):
        volume_manifest(world, disk.volume).create(plane.api)
    replica = Replica(settings, SystemClock()).alert()
    stack.callback(replica.service.stop)
    replica.look()
    assert replica.held == {"unconfirmed": 3}
    assert any("watch" in request.query for request in wire.endpoint.requests())

    wire.flowing.clear()
    # The first also keeps the fence out. Only a consistent read can show the second.
    names = wanted_again[0].attachment_name, "under-another-name"
    for name, disk in zip(names, wanted_again, strict=True):
        plane.api.create(ATTACHMENTS, manifests.attachment(name, disk.volume.pv, node.name))
    time.sleep(2.1)
    for _ in range(3):  # Each ghost gets one turn.
        replica.look()
    assert not any(name.encode() in chunk for name in names for chunk in wire.carried)
    assert [disk.present for disk in (*wanted_again, ghost)] == [True, True, False]
    assert len(simulator.proxmox.requests("PUT")) == 1
