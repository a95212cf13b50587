"""Times `ghostctl` as a person runs it: the whole process."""

from functools import partial

from benchmarks.fleet import Fleet
from benchmarks.yardsticks import timed
from simulator import Volume
from tests.e2e.stack import manifests
from tests.e2e.stack.kube_api import namespaced
from tests.e2e.stack.process import run

_FOUND_SOMETHING = 1


def scan(fleet: Fleet) -> float:
    command = ["ghostctl", "scan", f"--config.file={fleet.config('ghostctl')}"]
    return timed(partial(run, command, expect=_FOUND_SOMETHING))


def explains(fleet: Fleet, runs: int) -> list[float]:
    """Of a pod whose disk has gone missing, so that there is a finding to confirm."""
    node = fleet.world.node(f"worker-{len(fleet) // 2}")
    volume = next(iter(node.mounts))
    pod = _give_a_pod(fleet, node.name, volume)
    slot = next(key for key, drive in node.vm.config.items() if volume.volid in str(drive))
    drive = node.vm.config.pop(slot)
    command = ["ghostctl", "explain", pod, f"--config.file={fleet.config('ghostctl')}", "-ojson"]

    def explain() -> None:
        if "missing_disk" not in (said := run(command, expect=_FOUND_SOMETHING).stdout):
            raise RuntimeError(f"explain did not find the missing disk: {said}")

    try:
        return [timed(explain) for _ in range(runs)]
    finally:
        node.vm.config[slot] = drive


def helps() -> list[float]:
    return [timed(partial(run, ["ghostctl", "--help"])) for _ in range(5)]


def _give_a_pod(fleet: Fleet, node: str, volume: Volume) -> str:
    namespace = fleet.new_namespace(volume.namespace)
    claim = manifests.claim(volume.claim, volume.pv)
    fleet.api.create(namespaced(namespace, "persistentvolumeclaims"), claim)
    fleet.api.create(
        namespaced(namespace, "pods"), manifests.pod("db", volume.claim, nodeName=node)
    )
    return f"{namespace}/db"
