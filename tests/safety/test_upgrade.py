"""What an older release stored still opens and binds. The old code comes from git's history.

The JSON files beside this one stand for what users have stored. Never edit one: add a new one.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import LEDGER, MINUTE
from tests.released import extract
from tests.safety.acting import work


def pinned(name):
    return json.loads((Path(__file__).parent / f"{name}.json").read_text())


def stored(lab):
    return lab.world.kubernetes.get(*LEDGER, "csi-ghost")


def store_format_1(lab):
    lab.write_ledger(json.dumps(pinned("ledger-v1")))
    journal = {"journal.json": json.dumps(pinned("journal-v1"))}
    lab.world.kubernetes.patch(*LEDGER, {"data": journal}, "csi-ghost")


def has_all_of(rows, old_rows, **added):
    return all(any(new == new | old | added for new in rows) for old in old_rows)


def test_ledger_1_and_journal_1_open_whole_and_the_first_write_makes_them_one_key(lab):
    store_format_1(lab)
    lab.remediator().store.change(lambda ledger: ledger.with_storm(2e9))
    new, ledger, journal = lab.ledger, pinned("ledger-v1"), pinned("journal-v1")
    assert (list(stored(lab)["data"]), new["version"]) == (["ledger.json"], 2)
    assert (new["serial"], new["trail"][:-1]) == (journal["serial"] + 1, journal["trail"])
    for key in ("backoffs", "pauses"):
        assert new[key] == ledger[key]
    for key in ("rehearsals", "guest_writes", "presence"):
        assert new[key] == journal[key]
    assert new["exposures"] == [old | {"taken_by": ""} for old in journal["exposures"]]
    for key, others in (("attempts", "acts"), ("holds", "holds")):
        assert len(new[key]) == len(ledger[key]) + len(journal[others])
        assert has_all_of(new[key], ledger[key], action="detach")
        assert has_all_of(new[key], journal[others])
    requests = {"CsiGhostDisk": ledger["requests"], **journal["requests"]}
    assert new["requests"] == [{"alert": a} | r for a, rows in requests.items() for r in rows]


def test_ledger_1_opens_without_a_journal_and_keeps_its_storm(lab):
    lab.write_ledger(json.dumps(pinned("ledger-v1")))
    ledger = lab.remediator().store.read()
    assert ledger.storm_seen_at == pinned("ledger-v1")["storm_seen_at"]
    assert [attempt.id for attempt in ledger.attempts] == ["a1", "a2"]


def test_ledger_2_opens_whole(lab):
    lab.write_ledger(json.dumps(old := pinned("ledger-v2")))
    lab.remediator().store.change(lambda ledger: ledger.with_storm(2e9))
    trail = [*old["trail"], lab.ledger["trail"][-1]]
    assert lab.ledger == old | {"storm_seen_at": 2e9, "serial": old["serial"] + 1, "trail": trail}


@pytest.mark.parametrize("reading", ["status", "history", "scan", "reconcile"])
def test_a_command_that_only_reads_migrates_nothing(lab, ghost, command, reading):
    store_format_1(lab)
    before = stored(lab)
    assert command(reading).status in (0, 1)
    assert stored(lab) == before


@pytest.fixture(scope="module")
def old_tree(tmp_path_factory):
    return extract(tmp_path_factory.mktemp("released"))


@pytest.fixture
def released(lab, old_tree):
    """Starts the released `ghostctl`, in a process of its own."""

    def start(*words):
        config = lab.config(remediator={"confirm_after": 0, "max_detaches": 1})
        main = "from ghostctl.main import main; import csi_ghost._records; main()"
        return subprocess.Popen(
            [sys.executable, "-c", main, *words, "-c", config],
            cwd=old_tree,
            env=os.environ | {"PYTHONPATH": str(old_tree)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


def finished(process):
    out, _ = process.communicate(timeout=120)
    return process.returncode, " ".join(out.split())


def test_a_pause_a_spent_cap_a_fence_and_a_half_done_attempt_still_bind(lab, ghost, released):
    world = lab.world
    lab.grant()
    paused, capped = world.leave_ghost("worker-2"), world.leave_ghost("worker-3")
    waiting = world.strand_pod("worker-3", "not-in-qemu")
    ghost.vm.late_put = "queued"
    assert finished(released("pause", "--node", "worker-2", "--reason", "keep out"))[0] == 0
    assert finished(released("reconcile", "--apply", "--node", "worker-1"))[0] == 1
    doomed = released("reconcile", "--apply", "--node", "worker-3", "--action", "reattach")
    lab.sim.after(lambda *_: doomed.kill(), method="PATCH", path="/status$", once=True)
    finished(doomed)
    [half_done] = json.loads(stored(lab)["data"]["journal.json"])["acts"]
    assert (lab.ledger["version"], half_done["outcome"]) == (1, None)

    replica = lab.remediator(actions=["detach", "reattach"], max_detaches=1)
    work(lab, replica.alert("worker-2", "worker-3"), 5 * MINUTE)
    assert lab.ledger["version"] == 2
    assert (paused.present, capped.present) == (True, True)
    assert replica.held == {"paused": 1, "budget": 1}
    assert len(world.fences()) == 1
    assert waiting.volume in waiting.node.mounts
    assert [a["outcome"] for a in lab.ledger["attempts"] if a["id"] == half_done["id"]] == ["done"]


def test_the_release_before_changes_nothing_once_it_finds_format_2(lab, ghost, released):
    lab.remediator().look()
    before = stored(lab)
    lab.sim.kubernetes.clear_log()
    for words in (("reconcile", "--apply"), ("pause", "--reason", "old")):
        status, out = finished(released(*words))
        assert (status, "has format 2" in out) == (3, True)
    writes = [call for call in lab.sim.kubernetes.writes() if not call.path.endswith("/events")]
    assert (lab.puts, writes, stored(lab)) == ([], [], before)
