"""What a detach can leave behind, and any process sees to: fences, exposed slots, open attempts."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from csi_ghost.diagnosis.report import Report
from csi_ghost.errors import ApiError, Unknown
from csi_ghost.kube.objects import Cluster, Fence
from csi_ghost.ledger.journal import GuestWrite
from csi_ghost.ledger.ledger import Attempt, Ledger, Outcome
from csi_ghost.ledger.records import Records
from csi_ghost.ledger.scope import Scope
from remediator.case import AnyCase, Policy
from remediator.state.lease import LEASE_SECONDS
from remediator.turn import Tools
from remediator.watching.look import Look
from remediator.writes.unplug import review_exposures


def standing(report: Report, records: Records, _: Policy, now: float) -> Iterator[Scope]:
    yield from (exposure.disk.scope for exposure in records.journal.exposures)
    if isinstance(cluster := report.snapshot.cluster, Cluster):
        yield from (Scope(k8s_node=f.node) for f in cluster.fences if _is_over(f, records, now))


def tidy(tools: Tools, look: Look, records: Records) -> None:
    """What fails here is tried again at the next look."""
    _sweep(tools, look, records)
    review_exposures(tools, look.report, records.journal.exposures, look.vms)
    with suppress(ApiError):
        _remember_writes(tools, list(look.cases.values()))
        if any(attempt.outcome is None for attempt in records.ledger.attempts):
            close_abandoned(tools, older_than=2 * LEASE_SECONDS)


def _is_over(fence: Fence, records: Records, now: float) -> bool:
    """It has expired, or Proxmox has answered its PUT with an error."""
    its = fence.node, str(fence.volume), fence.expires_at
    failed = (a for a in records.ledger.attempts if a.outcome is Outcome.FAILED)
    return fence.expires_at <= now or any(
        (a.disk.k8s_node, a.disk.volume, math.ceil(a.lands_by)) == its for a in failed
    )


def _sweep(tools: Tools, look: Look, records: Records) -> None:
    report = look.report
    if not isinstance(cluster := report.snapshot.cluster, Cluster):
        return
    vms = {vm.node.name: vm for vm in report.vms}
    unread = {blind.node for blind in report.blind}

    now = tools.clock.now()

    def is_due(fence: Fence) -> bool:
        """Stalled workers keep a PUT for as long as they are stalled. A status needs them too."""
        if not _is_over(fence, records, now):
            return False
        if (vm := vms.get(fence.node)) is None:
            return fence.node not in unread and not report.source_failures
        is_quiet = vm.vm.id in look.vms and tools.has_drained(vm)
        return is_quiet and not vm.may_eject(fence.volume)

    tools.fences.sweep(cluster.fences, now, is_due)


def _remember_writes(tools: Tools, cases: Sequence[AnyCase | Unknown]) -> None:
    """So that a restart, another replica and `ghostctl` all wait out the same hour."""
    writes = [
        GuestWrite(case.disk, case.now)
        for case in cases
        if not isinstance(case, Unknown) and case.sighting.since_write <= 0
    ]
    if writes:
        tools.store.update_journal(lambda old: old.with_guest_writes(writes, tools.clock.now()))


def close_abandoned(tools: Tools, older_than: float | None) -> None:
    """A process that died in mid-attempt may have sent its PUT, so the outcome is unknown."""
    now = tools.clock.now()
    closed: list[Attempt] = []

    def close(ledger: Ledger) -> Ledger:
        closed[:] = [
            replace(a, outcome=Outcome.UNKNOWN, detail=f"{a.by} never recorded an outcome")
            for a in ledger.attempts
            if a.outcome is None and (older_than is None or now - a.started_at > older_than)
        ]
        for attempt in closed:
            ledger = ledger.with_attempt(attempt, now)
        return ledger

    tools.store.update(close)
    for attempt in closed:
        tools.announcer.finished(attempt)
