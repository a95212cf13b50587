"""A report arranged for the status page: one card a node, worst first, and a search over them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from csi_ghost.diagnosis.findings import Finding, Kind
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.errors import Unknown
from csi_ghost.kube.objects import Attachment, Cluster, Pod, Volume
from csi_ghost.proxmox.vms import Entry, VmId
from csi_ghost.volumes import SLOTS, Slot, VolumeId

_RANKS: Mapping[Kind, float] = {kind: rank for rank, kind in enumerate(Kind)}
# A VM that cannot be seen into may hide anything, and is worse than one with a mere ghost.
_UNSEEN_RANK = _RANKS[Kind.GHOST] - 0.5


@dataclass(frozen=True)
class Item:
    """What can be opened: a slot with its findings, or a finding that has no slot."""

    key: str
    slot: Slot | None
    findings: Sequence[Finding]
    entry: Entry | None = None
    volume: VolumeId | None = None
    pvs: Sequence[Volume] = ()
    attachment: Attachment | None = None
    # None where the node's pods were not listed.
    pods: Sequence[str] | None = None

    @property
    def claims(self) -> list[str]:
        """One whose attach is refused comes first, though the slot may hold another's disk."""
        refused = (f.claim for f in self.findings if f.kind is Kind.ATTACH_REFUSED)
        claims = [*refused, *(pv.claim for pv in self.pvs), *(f.claim for f in self.findings)]
        return list(dict.fromkeys(str(claim) for claim in claims if claim))

    @property
    def pv_names(self) -> list[str]:
        names = [*(pv.name for pv in self.pvs), *(f.pv for f in self.findings)]
        return list(dict.fromkeys(name for name in names if name))

    @property
    def attachment_name(self) -> str | None:
        names = (f.attachment for f in self.findings if f.attachment)
        return self.attachment.name if self.attachment else next(names, None)

    def names(self) -> Iterator[str]:
        yield from (drive.file for drive in self.entry.drives) if self.entry else ()
        yield from (str(f.volume) for f in self.findings if f.volume)
        yield from (f.kind for f in self.findings)
        yield from self.pv_names
        for name in (*self.claims, *(self.pods or ())):
            yield from (name, name.partition("/")[2])
        yield from (self.attachment_name or "", "" if self.slot is None else str(self.slot))


