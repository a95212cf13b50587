"""The Kubernetes objects of a simulated cluster."""

from typing import TYPE_CHECKING

from simulator.resources import Object
from simulator.store import timestamp

if TYPE_CHECKING:
    from simulator.cluster import Volume

DRIVER = "csi.proxmox.sinextra.dev"

# Typed clients refuse a nodeInfo that lacks any of these.
NODE_INFO = {
    "architecture": "amd64",
    "bootID": "",
    "containerRuntimeVersion": "containerd://2.1.4",
    "kernelVersion": "6.12.0",
    "kubeProxyVersion": "",
    "kubeletVersion": "v1.34.0",
    "machineID": "",
    "operatingSystem": "linux",
    "osImage": "Linux",
}


def csi_node(name: str, node_id: str, limit: int | None) -> Object:
    driver: Object = {"name": DRIVER, "nodeID": node_id}
    if limit is not None:
        driver["allocatable"] = {"count": limit}
    return {"metadata": {"name": name}, "spec": {"drivers": [driver] if node_id else None}}


def persistent_volume(volume: "Volume") -> Object:
    return {
        "metadata": {"name": volume.pv},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "10Gi"},
            "claimRef": {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": volume.namespace,
                "name": volume.claim,
                "uid": volume.pv.removeprefix("pvc-"),
            },
            "csi": {"driver": DRIVER, "volumeHandle": volume.handle, "fsType": "ext4"},
            "nodeAffinity": _node_affinity(volume),
            "persistentVolumeReclaimPolicy": "Retain",
            "storageClassName": "proxmox",
            "volumeMode": "Filesystem",
        },
        "status": {"phase": "Bound"},
    }


def pod(node_name: str, volume: "Volume", *, ephemeral: bool) -> Object:
    use: Object
    if ephemeral:
        # An ephemeral volume's claim is named after the pod and the volume.
        name, _, volume_name = volume.claim.rpartition("-")
        metadata = {"name": name}
        template = {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "10Gi"}},
        }
        use = {"name": volume_name, "ephemeral": {"volumeClaimTemplate": {"spec": template}}}
    else:
        metadata = {"generateName": f"{volume.claim}-"}
        use = {"name": "data", "persistentVolumeClaim": {"claimName": volume.claim}}
    return {
        "metadata": metadata | {"namespace": volume.namespace},
        "spec": {
            "nodeName": node_name,
            "containers": [{"name": "main", "image": "example.com/app"}],
            "volumes": [use],
        },
        "status": _pod_status("Pending", {"waiting": {"reason": "ContainerCreating"}}),
    }


def running_status(now: float) -> Object:
    return _pod_status("Running", {"running": {"startedAt": timestamp(now)}})


def unschedulable_status(message: str) -> Object:
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return {"phase": "Pending", "conditions": [condition | {"message": message}]}


def _pod_status(phase: str, state: Object) -> Object:
    started = "running" in state
    container = {"name": "main", "image": "example.com/app", "imageID": "", "restartCount": 0}
    progress = {"ready": started, "started": started, "state": state, "lastState": {}}
    return {"phase": phase, "containerStatuses": [container | progress]}


def claim(volume: "Volume") -> Object:
    return {
        "metadata": {"name": volume.claim, "namespace": volume.namespace},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "10Gi"}},
            "storageClassName": "proxmox",
            "volumeName": volume.pv,
        },
        "status": {"phase": "Bound"},
    }


def _node_affinity(volume: "Volume") -> Object:
    """A volume on shared storage has no zone."""
    terms = [
        {"key": f"topology.kubernetes.io/{label}", "operator": "In", "values": [value]}
        for label, value in (("region", volume.region), ("zone", volume.zone))
        if value
    ]
    return {"required": {"nodeSelectorTerms": [{"matchExpressions": terms}]}}
