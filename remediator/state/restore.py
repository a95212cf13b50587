"""Notices that etcd was restored, by the ledger going back in time, and makes good what was lost.

Only a process that ran before the restore can, and only if the ledger had changed since the
snapshot. The service writes its presence regularly, so that it has.
"""

import secrets

from msgspec.structs import replace

from csi_ghost.ledger.format import Revision
from csi_ghost.ledger.ledger import Ledger

_TRAIL = 16


def marked(ledger: Ledger) -> Ledger:
    """With the serial and the mark of the write that is about to be made."""
    trail = (*ledger.trail, secrets.token_hex(4))[-_TRAIL:]
    return replace(ledger, serial=ledger.serial + 1, trail=trail)


def went_back(known: Revision, found: Revision) -> bool:
    was, now = known.metadata, found.metadata
    if now.uid != was.uid:
        # A newer ConfigMap is a reset, which an operator may ask for.
        created = now.creation_timestamp, was.creation_timestamp
        return bool(created[0] and created[1] and created[0] < created[1])
    before, after = known.ledger, found.ledger
    steps = after.serial - before.serial
    # Our last mark is missing even if others have written since the restore.
    is_lost = (
        bool(before.trail) and steps < len(after.trail) and before.trail[-1] not in after.trail
    )
    return steps < 0 or is_lost


def written_back(known: Ledger, found: Ledger, now: float) -> Ledger:
    """What either of them has, and a storm. Where both have an entry, the known one is newer."""
    attempts = {a.id: a for a in (*found.attempts, *known.attempts)}
    backoffs = sorted((*found.backoffs, *known.backoffs), key=lambda b: b.until)
    exposures = {e.attempt: e for e in (*found.exposures, *known.exposures)}
    return replace(
        found.with_storm(now).with_guest_writes(known.guest_writes, now),
        attempts=tuple(sorted(attempts.values(), key=lambda attempt: attempt.started_at)),
        backoffs=tuple({backoff.vm: backoff for backoff in backoffs}.values()),
        pauses=tuple(dict.fromkeys((*found.pauses, *known.pauses))),
        exposures=tuple(exposures.values()),
    )
