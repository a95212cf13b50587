"""Both sides of a cluster at rest: the regions, the Kubernetes objects, and what links them."""

import hashlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from simulator.region import Region
from simulator.resources import Object
from simulator.store import Store
from simulator.update import Update
from simulator.vm import Device, Vm
from simulator.witness import Removal, Witness

DRIVER = "csi.proxmox.sinextra.dev"
FENCE = "fence.csi-ghost"

# Typed clients refuse a nodeInfo that lacks any of these.
_NODE_INFO = {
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
_WORKLOADS = (
    ("databases", "postgres-data"),
    ("monitoring", "prometheus-db"),
    ("streaming", "kafka-log"),
    ("databases", "redis-data"),
    ("logging", "loki-chunks"),
    ("storage", "minio-export"),
    ("search", "opensearch-data"),
    ("git", "gitea-repos"),
)


@dataclass(eq=False)
class Volume:
    volid: str  # storage:disk
    handle: str
    pv: str
    namespace: str
    claim: str
    # The nodes where the actors may have something to do about it.
    nodes: list["Node"] = field(default_factory=list, repr=False)

    @property
    def unique_name(self) -> str:
        """Its name in a Node's volumesInUse and volumesAttached."""
        return f"kubernetes.io/csi/{DRIVER}^{self.handle}"


@dataclass(eq=False)
class Node:
    name: str
    vm: Vm
    ready: bool = True
    pods: dict[Volume, list[str]] = field(default_factory=dict, repr=False)
    mounts: dict[Volume, Device] = field(default_factory=dict, repr=False)

    def attachment_name(self, volume: Volume) -> str:
        return "csi-" + hashlib.sha256(f"{volume.handle}{DRIVER}{self.name}".encode()).hexdigest()


class Cluster:
    """Methods take `lock` themselves. Hold it to make several changes look like one."""

    def __init__(self, clock: Callable[[], float] = time.time, seed: int = 0) -> None:
        self.clock = clock
        self.seed = seed
        self.lock = threading.RLock()
        self.regions: dict[str, Region] = {}
        self.kubernetes = Store(self.lock, clock, seed)
        self.nodes: dict[str, Node] = {}
        self.volumes: list[Volume] = []
        self.late_puts: list[Update] = []
        self.witness = Witness(self._has_attachment)
        self.region("r1")

    def harm(self) -> list[str]:
        """Everything that a client did and never should have."""
        return list(self.witness.harm)

    @property
    def removals(self) -> list[Removal]:
        return list(self.witness.removals)

    @property
    def destroyed(self) -> list[str]:
        return list(self.witness.destroyed)

    def land_late_puts(self) -> int:
        """Carry out the PUTs that were answered with a 596, and say how many there were."""
        with self.lock:
            # Those that hold a file lock go first, as the others are waiting for it.
            landing = sorted(self.late_puts, key=lambda update: update.holding is None)
            self.late_puts.clear()
            for update in landing:
                update.land()
            return len(landing)

    def region(self, name: str = "r1") -> Region:
        """The region, made on first mention. `Simulator.load` gives a new one its endpoint."""
        with self.lock:
            if name not in self.regions:
                self.regions[name] = Region(name, self.lock, self.clock, self.seed)
            return self.regions[name]

    def vm(self, vmid: int, region: str = "r1") -> Vm:
        return self.regions[region].vms[vmid]

    def node(self, node: Node | str) -> Node:
        return self.nodes[node] if isinstance(node, str) else node

    def add_node(
        self,
        name: str,
        vmid: int | None = None,
        *,
        region: str = "r1",
        host: str = "pve1",
        vm_name: str | None = None,
        provider_id: str = "proxmox://{region}/{vmid}",
        node_id: str = "{name}",
        system_uuid: str = "{uuid}",
        vm_uuid: str | None = None,
        annotations: dict[str, str] | None = None,
        limit: int | None = 24,
    ) -> Node:
        """A VM with its Node and CSINode; vmids count up from 201.

        `provider_id`, `node_id` and `system_uuid` are templates over name, region, vmid and the
        VM's uuid, and may be empty. An empty `node_id` is a node without the driver.
        """
        with self.lock:
            proxmox = self.region(region)
            vmid = vmid or next(n for n in range(201, 1 << 30) if n not in proxmox.vms)
            uuid = proxmox.new_uuid() if vm_uuid is None else vm_uuid
            vm = proxmox.add_vm(vmid, vm_name or name, host=host, uuid=uuid)
            facts = {"name": name, "region": region, "vmid": vmid, "uuid": uuid}
            labels = {
                "kubernetes.io/hostname": name,
                "topology.kubernetes.io/region": region,
                "topology.kubernetes.io/zone": host,
            }
            managed = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
            metadata = {
                "name": name,
                "labels": labels,
                "annotations": managed | (annotations or {}),
            }
            spec = {"providerID": provider_id.format_map(facts)} if provider_id else {}
            status = {
                "conditions": [{"type": "Ready", "status": "True"}],
                "nodeInfo": _NODE_INFO | {"systemUUID": system_uuid.format_map(facts)},
            }
            self.kubernetes.create("nodes", {"metadata": metadata, "spec": spec, "status": status})
            self.kubernetes.create("csinodes", _csi_node(name, node_id.format_map(facts), limit))
            self.nodes[name] = Node(name, vm)
            return self.nodes[name]

    def delete_node(self, node: Node | str) -> None:
        """Delete the Node and CSINode. The VM and the VolumeAttachments stay."""
        with self.lock:
            for resource in ("nodes", "csinodes"):
                self.kubernetes.erase(resource, self.node(node).name)

    def set_ready(self, node: Node | str, ready: bool) -> None:
        """While a node is not ready its kubelet does nothing, and its mounts stay."""
        with self.lock:
            node = self.node(node)
            node.ready = ready
            condition = {"type": "Ready", "status": "True" if ready else "Unknown"}
            self.kubernetes.patch("nodes", node.name, {"status": {"conditions": [condition]}})

    def create_volume(
        self,
        claim: str | None = None,
        namespace: str | None = None,
        *,
        region: str = "r1",
        zone: str = "pve1",
        storage: str = "local-lvm",
        disk: str = "vm-9999-{pv}",
        pv: str | None = None,
        with_pv: bool = True,
    ) -> Volume:
        """A volume and its bound PV. `disk` is a template over the PV's name."""
        with self.lock:
            ordinal, index = divmod(len(self.volumes), len(_WORKLOADS))
            home, workload = _WORKLOADS[index]
            pv = pv or f"pvc-{self.region(region).new_uuid()}"
            disk = disk.format(pv=pv)
            volume = Volume(
                volid=f"{storage}:{disk}",
                handle=f"{region}/{zone}/{storage}/{disk}",
                pv=pv,
                namespace=namespace or ("default" if claim else home),
                claim=claim or f"{workload}-{ordinal}",
            )
            if with_pv:
                self.kubernetes.create("persistentvolumes", _persistent_volume(volume))
            self.volumes.append(volume)
            return volume

    def pod_comes(self, node: Node | str, volume: Volume, *, ephemeral: bool = False) -> str:
        """Schedule a pod that uses the volume, and return its name. The actors do the rest."""
        with self.lock:
            node = self.node(node)
            pod = _pod(node, volume, ephemeral=ephemeral)
            name: str = self.kubernetes.create("pods", pod)["metadata"]["name"]
            node.pods.setdefault(volume, []).append(name)
            if node not in volume.nodes:
                volume.nodes.append(node)
            return name

    def pod_goes(self, node: Node | str, volume: Volume) -> None:
        """Remove the node's pods that use the volume, if there are any."""
        with self.lock:
            for name in self.node(node).pods.pop(volume, []):
                self.kubernetes.erase("pods", name, volume.namespace)

    def wants(self, node: Node, volume: Volume) -> bool:
        names = node.pods.get(volume, ())
        pods = (self.kubernetes.get("pods", name, volume.namespace) for name in names)
        return any(pod and pod["status"]["phase"] not in ("Succeeded", "Failed") for pod in pods)

    def attachment(self, node: Node | str, volume: Volume) -> Object | None:
        """The driver's VolumeAttachment. A fence under that name is not one."""
        found = self.kubernetes.get("volumeattachments", self.node(node).attachment_name(volume))
        return found if found and found["spec"]["attacher"] == DRIVER else None

    def fences(self) -> list[Object]:
        attachments = self.kubernetes.all("volumeattachments")
        return [found for found in attachments if found["spec"]["attacher"] == FENCE]

    def _has_attachment(self, vm: Vm, volid: str) -> bool:
        nodes = [node for node in self.nodes.values() if node.vm is vm]
        volumes = [volume for volume in self.volumes if volume.volid == volid]
        return any(self.attachment(node, volume) for node in nodes for volume in volumes)


def _csi_node(name: str, node_id: str, limit: int | None) -> Object:
    driver: Object = {"name": DRIVER, "nodeID": node_id}
    if limit is not None:
        driver["allocatable"] = {"count": limit}
    return {"metadata": {"name": name}, "spec": {"drivers": [driver] if node_id else None}}


def _persistent_volume(volume: Volume) -> Object:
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
            "persistentVolumeReclaimPolicy": "Retain",
            "storageClassName": "proxmox",
            "volumeMode": "Filesystem",
        },
        "status": {"phase": "Bound"},
    }


def _pod(node: Node, volume: Volume, *, ephemeral: bool) -> Object:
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
            "nodeName": node.name,
            "containers": [{"name": "main", "image": "example.com/app"}],
            "volumes": [use],
        },
        "status": {"phase": "Running"},
    }
