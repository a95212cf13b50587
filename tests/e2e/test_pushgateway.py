"""`ghostctl reconcile` in the place of a CronJob script: no config file, only its environment."""

import time

import pytest

from simulator import DETACH_TOKEN
from tests.e2e.stack.process import run
from tests.e2e.stack.site import NAMESPACE

JOB = "csi-ghost-reconcile"


@pytest.fixture
def live(site):
    """As many as there are ghosts, or those would be a storm."""
    return [site.attach("worker-1") for _ in range(3)]


@pytest.fixture
def ghosts(site, live):
    return [site.leave_ghost(f"worker-{number}") for number in (1, 1, 2)]


@pytest.fixture
def reconcile(site, pushgateway):
    site.ensure_namespace(NAMESPACE)
    environment = {
        "KUBECONFIG": str(site.plane.kubeconfig),
        "PVE_URL": site.simulator.proxmox.url,
        "PVE_TOKEN_ID": DETACH_TOKEN,
        "PVE_TOKEN_SECRET": site.simulator.secret(),
        "PVE_FINGERPRINT": site.simulator.fingerprint,
        "PUSHGATEWAY": pushgateway.url,
    }
    command = ["ghostctl", "reconcile", "--confirm-after=1s"]
    return lambda **more: run(command, env=environment | more, cwd=site.directory)


def pushed(pushgateway):
    names = ("csi_ghosts_detected", "csi_ghosts_detached", "csi_ghost_reconcile_last_run")
    return [pushgateway.value(name, job=JOB) for name in names]


def test_dry_run_and_then_a_live_one_push_their_counts(site, live, ghosts, reconcile, pushgateway):
    started = int(time.time())
    reconcile()
    detected, detached, first_run = pushed(pushgateway)
    assert (detected, detached) == (3, 0)
    assert started <= first_run <= time.time()
    assert site.simulator.proxmox.writes() == []

    reconcile(DRY_RUN="false", MAX_DETACH="2")
    detected, detached, second_run = pushed(pushgateway)
    assert (detected, detached) == (3, 2)
    assert first_run < second_run <= time.time()
    assert sum(ghost.present for ghost in ghosts) == 1
    assert all(disk.present for disk in live)


def test_failed_push_is_only_a_warning(ghosts, reconcile, pushgateway):
    pushgateway.stop()
    result = reconcile(DRY_RUN="false")
    assert "pushgateway" in result.stderr.lower()
    assert not any(ghost.present for ghost in ghosts)
