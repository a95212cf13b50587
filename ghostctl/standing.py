"""The changes of ours that stay until they are taken back, read from where they stand."""

from collections.abc import Sequence

from msgspec import Struct

from csi_ghost.clock import SystemClock
from csi_ghost.errors import Unknown
from csi_ghost.kube.lists import read_nodes
from csi_ghost.kube.reader import KubeReader
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.reading import Reader
from csi_ghost.settings import Settings

_QUARANTINE = "quarantine"


class Limit(Struct, frozen=True):
    k8s_node: str
    count: int | None
    original: int


class Placeholder(Struct, frozen=True):
    pve_cluster: str
    vmid: int
    k8s_node: str
    slot: str


class Placeholders(Struct, frozen=True):
    found: Sequence[Placeholder]
    unread: Sequence[str]


def read_limits(kube: KubeReader) -> list[Limit]:
    return [
        Limit(node.name, node.attach_limit, node.original_limit)
        for node in read_nodes(kube).values()
        if node.original_limit is not None
    ]


def read_placeholders(settings: Settings, ledger: Ledger | Unknown) -> Placeholders | None:
    """None, with no call to Proxmox, where nothing suggests that `quarantine` was ever in use."""
    actions = set(settings.remediator.actions)
    if isinstance(ledger, Ledger):
        presence = ledger.presence
        actions.update(presence.actions if presence else ())
        actions.update(act.action for act in ledger.attempts)
    if _QUARANTINE not in actions:
        return None
    if not settings.clusters:
        return Placeholders([], ["they stand in Proxmox, and the settings name no Proxmox cluster"])
    with Reader(settings, SystemClock()) as reader:
        report = reader.refresh(with_statuses=False)
    found = [
        Placeholder(vm.vm.id.region, vm.vm.id.vmid, vm.node.name, str(slot))
        for vm in report.vms
        for slot, entry in vm.config.entries.items()
        if entry.is_quarantined
    ]
    return Placeholders(found, report.unread)
