"""What holds an undo, and what it takes for success."""

import pytest

from simulator import Reply
from tests.lab import HOUR


def detach(lab):
    lab.remediator(confirm_after=0).alert().run_until(lambda: lab.puts)
    lab.sim.clear_faults()
    return lab.ledger["attempts"][0]["id"]


def rename_the_node(lab, _):
    attempts = [a | {"disk": a["disk"] | {"k8s_node": "gone"}} for a in lab.ledger["attempts"]]
    lab.change_ledger(attempts=attempts)


@pytest.mark.parametrize(
    ("obstacle", "words"),
    [
        (
            lambda lab, g: lab.world.leave_fence(g.node, g.volume, expires_in=HOUR),
            "fence still stands",
        ),
        (lambda lab, _: lab.revoke("revert"), "Datastore.Audit"),
    ],
)
def test_it_is_held(lab, ghost, command, obstacle, words):
    attempt = detach(lab)
    obstacle(lab, ghost)
    run = command("undo", attempt, "--apply")
    assert (run.status, run.says(words), len(lab.puts)) == (1, True, 1)


def test_it_is_held_if_the_vm_is_another_node_by_now(lab, ghost, command):
    attempt = detach(lab)
    rename_the_node(lab, ghost)
    run = command("undo", attempt, "--apply")
    assert (run.status, run.says("is no longer gone"), len(lab.puts)) == (1, True, 1)


def test_a_200_that_plugged_nothing_is_a_failure(lab, ghost, command):
    attempt = detach(lab)
    lab.sim.before(lambda _: Reply.of({"data": None}), method="PUT")
    run = command("undo", attempt, "--apply")
    assert (run.status, run.says("QEMU lacks the disk")) == (1, True)
