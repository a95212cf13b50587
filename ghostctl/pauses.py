"""`ghostctl pause` and `resume`. They need Kubernetes alone."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import reduce

from csi_ghost.clock import SystemClock
from csi_ghost.durations import format_duration
from csi_ghost.errors import SettingsError, Unknown, or_unknown
from csi_ghost.kube.api import Kube
from csi_ghost.kube.reading import read_cluster
from csi_ghost.settings import Settings
from ghostctl.exits import Exit
from ghostctl.lookup import read_ledger_or_warn, unknown_node, unknown_volume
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

    with closing(Kube(settings.kubernetes)) as kube:
        pauses = [Pause(scope, reason, by, now, until) for scope in _scopes(kube, node, volume)]

        def add(ledger: Ledger) -> Ledger:
            ledger = reduce(Ledger.with_pause, pauses, ledger)
            if len(ledger.pauses) > MAX_PAUSES:
                raise SettingsError(f"there are {MAX_PAUSES} pauses already; resume some first")
            return ledger

        read_ledger_or_warn(kube)
        ledger = LedgerStore(kube).update(add)
    for new in pauses:
        Terminal().paragraph(f"Paused, in namespace {kube.namespace}: {describe_pause(new, now)}")
    if any(attempt.outcome is None for attempt in ledger.attempts):
        warn("an attempt had already begun and may finish; see `ghostctl status`")
    return Exit.OK


def resume(settings: Settings, node: str | None, volume: str | None, every: bool) -> Exit:
    if every and (node or volume):
        raise SettingsError("--all: cannot go with --node or --volume")
    now, typed, terminal = SystemClock().now(), Scope(k8s_node=node, volume=volume), Terminal()
    with closing(Kube(settings.kubernetes)) as kube:
        scopes = {typed, *_scopes(kube, node, volume)}
        ledger = read_ledger_or_warn(kube)
        if ended := [p for p in ledger.active_pauses(now) if every or p.scope in scopes]:
            ledger = LedgerStore(kube).update(lambda current: current.without_pauses(ended))
    for gone in ended:
        terminal.paragraph(f"Ended the pause of {gone.scope}, by {gone.by}: {gone.reason}")
    if not ended:
        terminal.paragraph(f"Namespace {kube.namespace} had no pause of {typed}.")
    for left in ledger.active_pauses(now):
        terminal.paragraph(f"Still paused: {describe_pause(left, now)}")
    return Exit.OK


def _scopes(kube: Kube, node: str | None, volume: str | None) -> list[Scope]:
    """A volume is stored as `storage:disk`, the one name that outlives its claim and its PV."""
    typed = [Scope(k8s_node=node, volume=volume)]
    if not (node or volume):
        return typed
    with ThreadPoolExecutor() as pool:
        cluster = or_unknown(read_cluster, kube, pool)
    if isinstance(cluster, Unknown):
        warn(f"could not check the names: {cluster.cause}")
        return typed
    if node and (problem := unknown_node(node, cluster)):
        warn(problem)
    volumes = cluster.volumes_called(volume) if volume else []
    if volume and not volumes:
        warn(unknown_volume(volume))
    return [Scope(k8s_node=node, volume=str(found)) for found in volumes] or typed
