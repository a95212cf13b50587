"""Notices that etcd was restored, by the ledger going back in time, and makes good what was lost.

Only a process that ran before the restore can, and only if the ledger had changed since the
snapshot. The service writes its presence regularly, so that it has.
"""

import secrets

from msgspec.structs import replace

from csi_ghost.ledger.reading import Stored
from csi_ghost.ledger.records import Records

_TRAIL = 16


def marked(records: Records) -> Records:
    """As they are to be written: one step further along the trail."""
    journal = records.journal
    trail = (*journal.trail, secrets.token_hex(4))[-_TRAIL:]
    return replace(records, journal=replace(journal, serial=journal.serial + 1, trail=trail))


def went_back(known: Stored, found: Stored) -> bool:
    was, now = known.metadata, found.metadata
    if now.uid != was.uid:
        # A newer one is a reset, which an operator may ask for.
        created = now.creation_timestamp, was.creation_timestamp
        return bool(created[0] and created[1] and created[0] < created[1])
    # The version shows the loss of a write by an older release, which leaves no mark.
    versions = now.resource_version, was.resource_version
    if all(map(str.isdecimal, versions)) and int(versions[0]) < int(versions[1]):
        return True
    # The trail shows a loss that others have written over since.
    before, after = known.records.journal, found.records.journal
    steps = after.serial - before.serial
    is_lost = (
        bool(before.trail) and steps < len(after.trail) and before.trail[-1] not in after.trail
    )
    return steps < 0 or is_lost


def written_back(known: Records, found: Records, now: float) -> Records:
    """What either of them has, and a storm. Where both have a thing, ours is the later word."""
    ledger, journal = found.ledger, found.journal
    attempts = {a.id: a for a in (*ledger.attempts, *known.ledger.attempts)}
    backoffs = sorted((*ledger.backoffs, *known.ledger.backoffs), key=lambda b: b.until)
    acts = {act.id: act for act in (*journal.acts, *known.journal.acts)}
    exposures = {e.attempt: e for e in (*journal.exposures, *known.journal.exposures)}
    return Records(
        replace(
            ledger.with_storm(now),
            attempts=tuple(sorted(attempts.values(), key=lambda attempt: attempt.started_at)),
            backoffs=tuple({backoff.vm: backoff for backoff in backoffs}.values()),
            pauses=tuple(dict.fromkeys((*ledger.pauses, *known.ledger.pauses))),
        ),
        replace(
            journal.with_guest_writes(known.journal.guest_writes, now),
            acts=tuple(sorted(acts.values(), key=lambda act: act.started_at)),
            exposures=tuple(exposures.values()),
        ),
    )
