"""Kubernetes objects as a cluster that runs proxmox-csi-plugin has them."""

import hashlib

from tests.e2e.stack.kube_api import Json

DRIVER = "csi.proxmox.sinextra.dev"
FENCE_ATTACHER = "fence.csi-ghost"
FENCE_FINALIZER = "fence.csi-ghost/hold"
SIZE = {"storage": "1Gi"}


def attachment_name(handle: str, node_name: str) -> str:
    return "csi-" + hashlib.sha256(f"{handle}{DRIVER}{node_name}".encode()).hexdigest()


def csi_driver() -> Json:
    return {"metadata": {"name": DRIVER}, "spec": {"attachRequired": True}}


def node(name: str, provider_id: str, system_uuid: str) -> Json:
    resources = {"cpu": "8", "memory": "16Gi", "pods": "110"}
    return {
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name},
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        },
        "spec": {"providerID": provider_id},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"systemUUID": system_uuid},
        },
    }


def csi_node(name: str) -> Json:
    driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": 24}}
    return {"metadata": {"name": name}, "spec": {"drivers": [driver]}}


def volume(name: str, handle: str, claim_namespace: str, claim_name: str) -> Json:
    return {
        "metadata": {"name": name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": SIZE,
            "claimRef": {"namespace": claim_namespace, "name": claim_name},
            "csi": {"driver": DRIVER, "volumeHandle": handle},
        },
    }


def claim(name: str, volume_name: str) -> Json:
    return {
        "metadata": {"name": name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": SIZE},
            "volumeName": volume_name,
        },
    }


def pod(name: str, claim_name: str, **spec: object) -> Json:
    mount = {"name": "data", "mountPath": "/data"}
    return {
        "metadata": {"name": name},
        "spec": {
            "containers": [{"name": "app", "image": "example.com/app", "volumeMounts": [mount]}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim_name}}],
            **spec,
        },
    }


def preferring(node_names: list[str]) -> Json:
    """A pod's affinity for these nodes, the first far ahead of the next."""
    terms = [
        {
            "weight": 100 // (1 + 2 * rank),
            "preference": {
                "matchExpressions": [
                    {"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}
                ]
            },
        }
        for rank, name in enumerate(node_names)
    ]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}


def attachment(name: str, volume_name: str, node_name: str) -> Json:
    source = {"persistentVolumeName": volume_name}
    return {
        "metadata": {"name": name},
        "spec": {"attacher": DRIVER, "nodeName": node_name, "source": source},
    }


def fence(handle: str, node_name: str) -> Json:
    inline = {
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": FENCE_ATTACHER, "volumeHandle": handle},
    }
    return {
        "metadata": {
            "name": attachment_name(handle, node_name),
            "labels": {"app.kubernetes.io/managed-by": "csi-ghost"},
            "annotations": {"fence.csi-ghost/expires-at": "2030-01-01T00:00:00Z"},
            "finalizers": [FENCE_FINALIZER],
        },
        "spec": {
            "attacher": FENCE_ATTACHER,
            "nodeName": node_name,
            "source": {"inlineVolumeSpec": inline},
        },
    }
