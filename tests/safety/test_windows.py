"""Each window that the state machine allows is real: here is a sequence that falls into it."""

from collections import Counter

import pytest

from tests.safety.chaos import Sequence, Setup, Strike, Typed, Work
from tests.safety.evidence import Window
from tests.safety.machine import Run, open_rig

NODE = "worker-1"
STALL, NEW_POD = ("unplugs", NODE, "timeout"), ("new_pod", NODE)
LATE, RESTORE = ("next_put_is_late", NODE, "queued"), ("etcd_is_restored", False)
CYCLE = ("vm_power", NODE, "cycle")
TAKEN = ("stranger_takes", 0, "virtio1", "running", True)
PASS, PASSES = Work(0, 1), Work(0, 3)


def case(disks, *steps, ambush=None, **setup):
    ambushes = (Strike(*ambush[:2], 1, ambush[2]),) if ambush else ()
    placed = tuple((NODE, state) for state in disks.split(", ") if state)
    return Sequence(Setup(placed, ambushes=ambushes, **setup), steps)


def windows_of(whole):
    with open_rig() as rig:
        run = Run(rig, whole.setup, Counter())
        run.play(whole.steps)
    return run.audit.windows


CASES = {
    Window.NO_RIGHT_TO_REVERT: case("plain", STALL, PASS, NEW_POD, rights=()),
    Window.NO_ANSWER: case("plain", STALL, PASS, NEW_POD, ambush=("after", "detach", ("crash",))),
    Window.BEFORE_THE_REVERT: case("plain", STALL, PASS, ambush=("after", "detach", NEW_POD)),
    Window.FREED_UNSEEN: case(
        "plain",
        ("unplugs", NODE, "busy"),
        PASS,
        ("pods_return_for_all_ghosts",),
        ("waiting_pods_restart",),
        rights=("revert",),
    ),
    Window.FORGOTTEN: case("", PASS, NEW_POD, RESTORE, Work(1, 1), rights=()),
    Window.RESTORED_UNDER_A_WRITE: case(
        "plain", LATE, PASS, RESTORE, ("pods_return_for_all_ghosts",)
    ),
    Window.RESTORED_UNSEEN: case("plain, plain", PASS, RESTORE, Work(1, 1), cap=1),
    Window.POD_STARTED: case(
        "absent", PASS, ambush=("before", "ask again", ("missing_disks_arrive",))
    ),
    Window.EJECT_UNSEEN: case(
        "eject", ("pods_return_for_all_ghosts",), PASSES, Work(0, 4), ("actors_settle",), rights=()
    ),
    Window.DIGEST_RECURS: case(
        "not-in-qemu", LATE, PASSES, ("waiting_pods_restart",), rights=("monitor", "revert")
    ),
    Window.STOPPED_UNDER_A_PLACEHOLDER: case(
        "bare leak", PASSES, ambush=("after", "placeholder", CYCLE)
    ),
    Window.TAKEN_UNDER_A_WRITE: case("absent", PASS, ambush=("before", "ask again", TAKEN)),
    Window.HOLDER_UNLISTED: case("absent", TAKEN, ("stranger_hides", "unlisted"), PASS),
    Window.PUT_BACK_THEN_TAKEN: case(
        "plain", PASS, Typed(("undo",)), ("volume_is_deleted", 0), CYCLE
    ),
}


@pytest.mark.parametrize("window", Window, ids=lambda window: window.name)
def test_a_window_is_counted_and_nothing_else_goes_wrong(window):
    assert windows_of(CASES[window]) == {window}


@pytest.mark.parametrize("window", [Window.FREED_UNSEEN, Window.EJECT_UNSEEN], ids=lambda w: w.name)
def test_the_monitor_closes_a_window(window):
    setup, steps = CASES[window]
    assert windows_of(Sequence(setup._replace(rights=(*setup.rights, "monitor")), steps)) == set()
