"""Tells a handful of failed detaches from Kubernetes having lost its memory."""

from csi_ghost.kube.objects import Cluster
from csi_ghost.report import Report

CALM_AFTER = 15 * 60
_GHOSTS_TOLERATED = 5


def is_storm(report: Report) -> bool:
    ghosts = len(report.ghosts)
    csi_disks = sum(len(vm.csi_slots) for vm in report.vms)
    cluster = report.snapshot.cluster
    has_no_pvs = isinstance(cluster, Cluster) and not cluster.volumes
    return ghosts > max(_GHOSTS_TOLERATED, csi_disks / 2) or (has_no_pvs and ghosts > 1)
