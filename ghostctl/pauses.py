"""`ghostctl pause` and `resume`. They need Kubernetes alone."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from csi_ghost.clock import SystemClock
from csi_ghost.durations import format_duration
from csi_ghost.errors import SettingsError, Unknown, or_unknown
from csi_ghost.findings import Finding, Kind
from csi_ghost.kube.api import Kube
from csi_ghost.kube.reading import read_cluster
from csi_ghost.settings import Settings
from ghostctl.exits import Exit
from ghostctl.lookup import no_ledger, unknown_node
from ghostctl.terminal import Terminal, warn
from remediator.ledger import MAX_PAUSES, Ledger, Pause
from remediator.scope import Scope
from remediator.store import LedgerStore


def describe_pause(pause: Pause, now: float) -> str:
    end = "until resumed" if pause.until is None else f"for {format_duration(pause.until - now)}"
    return f"{pause.scope}, {end}, by {pause.by}: {pause.reason}"


def pause(
    settings: Settings, node: str | None, volume: str | None, reason: str, duration: float | None
) -> Exit:
    if duration == 0:
        raise SettingsError("--for: must be longer than zero; leave it out to pause until resumed")
    now = SystemClock().now()
    by = f"{os.environ.get('USER') or 'ghostctl'}@{socket.gethostname()}"
    until = None if duration is None else now + duration
    new = Pause(Scope(k8s_node=node, volume=volume), reason, by, now, until)

    def add(ledger: Ledger) -> Ledger:
        ledger = ledger.with_pause(new)
        if len(ledger.pauses) > MAX_PAUSES and new.scope != Scope():
            raise SettingsError(f"there are {MAX_PAUSES} pauses; resume some, or pause everything")
        return ledger

    with closing(Kube(settings.kubernetes)) as kube:
        store = LedgerStore(kube)
        if store.find() is None:
            warn(no_ledger(kube.namespace))
        ledger = store.update(add)
        Terminal().paragraph(f"Paused {describe_pause(new, now)}")
        if any(attempt.outcome is None for attempt in ledger.attempts):
            warn("an attempt had already begun and may finish; see `ghostctl status`")
        if node or volume:
            _warn_of_typos(kube, node, volume)
    return Exit.OK


def resume(settings: Settings, node: str | None, volume: str | None, every: bool) -> Exit:
    if every and (node or volume):
        raise SettingsError("--all: cannot go with --node or --volume")
    now, scope, terminal = SystemClock().now(), Scope(k8s_node=node, volume=volume), Terminal()
    with closing(Kube(settings.kubernetes)) as kube:
        store = LedgerStore(kube)
        ledger = store.find()
        if ledger is None:
            warn(no_ledger(kube.namespace))
            ledger = Ledger()
        if ended := [p for p in ledger.active_pauses(now) if every or p.scope == scope]:
            ledger = store.update(lambda current: current.without_pauses(ended))
    for gone in ended:
        terminal.paragraph(f"Resumed {gone.scope}.")
    if not ended:
        terminal.paragraph(f"There was no pause of {scope}.")
    for left in ledger.active_pauses(now):
        terminal.paragraph(f"Still paused: {describe_pause(left, now)}")
    return Exit.OK


def _warn_of_typos(kube: Kube, node: str | None, volume: str | None) -> None:
    """A pause of a misspelt name protects nothing."""
    with ThreadPoolExecutor() as pool:
        cluster = or_unknown(read_cluster, kube, pool)
    if isinstance(cluster, Unknown):
        warn(f"could not check the names: {cluster.cause}")
        return
    if node and (problem := unknown_node(node, cluster)):
        warn(problem)
    known = (
        Finding(Kind.GHOST, "", volume=volume_id, pv=pv.name, claim=pv.claim)
        for volume_id, pvs in cluster.volumes.items()
        for pv in pvs
    )
    if volume and not any(candidate.answers_to(volume) for candidate in known):
        warn(f"--volume: no PV goes by {volume}; check it against `ghostctl scan`")
