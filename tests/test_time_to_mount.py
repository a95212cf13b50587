"""From a fault to the pod's mount, at the default settings and on the virtual clock.

The services are real. The waits between them are played at their longest, from the shipped rules
and routes. `pytest -s` prints the times.
"""

import pytest

from csi_ghost.durations import parse_duration
from tests.lab import MINUTE, Scrape
from tests.monitoring import shipped

ALERTS = {
    "absent": ("missing_disk", "CsiGhostMissingDisk"),
    "pending": ("half_attached", "CsiGhostHalfAttached"),
    "not-in-qemu": ("not_in_qemu", "CsiGhostNotInQemu"),
    "poisoned": ("half_attached", "CsiGhostHalfAttached"),
}
SCRAPE = EVALUATION = 60  # Prometheus' own defaults
KUBELET_RETRY = 122  # its longest back-off between two tries to mount


def seconds_to_the_webhook(alert):
    rule, route = shipped.ALERTS[alert], shipped.WEBHOOK_ROUTE
    grouping = max(parse_duration(route[key]) for key in ("group_wait", "group_interval"))
    return SCRAPE + EVALUATION + parse_duration(rule["for"]) + grouping


@pytest.mark.parametrize("how", ALERTS)
def test_a_waiting_pod_has_its_own_disk_within_ten_minutes(lab, how):
    world, (kind, alert) = lab.load("healthy"), ALERTS[how]
    lab.grant()
    exporter = lab.exporter()
    replica = lab.remediator(actions=["detach", "reattach", "quarantine"])
    exporter.refresher.refresh()

    disk, struck = world.strand_pod("worker-1", how), lab.clock.now()
    lab.clock.sleep(lab.settings().exporter.refresh_interval)
    exporter.refresher.refresh()
    [finding] = Scrape(exporter.metrics()).select("finding", kind=kind)
    lab.clock.sleep(seconds_to_the_webhook(alert))
    replica.notify({"alertname": alert, **finding.labels})
    replica.run_until(lambda: world.settle() or disk.volume in disk.node.mounts)

    seconds = lab.clock.now() - struck + KUBELET_RETRY
    print(f"{how}: {seconds:.0f} s from fault to mount")
    assert seconds < 10 * MINUTE
    assert (disk.node.mounts[disk.volume].volid, world.mishaps()) == (disk.volid, [])
