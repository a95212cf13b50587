"""The witness tells the actions' writes to Kubernetes from all others."""

import pytest

from simulator import Simulator
from tests.e2e.stack.kube_api import ATTACHMENTS, CSI_NODES, KubeApi

CLEARED = {"attachmentMetadata": None}


@pytest.fixture
def sim():
    with Simulator() as started:
        started.world.add_node("worker-1")
        started.api = KubeApi(
            started.kubernetes.url, started.ca_pem, started.world.kubernetes.token
        )
        yield started


@pytest.mark.parametrize(
    ("running", "status", "is_harm"),
    [
        (False, CLEARED, False),
        (False, CLEARED | {"attached": False}, False),
        (False, {"attached": False}, True),
        (False, {"attachmentMetadata": {"lun": "9"}}, True),
        (True, CLEARED, True),
    ],
)
def test_only_a_waiting_pod_s_attachment_may_be_asked_for_again(sim, running, status, is_harm):
    disk = sim.world.attach("worker-1", mount=running)
    sim.api.patch(f"{ATTACHMENTS}/{disk.attachment_name}/status", {"status": status})
    assert bool(sim.world.harm()) == is_harm


@pytest.mark.parametrize(
    ("steps", "is_harm"),
    [
        ([(3, "24"), (20, "24"), (24, None)], False),
        ([(3, "24"), (3, None)], False),
        ([(3, None)], True),
        ([(3, "30")], True),
        ([(3, "24"), (25, "24")], True),
        ([(3, "24"), (2, "3")], True),
        ([(3, "24"), (10, None)], True),
    ],
)
def test_a_count_may_only_go_down_from_its_noted_original_and_back(sim, steps, is_harm):
    [driver] = sim.api.get(f"{CSI_NODES}/worker-1")["spec"]["drivers"]
    for count, note in steps:
        metadata = {"annotations": {"limit.csi-ghost/original-count": note}}
        spec = {"drivers": [driver | {"allocatable": {"count": count}}]}
        sim.api.patch(f"{CSI_NODES}/worker-1", {"metadata": metadata, "spec": spec})
    assert bool(sim.world.harm()) == is_harm
