"""Alertmanager's webhook payload, with all the fields that it sends."""

import json
from collections.abc import Iterable, Mapping

_ABOUT = "The disk takes a slot of the node's VM, but Kubernetes has no VolumeAttachment for it."


def notification(firing: Iterable[Mapping[str, str]]) -> bytes:
    alerts = [
        {
            "status": "firing",
            "labels": {"alertname": "CsiGhostDisk", "severity": "warning", **labels},
            "annotations": {"description": _ABOUT, "runbook": "docs/runbooks.md#csighostdisk"},
            "startsAt": "2025-01-01T00:00:00Z",
            "endsAt": "0001-01-01T00:00:00Z",
            "generatorURL": "http://prometheus.example.com/graph?g0.expr=csi_ghost_disk",
            "fingerprint": f"{number:016x}",
        }
        for number, labels in enumerate(firing)
    ]
    return json.dumps({"version": "4", "status": "firing", "alerts": alerts}).encode()
