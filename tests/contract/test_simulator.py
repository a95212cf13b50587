import pytest

from simulator import Simulator, World
from simulator.resources import RESOURCES
from tests.contract.kubernetes import MISSING_NAMESPACE, KubernetesContract
from tests.e2e.stack.kube_api import KubeApi


@pytest.fixture(scope="module")
def simulator():
    with Simulator() as started:
        yield started


class TestSimulator(KubernetesContract):
    @pytest.fixture
    def api(self, simulator):
        world = simulator.load(World())
        world.kubernetes.missing_namespaces.add(MISSING_NAMESPACE)
        return KubeApi(simulator.kubernetes.url, simulator.ca_pem, world.kubernetes.token)

    @pytest.fixture
    def node_reader(self, simulator, api):
        simulator.world.kubernetes.denied |= {("*", name) for name in RESOURCES if name != "nodes"}
        simulator.world.kubernetes.denied.add(("watch", "nodes"))
        return api

    @pytest.fixture
    def older_api(self, simulator, api):
        simulator.world.kubernetes.mutable_counts = False
        return api

    @pytest.fixture
    def restarted_api(self, simulator, api):
        simulator.world.add_node("worker-1")
        simulator.world.kubernetes.expire_watches()
        return api
