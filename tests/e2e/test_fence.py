"""The product's own fence against the real attach/detach controller.

Each test holds `ghostctl reconcile --apply` at its PUT, the moment that the fence exists for.
"""

import pytest

from simulator import DRIVER, FENCE
from tests.e2e.stack.kube_api import namespaced
from tests.e2e.stack.process import Process
from tests.e2e.stack.waiting import eventually, throughout

# If the fence goes in the half second that one of the controller's tries takes, that try waits
# out its two minutes. After this many refusals it rests for four seconds: time to lift the fence.
REFUSALS = 4
WORST_RETRY = 150


class HeldDetach:
    def __init__(self, site, ghost, put, reconcile):
        self.site = site
        self.ghost = ghost
        self._put = put
        self._reconcile = reconcile
        self._fence = site.attachment(ghost)
        assert self._fence["spec"]["attacher"] == FENCE

    def fence_stands(self):
        return self.site.attachment(self.ghost) == self._fence

    def pod_comes(self):
        self.site.pod_comes(self.ghost.node.name, self.ghost.volume)

    def pod_is_kept_out(self, refusals=REFUSALS):
        enough = self._refusals() + refusals
        eventually(
            lambda: self._refusals() >= enough or not self.fence_stands(),
            "the controller has tried to attach",
        )
        return self.fence_stands() and self.ghost.volume not in self.ghost.node.mounts

    def finish(self):
        self._put.clear()
        assert self._reconcile.wait() == 0
        assert [removal.volid for removal in self.site.world.removals] == [self.ghost.volid]
        assert self.site.fences() == []
        assert self.site.world.harm() == []

    def _refusals(self):
        events = namespaced(self.ghost.volume.namespace, "events")
        failures = self.site.api.items(events, fieldSelector="reason=FailedAttachVolume")
        return sum(event["count"] for event in failures)


@pytest.fixture
def detach(site):
    ghost = site.leave_ghost("worker-1")
    settings = ["-c", site.proxmox_config(), "-c", site.admin_config(confirm_after="1s")]
    command = ["ghostctl", "reconcile", "--apply", *settings]
    put = site.simulator.proxmox.hang(method="PUT")
    with Process(command, site.directory / "reconcile.log") as reconcile, put:
        reconcile.wait_until(put.reached.is_set, "the PUT is sent")
        yield HeldDetach(site, ghost, put, reconcile)


def test_pod_that_meets_the_fence_gets_its_disk_only_after_the_detach(site, detach):
    ghost = detach.ghost
    detach.pod_comes()
    assert detach.pod_is_kept_out()
    assert site.attachments() == []

    detach.finish()

    disk = site.mounted(ghost.node.name, ghost.volume, WORST_RETRY)
    assert site.attachment(disk)["spec"]["attacher"] == DRIVER


def test_fence_survives_a_restart_of_the_controller_manager(site, detach):
    detach.pod_comes()
    assert detach.pod_is_kept_out(refusals=1)
    site.plane.controller_manager.stop()
    site.plane.controller_manager.start()
    assert detach.pod_is_kept_out()

    detach.finish()

    disk = site.mounted(detach.ghost.node.name, detach.ghost.volume, WORST_RETRY)
    assert site.attachment(disk)["status"]["attached"]


def test_fence_survives_a_pod_that_comes_and_goes(site, detach):
    detach.pod_comes()
    assert detach.pod_is_kept_out(refusals=1)
    site.pod_goes(detach.ghost.volume)
    throughout(detach.fence_stands, "the fence outlasts the pod", duration=5)

    detach.finish()

    assert not detach.ghost.present
