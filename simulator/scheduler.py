"""The scheduler's checks that concern a volume: cordons, node affinity and the CSINode's count."""

from collections import Counter

from simulator import manifests
from simulator.cluster import DRIVER, Cluster, Node, Volume


def schedule(cluster: Cluster, volume: Volume) -> Node | None:
    objections: Counter[str] = Counter()
    for node in cluster.nodes.values():
        if (objection := _objection(cluster, node, volume)) is None:
            cluster.pod_comes(node, volume)
            return node
        objections[objection] += 1
    reasons = ", ".join(f"{count} node(s) {reason}" for reason, count in sorted(objections.items()))
    pod = manifests.pod("", volume, ephemeral=False)
    del pod["spec"]["nodeName"]
    message = f"0/{len(cluster.nodes)} nodes are available: {reasons}."
    cluster.kubernetes.create("pods", pod | {"status": manifests.unschedulable_status(message)})
    return None


def _objection(cluster: Cluster, node: Node, volume: Volume) -> str | None:
    found = cluster.kubernetes.get("nodes", node.name)
    if not found or not node.ready or found["spec"].get("unschedulable"):
        return "were unschedulable"
    labels = found["metadata"]["labels"]
    region, zone = (labels.get(f"topology.kubernetes.io/{key}") for key in ("region", "zone"))
    if volume.region != region or volume.zone not in ("", zone):
        return "didn't match PersistentVolume's node affinity"
    counted = {v for v in cluster.volumes if cluster.wants(node, v) or cluster.attachment(node, v)}
    limit = attach_limit(cluster, node)
    # A volume's own attachment counts against it, unless a pod on the node still uses it.
    if limit is not None and not cluster.wants(node, volume) and len(counted) >= limit:
        return "exceed max volume count"
    return None


def attach_limit(cluster: Cluster, node: Node) -> int | None:
    found = cluster.kubernetes.get("csinodes", node.name)
    drivers = (found and found["spec"].get("drivers")) or ()
    counts = (one.get("allocatable", {}).get("count") for one in drivers if one["name"] == DRIVER)
    return next(counts, None)
