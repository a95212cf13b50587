"""The state machine's first sequences. `make test-long` runs many more."""

from collections import Counter

import pytest

from tests.safety.chaos import Sequence, Setup, Strike, Typed, Work, sequence
from tests.safety.machine import open_rig

SEQUENCES, PARTS = 100, 2


@pytest.mark.parametrize("part", range(PARTS))
def test_no_sequence_harms_a_pod_breaks_a_cap_or_leaves_work_undone(part):
    tally = Counter()
    with open_rig() as rig:
        for number in range(part, SEQUENCES, PARTS):
            violation = rig.violation(sequence(number), tally)
            assert not violation, f"python -m tests.safety.machine --explain {number}"
    steps = (
        "detach",
        "put back",
        "ask again",
        "placeholder",
        "set again",
        "release",
        "lower",
        "raise",
    )
    assert tally["check: refused"]
    assert tally["struck by: interrupt"]
    assert any(str(name).startswith("printed: ") for name in tally)
    assert [step for step in steps if not tally[f"step: {step}"]] == []


def test_a_pod_that_returns_just_before_the_put_comes_to_no_harm():
    """Too rare for the first sequences to be sure of meeting it."""
    adoption = Strike("before", "detach", 1, ("pods_return_for_all_ghosts",))
    setup, tally = Setup((("worker-1", "plain"),), ambushes=(adoption,)), Counter()
    with open_rig() as rig:
        assert rig.violation(Sequence(setup, (Work(0, 1),)), tally) is None
    assert tally["step: detach"] == tally["struck by: pods_return_for_all_ghosts"] == 1


@pytest.mark.parametrize(
    ("state", "step", "before"),
    [("not-in-qemu", "bar mount", ()), ("plain", "undo", (Work(0, 1),))],
)
def test_a_signal_leaves_no_command_half_done(state, step, before):
    """Likewise."""
    signal = Strike("after", step, 1, ("interrupt", "SIGTERM"))
    command = Typed(("undo" if before else "reconcile",), (signal,))
    setup, tally = Setup((("worker-1", state),)), Counter()
    with open_rig() as rig:
        assert rig.violation(Sequence(setup, (*before, command)), tally) is None
    assert tally[f"step: {step}"] == tally["struck by: interrupt"] == 1
