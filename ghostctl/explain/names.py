"""Finds what a name means, asking Kubernetes for no more than that name where it can."""

import re
from collections.abc import Iterator
from typing import Self, TypeVar

from msgspec import Struct, field

from csi_ghost.diagnosis.report import Report
from csi_ghost.errors import SettingsError, Unknown, or_unknown
from csi_ghost.kube import wire
from csi_ghost.kube.kinds import pod_of
from csi_ghost.kube.lists import read_all_pods
from csi_ghost.kube.objects import Cluster, Pod
from csi_ghost.kube.reader import KubeReader, Page
from csi_ghost.permissions import CLAIMS, NODES, PODS, Resource
from csi_ghost.volumes import VolumeId
from ghostctl.lookup import did_you_mean

T = TypeVar("T")

# As kubectl spells them.
_KINDS = {
    word: words.split()[0]
    for words in (
        "pod pods po",
        "claim pvc persistentvolumeclaim persistentvolumeclaims",
        "node nodes no",
        "volume pv persistentvolume persistentvolumes volumeattachment",
    )
    for word in words.split()
}
_OBJECT = re.compile(r"(?:([a-z0-9-]+)/)?([a-z0-9.-]+)")


class _ClaimSpec(Struct, rename="camel"):
    volume_name: str = ""


class _ClaimStatus(Struct):
    phase: str = "Pending"


class ClaimObject(Struct):
    metadata: wire.Meta
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


class Name(Struct, frozen=True):
    """`kind` is set if the user wrote one before it, as in `pvc/data` or `pvc/shop/data`."""

    text: str
    kind: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        word, _, rest = text.partition("/")
        return cls(rest, _KINDS[word]) if rest and word in _KINDS else cls(text)

    def may_be(self, kind: str) -> bool:
        return self.kind in (None, kind)

    def among(self, kube: KubeReader, resource: Resource, shape: type[Page[T]]) -> Iterator[T]:
        """By a list, which finds a bare name too, and needs no right beyond the services'."""
        if match := _OBJECT.fullmatch(self.text):
            selector = f"metadata.name={match[2]}"
            yield from kube.list(resource, shape, namespace=match[1] or "", fieldSelector=selector)


def is_node(kube: KubeReader, name: Name) -> bool:
    is_possible = name.may_be("node") and "/" not in name.text
    return is_possible and any(True for _ in name.among(kube, NODES, Page[wire.Object]))


def pod_called(kube: KubeReader, name: Name) -> Pod | None:
    items = list(name.among(kube, PODS, Page[wire.Pod])) if name.may_be("pod") else []
    pods = [pod for pod in map(pod_of, items) if pod]
    if items and not pods:
        raise SettingsError(f"pod {name.text} has finished", fix="name its claim instead")
    only(name, [f"{pod.namespace}/{pod.name}" for pod in pods])
    return pods[0] if pods else None


def claims_called(kube: KubeReader, name: Name) -> list[ClaimObject] | Unknown:
    return or_unknown(lambda: list(name.among(kube, CLAIMS, Page[ClaimObject])))


def volumes_called(name: Name, report: Report, cluster: Cluster) -> list[VolumeId]:
    """A disk with no PV is known only from the VM that has it."""
    text = name.text
    found = set(cluster.volumes_called(text))
    found |= {f.volume for f in report.findings if f.volume and f.answers_to(text)}
    attachments = (va for vas in cluster.attachments.values() for va in vas)
    found |= {va.volume for va in attachments if va.volume and va.name == text}
    if not found and name.may_be("claim"):
        pvs = ((volume, pv) for volume, pvs in cluster.volumes.items() for pv in pvs)
        claims = [(volume, pv.claim) for volume, pv in pvs if pv.claim and pv.claim.name == text]
        only(name, sorted({f"pvc/{claim}" for _, claim in claims}))
        found = {volume for volume, _ in claims}
    return sorted(found)


def only(name: Name, meanings: list[str]) -> None:
    if len(meanings) > 1:
        problem = f"{name.text} may be {' or '.join(sorted(meanings)[:8])}"
        raise SettingsError(problem, fix="give one of those")


def not_found(kube: KubeReader, name: Name, cluster: Cluster) -> SettingsError:
    pods = or_unknown(read_all_pods, kube)
    names = [*cluster.nodes]
    names += [] if isinstance(pods, Unknown) else [f"{pod.namespace}/{pod.name}" for pod in pods]
    for pv in (pv for pvs in cluster.volumes.values() for pv in pvs):
        names += [pv.name, *([str(pv.claim)] if pv.claim else [])]
    hint = did_you_mean(name.text, names) or "pods and claims go by namespace/name"
    return SettingsError(
        f"no {name.kind or 'pod, claim, volume, node or VM'} is called {name.text}; {hint}"
    )
