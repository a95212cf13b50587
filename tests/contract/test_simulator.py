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
        return api
