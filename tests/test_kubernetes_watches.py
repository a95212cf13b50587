"""The cache: current or unknown, silent at rest, and never what a decision rests on."""

import threading
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csi_ghost.errors import ApiError
from csi_ghost.kube.cache import ClusterSource
from csi_ghost.kube.lists import read_nodes
from csi_ghost.kube.reader import KubeReader
from simulator import Reply
from tests.e2e.stack.waiting import eventually
from tests.lab import MINUTE


@pytest.fixture
def kube(lab):
    lab.load("healthy")
    with closing(KubeReader(lab.settings().kubernetes, lab.clock)) as reader:
        yield reader


@pytest.fixture
def source(kube):
    with closing(ClusterSource(kube, watch=True)) as source:
        yield source


@pytest.fixture(params=["ended at once", "held open"])
def started(request, lab, source):
    lab.world.kubernetes.holds_watches = request.param == "held open"
    source.cached()
    lab.sim.kubernetes.clear_log()
    return source


def lists(lab):
    """Not counting the one for a single name, which shows that the server answers."""
    reads = lab.sim.kubernetes.requests("GET")
    return [r.path for r in reads if "watch" not in r.query and r.query["limit"] != "1"]


def catches_up(source):
    truth = source.consistent()
    return eventually(lambda: source.cached() == truth, "the cache is as a list is")


def attachments(cluster):
    return {va.name for vas in cluster.attachments.values() for va in vas}


def test_at_rest_nothing_is_listed_and_nothing_rebuilt(lab, started):
    first = started.cached()
    lab.world.kubernetes.patch("nodes", "worker-1", {"status": {"images": [{"names": ["new"]}]}})
    assert (started.cached() is first, started.is_watching, lists(lab)) == (True, True, [])
    assert started.consistent() is first


def test_a_change_arrives_without_a_list_and_leaves_the_rest_shared(lab, started):
    before, disk = started.cached(), lab.world.attach("worker-1")
    eventually(lambda: disk.attachment_name in attachments(started.cached()), "it has arrived")
    after = started.cached()
    assert lists(lab) == []
    assert after.nodes["worker-2"] is before.nodes["worker-2"]
    assert after.attachments["worker-2"] is before.attachments["worker-2"]
    assert catches_up(started)


def test_whatever_happens_the_cache_ends_as_a_list_does(lab, source):
    world, store, disks = lab.world, lab.world.kubernetes, []
    moves = {
        "attach": lambda: disks.append(world.attach("worker-3")) if len(disks) < 5 else None,
        "detach": lambda: disks and world.detach(disks.pop()),
        "flap": lambda: world.set_ready("worker-2", not world.node("worker-2").ready),
        "fence": lambda: world.leave_fence("worker-1", world.create_volume(), expires_in=60),
        "expire": store.expire_watches,
        "reload": lambda: store.restore(store.backup()),
        "lag": store.lag,
        "read": source.cached,
    }

    @settings(max_examples=25)
    @given(st.lists(st.sampled_from(sorted(moves)), max_size=8))
    def run(names):
        for name in names:
            moves[name]()
        store.catch_up()
        assert source.cached() == source.consistent()

    run()


def test_a_lagging_watch_does_not_reach_a_consistent_read(lab, started):
    lab.world.kubernetes.lag()
    name = lab.world.attach("worker-1").attachment_name
    assert name not in attachments(started.cached())
    assert name in attachments(started.consistent())


@pytest.mark.parametrize("bump", [False, True])
def test_an_etcd_restore_ends_in_a_fresh_list(lab, started, bump):
    backup, name = lab.world.kubernetes.backup(), lab.world.attach("worker-1").attachment_name
    assert catches_up(started)
    lab.world.kubernetes.restore(backup, bump_revision=bump)
    assert catches_up(started)
    assert name not in attachments(started.cached())


@pytest.mark.parametrize("fault", ["stopped", "401", "503"])
def test_a_cache_is_unknown_at_once_when_the_server_is(lab, started, fault):
    endpoint = lab.sim.kubernetes
    endpoint.stop() if fault == "stopped" else endpoint.fail(int(fault))
    with pytest.raises(ApiError):
        started.cached()
    lab.world.attach("worker-1")
    endpoint.start()
    endpoint.clear_hooks()
    assert catches_up(started)