@dataclass
class Card:
    """A node, or a VM that is no node but has a finding. `cause` is why it was not judged."""

    report: Report = field(repr=False)
    title: str
    key: str
    vm_id: VmId | None = None
    vm: NodeVm | None = None
    cause: str = ""
    findings: list[Finding] = field(default_factory=list)

    @property
    def is_unseen(self) -> bool:
        vm = self.vm
        if vm is None:
            return bool(self.cause)
        return bool(vm.unseen or self.failed_reads)

    @property
    def failed_reads(self) -> list[str]:
        reads = (self.vm.status, self.vm.monitor) if self.vm else ()
        return [read.cause for read in reads if isinstance(read, Unknown)]

    @property
    def order(self) -> tuple[float, int, list[str | int]]:
        ranks = [_RANKS[f.kind] for f in self.findings] + [_UNSEEN_RANK] * self.is_unseen
        parts = re.split(r"([0-9]{1,9})", self.title)
        naturally = [int(part) if at % 2 else part for at, part in enumerate(parts)]
        return min(ranks, default=len(_RANKS)), -len(self.findings), naturally

    def names(self) -> Iterator[str]:
        yield self.title
        if self.vm_id:
            yield from (str(self.vm_id.vmid), self.vm_id.region)
        if self.vm:
            yield from (self.vm.config.name, self.vm.vm.host)

    def items(self, *, with_empty: bool = True) -> list[Item]:
        """Those with findings first, the worst at the top."""
        entries = self.vm.config.entries if self.vm else {}
        # A volume that is stuck attaching has a slot, though Kubernetes does not know it yet.
        slots = {e.drive.volume: slot for slot, e in entries.items() if e.drive.volume}
        grouped: dict[Slot | str, list[Finding]] = defaultdict(list)
        for f in self.findings:
            slot = slots.get(f.volume) if f.slot is None and f.volume else f.slot
            subject = "-".join(filter(None, (f.kind, f.pv or f.attachment or str(f.volume or ""))))
            grouped[subject if slot is None else slot].append(f)
            if f.kind is Kind.DUPLICATE_SLOT:
                for twin, entry in entries.items():
                    if twin != slot and entry.drive.volume == f.volume:
                        grouped[twin].append(f)
        for slot in SLOTS.values() if self.vm and with_empty else entries:
            grouped.setdefault(slot, [])
        attachments = {va.volume: va for va in self.vm.attachments if va.volume} if self.vm else {}
        return [self._item(place, found, attachments) for place, found in grouped.items()]

    def _item(
        self,
        place: Slot | str,
        findings: Sequence[Finding],
        attachments: Mapping[VolumeId, Attachment],
    ) -> Item:
        slot = place if isinstance(place, Slot) else None
        entry = self.vm.config.entries.get(slot) if self.vm and slot is not None else None
        named = next((f.volume for f in findings if f.volume), None)
        volume = (entry.drive.volume if entry else None) or named
        cluster = self.report.snapshot.cluster
        pvs = cluster.volumes.get(volume, ()) if volume and isinstance(cluster, Cluster) else ()
        pods = [name for f in findings for name in f.pods]
        listed: Sequence[Pod] | None = self.report.pods.get(self.title)
        for pod in listed or ():
            if any(pv.claim and pod.uses(pv.claim) for pv in pvs):
                pods.append(f"{pod.namespace}/{pod.name}")
        return Item(
            f"{self.key}/{place}",
            slot,
            findings,
            entry,
            volume,
            pvs,
            attachments.get(volume) if volume else None,
            list(dict.fromkeys(pods)) if pods or listed is not None else None,
        )


def cards_of(report: Report) -> list[Card]:
    cards = {
        vm.node.name: Card(report, vm.node.name, vm.node.name, vm.vm.id, vm) for vm in report.vms
    }
    for blind in report.blind:
        cards[blind.node] = Card(report, blind.node, blind.node, blind.id, cause=blind.cause)
    for finding in report.findings:
        vm = finding.vm
        key = finding.node or (f"{vm.region}:{vm.vmid}" if vm else "cluster")
        if key not in cards:
            cards[key] = Card(report, finding.node or str(vm or "The cluster"), key, vm)
        cards[key].findings.append(finding)
    return sorted(cards.values(), key=lambda card: card.order)


class Search:
    """Keeps one report's names, which take far longer to gather than to search."""

    def __init__(self) -> None:
        self._report: Report | None = None
        self._names: list[tuple[str, str, dict[str, str]]] = []

    def find(self, report: Report, query: str) -> dict[str, set[str]]:
        """The keys of the cards that match every word, each with those of its items that do.

        A word that is a whole name finds only that, so `worker-1` leaves out `worker-10`.
        """
        if report is not self._report:
            self._report, self._names = report, list(map(_names, cards_of(report)))
        texts = [text for _, own, items in self._names for text in (own, *items.values())]
        words = []
        for word in query.casefold().split():
            whole = f"\n{word}\n"
            words.append(whole if word.isdecimal() or any(whole in t for t in texts) else word)
        found = {}
        for key, own, items in self._names:
            rest = [word for word in words if word not in own]
            hits = items
            for word in rest:
                hits = {item: text for item, text in hits.items() if word in text}
            if hits or not rest:
                found[key] = set(hits) if rest else set()
        return found


def _names(card: Card) -> tuple[str, str, dict[str, str]]:
    def text(names: Iterator[str]) -> str:
        return "\n".join(("", *names, "")).casefold()

    items = {item.key: text(item.names()) for item in card.items(with_empty=False)}
    return card.key, text(card.names()), items
