import pytest

from tests.contract.kubernetes import KubernetesContract
from tests.e2e.stack.control_plane import ControlPlane
from tests.e2e.stack.kube_api import namespaced
from tests.e2e.stack.waiting import eventually

RBAC = "/apis/rbac.authorization.k8s.io/v1"


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("contract"), controllers=False) as started:
        yield started


@pytest.fixture(scope="module")
def restarted_api(tmp_path_factory):
    """It comes back without mutable counts, so that one server does for two claims."""
    with ControlPlane(tmp_path_factory.mktemp("restarted"), controllers=False) as plane:
        plane.api_server.kill()
        plane.api_server.command.append("--feature-gates=MutableCSINodeAllocatableCount=false")
        plane.api_server.start()
        yield plane.api


class TestRealApiServer(KubernetesContract):
    @pytest.fixture
    def api(self, api_server):
        return api_server.api

    @pytest.fixture
    def older_api(self, restarted_api):
        return restarted_api

    @pytest.fixture
    def node_reader(self, api_server, api, name):
        named = {"metadata": {"name": name}}
        rule = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
        }
        api.create(namespaced("default", "serviceaccounts"), named)
        api.create(f"{RBAC}/clusterroles", named | {"rules": [rule]})
        api.create(f"{RBAC}/clusterrolebindings", named | binding)
        reader = api_server.api_for("default", name)
        eventually(lambda: self.allowed(reader, verb="list", resource="nodes"), "RBAC caught up")
        return reader
