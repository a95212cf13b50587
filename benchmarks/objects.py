"""The simulator's bare objects, filled out to the size that a working cluster gives them.

A list costs what its bytes cost, so lean objects would understate time and memory alike.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from simulator import ATTACHER_FINALIZER, DRIVER, Node, Volume, World
from simulator.store import merge
from tests.e2e.stack.kube_api import ATTACHMENTS, CSI_NODES, NODES, VOLUMES, Json, KubeApi

_IMAGES = 30
_THEN = "2025-01-01T00:00:00Z"
_SET_BY_SERVER = dict.fromkeys(("uid", "resourceVersion", "creationTimestamp"))
_TOPOLOGY = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone")


@dataclass(frozen=True)
class Manifest:
    path: str
    body: Json

    def create(self, api: KubeApi) -> None:
        api.create(self.path, merge(self.body, {"metadata": _SET_BY_SERVER}))
        # The API server drops a VolumeAttachment's status on creation.
        if self.path == ATTACHMENTS:
            name = self.body["metadata"]["name"]
            api.patch(f"{self.path}/{name}/status", {"status": self.body["status"]})


def node_manifests(world: World, node: Node) -> Iterator[Manifest]:
    stored = world.kubernetes.require
    yield Manifest(NODES, merge(stored("nodes", node.name), _node_details(node)))
    yield Manifest(CSI_NODES, stored("csinodes", node.name))
    for volume in node.mounts:
        yield volume_manifest(world, volume)
        annotations = {"csi.alpha.kubernetes.io/node-id": node.name}
        attachment = stored("volumeattachments", node.attachment_name(volume))
        yield Manifest(ATTACHMENTS, merge(attachment, {"metadata": {"annotations": annotations}}))


def volume_manifest(world: World, volume: Volume) -> Manifest:
    place = [
        {"key": key, "operator": "In", "values": [value]}
        for key, value in zip(_TOPOLOGY, volume.handle.split("/"), strict=False)
    ]
    attributes = {
        "cache": "none",
        "storage": volume.volid.partition(":")[0],
        "storage.kubernetes.io/csiProvisionerIdentity": f"1735689600000-1234-{DRIVER}",
    }
    details = {
        "metadata": {
            "annotations": {
                "pv.kubernetes.io/provisioned-by": DRIVER,
                "volume.kubernetes.io/provisioner-deletion-secret-name": "",
                "volume.kubernetes.io/provisioner-deletion-secret-namespace": "",
            },
            "finalizers": [
                ATTACHER_FINALIZER,
                "external-provisioner.volume.kubernetes.io/finalizer",
            ],
        },
        "spec": {
            "csi": {"volumeAttributes": attributes},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": place}]}},
        },
    }
    return Manifest(
        VOLUMES, merge(world.kubernetes.require("persistentvolumes", volume.pv), details)
    )


def heartbeat() -> Json:
    return {"status": {"conditions": _conditions(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")}}


def _node_details(node: Node) -> Json:
    resources = {"cpu": "4", "ephemeral-storage": "40Gi", "memory": "16Gi", "pods": "110"}
    return {
        "metadata": {
            "labels": {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"},
            "annotations": {"csi.volume.kubernetes.io/nodeid": f'{{"{DRIVER}":"{node.name}"}}'},
        },
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [{"type": "Hostname", "address": node.name}],
            "conditions": _conditions(_THEN),
            "images": [_image(f"example.com/team/app-{number}") for number in range(_IMAGES)],
        },
    }


def _conditions(at: str) -> list[Json]:
    states = dict.fromkeys(("MemoryPressure", "DiskPressure", "PIDPressure"), "False")
    return [_condition(*state, at) for state in (states | {"Ready": "True"}).items()]


def _condition(kind: str, status: str, at: str) -> Json:
    return {
        "type": kind,
        "status": status,
        "reason": f"KubeletReports{kind}",
        "message": f"kubelet is posting {kind} status",
        "lastHeartbeatTime": at,
        "lastTransitionTime": _THEN,
    }


def _image(name: str) -> Json:
    digest = hashlib.sha256(name.encode()).hexdigest()
    return {"names": [f"{name}@sha256:{digest}", f"{name}:v1.2.3"], "sizeBytes": 123_456_789}
