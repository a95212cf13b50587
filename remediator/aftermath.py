"""What a write can leave behind, and any process sees to: fences, exposed slots, open attempts."""

import math
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress

from msgspec.structs import replace

from csi_ghost.diagnosis.report import Report
from csi_ghost.errors import ApiError, Unknown
from csi_ghost.kube.objects import Cluster, Fence
from csi_ghost.ledger.entries import DETACH, Attempt, Exposure, GuestWrite, Outcome
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.ledger.scope import Scope
from csi_ghost.proxmox.vms import VmId
from remediator.case import Case
from remediator.state.lease import LEASE_SECONDS
from remediator.tools import Tools
from remediator.writes.unplug import exposes

# An attempt of several steps is given up when it has got no further for this long.
_ABANDONED_AFTER = 3600


def standing(report: Report, ledger: Ledger, now: float) -> Iterator[Scope]:
    """The VMs that need a look for it."""
    yield from (one.disk.scope for one in ledger.under_way())
    yield from (exposure.disk.scope for exposure in ledger.exposures)
    if isinstance(cluster := report.snapshot.cluster, Cluster):
        yield from (Scope(k8s_node=f.node) for f in cluster.fences if _is_over(f, ledger, now))


def tidy(
    tools: Tools, report: Report, fresh: Set[VmId], cases: Iterable[Case | Unknown], ledger: Ledger
) -> None:
    """`ledger` was read before the look, which read the `fresh` VMs.

    What fails here is tried again at the next look.
    """
    tools.store.catch_up()
    _sweep(tools, report, fresh, ledger)
    for exposure in ledger.exposures:
        with suppress(ApiError):
            _review(tools, exposure, report, fresh)
    with suppress(ApiError):
        _remember_writes(tools, cases)
        if any(_is_abandoned(a, tools.clock.now(), 2 * LEASE_SECONDS) for a in ledger.attempts):
            close_abandoned(tools, turns_last=2 * LEASE_SECONDS)


def close_abandoned(tools: Tools, turns_last: float) -> None:
    """A process that died in mid-attempt may have sent its PUT, so the outcome is unknown."""
    now = tools.clock.now()
    closed: list[Attempt] = []

    def close(ledger: Ledger) -> Ledger:
        closed[:] = [
            replace(a.ended(Outcome.UNKNOWN, _last_words(a)), step_at=now)
            for a in ledger.attempts
            if _is_abandoned(a, now, turns_last)
        ]
        for attempt in closed:
            ledger = ledger.with_attempt(attempt, now)
        return ledger

    tools.store.change(close)
    for attempt in closed:
        tools.announcer.ended(attempt)


def _is_abandoned(attempt: Attempt, now: float, turns_last: float) -> bool:
    age = max(now - attempt.step_at, 0)
    return attempt.outcome is None and age >= (_ABANDONED_AFTER if attempt.step else turns_last)


def _last_words(attempt: Attempt) -> str:
    if attempt.step:
        return f"it got no further than `{attempt.step}`"
    return f"{attempt.by} never recorded an outcome"


def _is_over(fence: Fence, ledger: Ledger, now: float) -> bool:
    """It has expired, or Proxmox has answered its PUT with an error."""
    its = fence.node, str(fence.volume), fence.expires_at
    failed = (a for a in ledger.attempts_of(DETACH) if a.outcome is Outcome.FAILED)
    return fence.expires_at <= now or any(
        (a.disk.k8s_node, a.disk.volume, math.ceil(a.lands_by)) == its for a in failed
    )


def _sweep(tools: Tools, report: Report, fresh: Set[VmId], ledger: Ledger) -> None:
    if not isinstance(cluster := report.snapshot.cluster, Cluster):
        return
    vms = {vm.node.name: vm for vm in report.vms}
    unread = {blind.node for blind in report.blind}

    def is_due(fence: Fence) -> bool:
        """Stalled workers keep a PUT for as long as they are stalled. A status needs them too."""
        if not _is_over(fence, ledger, tools.clock.now()):
            return False
        if (vm := vms.get(fence.node)) is None:
            return fence.node not in unread and not report.source_failures
        is_quiet = vm.vm.id in fresh and tools.has_drained(vm)
        return is_quiet and not vm.may_eject(fence.volume)

    tools.fences.sweep(cluster.fences, is_due)


def _review(tools: Tools, exposure: Exposure, report: Report, fresh: Set[VmId]) -> None:
    now, its = tools.clock.now(), exposure.disk.vm
    vm = next((vm for vm in report.vms if vm.vm.id == its and its in fresh), None)
    if exposure.is_under_way(now) or (vm is None and not _is_no_node(exposure, report)):
        return
    hidden = vm is not None and exposes(vm.config, exposure)
    has_drained = vm is None or not exposure.lands_by or tools.has_drained(vm)
    may_land = now < exposure.lands_by or not has_drained
    seen = replace(exposure, is_hidden=hidden) if hidden or may_land else None

    def change(ledger: Ledger) -> Ledger:
        if exposure not in ledger.exposures:
            return ledger
        return ledger.with_exposure(seen) if seen else ledger.without_exposure(exposure)

    if seen != exposure:
        if hidden:
            tools.announcer.exposed(exposure)
        tools.store.change(change)


def _is_no_node(exposure: Exposure, report: Report) -> bool:
    """No pod can get the slot of a VM that is no node any more."""
    snapshot, disk = report.snapshot, exposure.disk
    if isinstance(snapshot.cluster, Unknown) or snapshot.regions.get(disk.pve_cluster, True):
        return False
    return disk.k8s_node not in snapshot.cluster.nodes and disk.vm not in report.node_vms


def _remember_writes(tools: Tools, cases: Iterable[Case | Unknown]) -> None:
    """So that a restart, another replica and `ghostctl` all wait out the same hour."""
    writes = [
        GuestWrite(case.disk, case.now)
        for case in cases
        if isinstance(case, Case) and case.sighting.since_write <= 0
    ]
    if writes:
        tools.store.change(lambda ledger: ledger.with_guest_writes(writes, tools.clock.now()))
