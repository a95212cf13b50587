"""The status page. It is drawn here from its URL, and works without its script."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Self, TypeVar
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup
from msgspec.structs import replace

from csi_ghost import __version__
from csi_ghost.advice import Advice, Advisor, Context
from csi_ghost.clock import rfc3339
from csi_ghost.diagnosis.findings import STORM_WARNING, Finding
from csi_ghost.diagnosis.report import Report
from csi_ghost.diagnosis.slotmap import Use, slot_maps
from csi_ghost.durations import format_duration
from csi_ghost.errors import Unknown
from csi_ghost.ledger.entries import Attempt, Disk, Exposure, Held
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.ledger.mode import mode_of
from csi_ghost.settings import Settings
from csi_ghost.text import counted, printable
from exporter.cards import Card, Item, Search, cards_of

CARDS_PER_PAGE = 40
_LONGEST_QUERY = 300
# Data is old once it has missed three refreshes by this much.
_GRACE = 10

R = TypeVar("R", Attempt, Held, Exposure)

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("exporter"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
)
_TEMPLATES.globals.update(counted=counted, duration=format_duration, rfc3339=rfc3339)
_TEMPLATES.filters["id"] = lambda key: quote(key, safe="/:")


@dataclass(frozen=True)
class View:
    """All of the page's state. Where `open` is None, the page opens what it finds most urgent."""

    q: str = ""
    page: int | None = None
    open: str | None = None

    @classmethod
    def of(cls, query: Mapping[str, str]) -> Self:
        page = query.get("page", "")[:9]
        words = query.get("q", "")[:_LONGEST_QUERY].strip()
        return cls(words, int(page) if page.isdecimal() else None, query.get("open"))

    def link(self, **changes: str | int | None) -> str:
        state = {"q": self.q or None, "page": self.page, **changes}
        return "?" + urlencode({k: v for k, v in state.items() if v is not None}, safe="/:")


def render_page(
    report: Report,
    age: float | None,
    view: View | None = None,
    ledger: Ledger | Unknown | None = None,
    settings: Settings | None = None,
    search: Search | None = None,
    *,
    is_local: bool = False,
) -> str:
    """`age` is the time since the report was made. A local viewer can open the exporter's files."""
    view, settings, search = view or View(), settings or Settings(), search or Search()
    now = report.snapshot.taken_at + (age or 0)
    known = ledger if isinstance(ledger, Ledger) else Ledger()
    cards = cards_of(report)
    query = view.q
    hits = search.find(report, query) if query else {card.key: set() for card in cards}
    cards = [card for card in cards if card.key in hits]
    pages = max(ceil(len(cards) / CARDS_PER_PAGE), 1)
    page = min(max(view.page or _page_of(cards, view.open), 1), pages)
    shown = cards[(page - 1) * CARDS_PER_PAGE : page * CARDS_PER_PAGE]
    items = {card.key: card.items() for card in shown}
    maps = slot_maps(replace(report, vms=[card.vm for card in shown if card.vm]))
    drawn = {cell.use for slot_map in maps for cell in slot_map.cells}
    ages = {vm.node.name: report.age_of(vm) + (age or 0) for vm in report.vms}
    oldest = None if age is None else max([age, *ages.values()])
    life = 3 * settings.exporter.refresh_interval + _GRACE
    namespace = settings.kubernetes.namespace
    flags = () if namespace == Settings().kubernetes.namespace else ("-n", namespace)
    context = Context(ledger=known, flags=flags, rules=settings.remediator)
    if is_local and settings.kubernetes.kubeconfig:
        context = Context.of(settings, known)
    advisor = Advisor(report, context, age or 0)
    holds, history = known.holds, known.history()[::-1]

    def in_view(rows: Sequence[R]) -> Sequence[R]:
        return [row for row in rows if _is_found(row.disk, hits, query)] if query else rows

    return _TEMPLATES.get_template("status.html").render(
        report=report,
        unread=report.unread,
        kinds=Counter(finding.kind for finding in report.findings),
        age=oldest,
        ages=ages,
        life=life,
        fresh_for=life - (oldest or 0),
        now=now,
        view=view,
        page=page,
        pages=pages,
        matches=len(cards),
        cards=shown,
        items=items,
        hits=hits,
        opened=_most_urgent(shown, items, hits) if view.open is None else view.open,
        maps={slot_map.vm.node.name: slot_map for slot_map in maps},
        advice_for=partial(_advice_for, advisor),
        hint=advisor.action_hint,
        ghostctl=context.ghostctl,
        kubectl=context.kubectl,
        ledger=ledger,
        mode=mode_of(ledger, now) if isinstance(ledger, Ledger) else None,
        namespace=namespace,
        exposed=known.exposed(now),
        holds=in_view(holds),
        history=in_view(history),
        holds_of=lambda card, item: _about(holds, card, item),
        history_of=lambda card, item: _about(history, card, item),
        storm_warning=STORM_WARNING,
        uses=[use for use in Use if use in drawn],
        version=__version__,
    )


def _page_of(cards: Sequence[Card], item: str | None) -> int:
    owners = (at for at, card in enumerate(cards) if item and item.startswith(f"{card.key}/"))
    return next(owners, 0) // CARDS_PER_PAGE + 1


def _most_urgent(
    cards: Sequence[Card], items: Mapping[str, Sequence[Item]], hits: Mapping[str, set[str]]
) -> str:
    for card in cards[:1]:
        found = hits[card.key]
        for item in items[card.key]:
            if item.key in found or (item.findings and not found):
                return item.key
    return ""


def _advice_for(advisor: Advisor, item: Item) -> Mapping[Advice, Sequence[Finding]]:
    """Findings that have one cure share it."""
    shared = defaultdict(list)
    for finding in item.findings:
        shared[advisor.advise(finding)].append(finding)
    return shared


def _about(rows: Sequence[R], card: Card, item: Item) -> list[R]:
    place = ("" if item.slot is None else str(item.slot), str(item.volume or ""))
    volumes = {place[1], *(str(finding.volume) for finding in item.findings if finding.volume)}
    return [
        row
        for row in rows
        if row.disk.vm == card.vm_id
        and row.disk.slot == place[0]
        and (row.disk.volume in volumes or not row.disk.volume or not item.volume)
    ]


def _is_found(disk: Disk, hits: Mapping[str, set[str]], query: str) -> bool:
    """By its card, or by its own names, since a disk that was detached is on no card."""
    if disk.k8s_node in hits:
        found = hits[disk.k8s_node]
        if not found or f"{disk.k8s_node}/{disk.slot}" in found:
            return True
    names = f"{disk.claim_namespace}/{disk.claim} {disk.volume}".casefold()
    return all(word in names and not word.isdecimal() for word in query.casefold().split())
