"""Two remediator processes that share nothing but the real API server."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.e2e.stack.kube_api import namespaced
from tests.e2e.stack.services import Remediator
from tests.e2e.stack.site import NAMESPACE
from tests.e2e.stack.waiting import eventually, throughout

CAP = 3
# Several passes of a replica that has work, and longer than `confirm_after`.
LONG_ENOUGH_TO_ACT = 6


@pytest.fixture
def ghosts(site):
    """More than the cap even with one VM set aside, beside as many live disks: no storm."""
    site.add_node("worker-3")
    live = [site.create_volume() for _ in range(5)]
    for volume in live:
        site.pod_comes("worker-3", volume)
    for volume in live:
        site.mounted("worker-3", volume)
    return [site.leave_ghost(f"worker-{number}") for number in (1, 1, 2, 2, 3)]


@pytest.fixture
def replicas(site):
    config = [site.proxmox_config(), site.admin_config(confirm_after="2s", max_detaches=CAP)]
    return [Remediator(site.directory, config, name=name) for name in ("first", "second")]


def alert(site, replica):
    for node in site.world.nodes:
        assert replica.notify(site.webhook_token, k8s_node=node) == 202


def puts(site):
    return len(site.simulator.proxmox.writes())


def detached(replicas):
    return sum(one.value("csi_ghost_detaches_total", outcome="detached") for one in replicas)


def wait_for_the_cap(site, replicas):
    eventually(
        lambda: all(one.value("csi_ghost_budget_remaining") == 0 for one in replicas),
        "both replicas see the budget spent",
    )
    eventually(lambda: all(one.held("budget") for one in replicas), "both hold a ghost for it")
    throughout(lambda: puts(site) <= CAP, "the cap holds", LONG_ENOUGH_TO_ACT)


def expire_lease(site):
    """Stands in for waiting out its 90 seconds."""
    long_ago = (datetime.now(UTC) - timedelta(minutes=5)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    site.api.patch(
        f"{namespaced(NAMESPACE, 'leases')}/csi-ghost", {"spec": {"renewTime": long_ago}}
    )


def test_replicas_given_the_same_alerts_share_one_cap_and_take_turns(site, ghosts, replicas):
    company = []

    def dawdle(_):
        """Keep each PUT open for long enough that a second replica would join it."""
        time.sleep(2)
        unanswered = [put for put in site.simulator.proxmox.writes() if put.status is None]
        company.append((len(unanswered), len(site.fences())))

    site.simulator.proxmox.before(dawdle, method="PUT")
    with replicas[0], replicas[1]:
        for replica in replicas:
            alert(site, replica)
        wait_for_the_cap(site, replicas)
        assert detached(replicas) == CAP

    assert company == [(1, 1)] * CAP
    assert sum(not ghost.present for ghost in ghosts) == CAP
    assert site.fences() == []
    assert site.world.harm() == []


def test_kill_in_mid_detach_loses_no_request_and_refunds_no_attempt(site, ghosts, replicas):
    first, second = replicas
    put = site.simulator.proxmox.hang(method="PUT", once=True)
    with first:
        alert(site, first)
        first.wait_until(put.reached.is_set, "the first PUT is sent")
        (fence,) = site.fences()
        first.kill()

    # Neither process is alerted again.
    with first, second:
        throughout(lambda: puts(site) == 1, "the dead process's Lease holds", LONG_ENOUGH_TO_ACT)
        expire_lease(site)
        wait_for_the_cap(site, replicas)
        assert detached(replicas) == CAP - 1

    # The lost PUT may yet land, so its fence stays and its VM is left alone.
    assert site.fences() == [fence]
    gone = [ghost for ghost in ghosts if not ghost.present]
    assert len(gone) == CAP - 1
    assert fence["spec"]["nodeName"] not in {ghost.node.name for ghost in gone}
    assert site.world.harm() == []