@pytest.mark.parametrize(
    "body",
    [
        b"{}\n",
        b"<html>",
        b'{"type": "MODIFIED", "object": {"metad',
        b'{"type": "ADDED", "object": {}}',
    ],
)
def test_a_watch_that_makes_no_sense_ends_in_a_list(lab, source, body):
    source.cached()
    name = lab.world.attach("worker-1").attachment_name
    lab.sim.kubernetes.before(lambda request: "watch" in request.query and Reply(body=body))
    assert name in attachments(source.cached())


def test_without_the_right_to_watch_it_lists_and_asks_again_only_now_and_then(lab, source):
    store, endpoint = lab.world.kubernetes, lab.sim.kubernetes
    store.denied.add(("watch", "*"))
    source.cached()
    endpoint.clear_log()
    source.head_start()
    name = lab.world.attach("worker-1").attachment_name
    [va] = [va for va in source.cached().attachments["worker-1"] if va.name == name]
    assert (va.volume is not None, source.is_watching) == (True, False)
    assert len(lists(lab)) == endpoint.request_count
    store.denied.clear()
    lab.clock.sleep(5 * MINUTE)
    source.cached()
    assert source.is_watching


def test_a_node_s_pods_are_watched_until_nobody_asks(lab, started):
    before = started.pods("worker-1", consistent=False)
    volume = lab.world.create_volume()
    name = lab.world.pod_comes("worker-1", volume)
    lab.world.pod_comes("worker-2", lab.world.create_volume())

    def newcomers():
        return [p.name for p in started.pods("worker-1", consistent=False) if p not in before]

    assert eventually(newcomers, "it has arrived") == [name]
    lab.world.kubernetes.patch("pods", name, {"status": {"phase": "Failed"}}, volume.namespace)
    eventually(lambda: not newcomers(), "it has finished")
    assert len(lists(lab)) == 1
    lab.clock.sleep(11 * MINUTE)
    assert (newcomers(), len(lists(lab))) == ([], 2)


def test_watches_reuse_their_connections(lab, source):
    source.cached()
    lab.sim.kubernetes.clear_log()
    source.cached()
    assert (lab.sim.kubernetes.request_count, lab.sim.kubernetes.connection_count) == (4, 0)


def test_closing_ends_the_threads(lab, source):
    others = set(threading.enumerate())
    lab.world.kubernetes.holds_watches = True
    source.cached()
    ours = [thread for thread in set(threading.enumerate()) - others if thread.name == "watch"]
    source.close()
    assert len(ours) == 4
    eventually(lambda: not any(thread.is_alive() for thread in ours), "they have ended", 10)


def test_nodes_can_be_read_by_name(lab, kube, source):
    nodes = source.consistent().nodes
    assert read_nodes(kube) == nodes
    assert read_nodes(kube, ["worker-2", "gone"]) == {"worker-2": nodes["worker-2"]}


@pytest.mark.parametrize(
    ("status", "has_started"),
    [
        ({"containerStatuses": [{"state": {"waiting": {}}, "started": False}]}, False),
        ({"phase": "Running"}, True),
        ({"phase": "Unknown"}, True),
        ({"initContainerStatuses": [{"state": {"terminated": {}}}]}, True),
        ({"ephemeralContainerStatuses": [{"state": {"running": {}}}]}, True),
        ({"containerStatuses": [{"state": {"waiting": {}}, "restartCount": 1}]}, True),
        ({"containerStatuses": [{"lastState": {"terminated": {}}}]}, True),
    ],
)
def test_a_pod_has_started_if_any_container_ever_has(lab, source, status, has_started):
    pod = {"metadata": {"name": "a", "namespace": "b"}, "spec": {"nodeName": "spare"}}
    lab.world.kubernetes.create("pods", pod | {"status": {"phase": "Pending"} | status})
    assert [pod.has_started for pod in source.pods("spare", consistent=True)] == [has_started]
