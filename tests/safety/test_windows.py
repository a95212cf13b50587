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
    Window.NO_ANSWER: case("plain", STALL, PASS, NEW_POD, ambush=("after", "detach", ("crash",))),
    Window.BEFORE_THE_REVERT: case("plain", STALL, PASS, ambush=("after", "detach", NEW_POD)),
    Window.NOT_TO_BE_PUT_BACK: case("hidden orphan", ("unplugs", NODE, "busy"), PASS, NEW_POD),
    Window.SHARED_CONTROLLER: case(
        "plain", ("unplugs", NODE, "busy"), PASS, NEW_POD, shares_controller=True
    ),
    Window.FORGOTTEN: case(
        "", PASS, NEW_POD, RESTORE, ("time_passes", 4000), Work(1, 1), rights=("revert",)
    ),
    Window.RESTORED_UNDER_A_WRITE: case(
        "plain", LATE, PASS, RESTORE, ("pods_return_for_all_ghosts",)
    ),
    Window.RESTORED_UNSEEN: case("plain, plain", PASS, RESTORE, Work(1, 1), cap=1),
    Window.POD_STARTED: case(
        "absent", PASS, ambush=("before", "ask again", ("missing_disks_arrive",))
    ),
    Window.EJECT_UNSEEN: case(
        "eject",
        ("pods_return_for_all_ghosts",),
        PASSES,
        Work(0, 4),
        ("actors_settle",),
        rights=("revert",),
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
    Window.LATE_PLUG_UNSEEN: case(
        "plugged late",
        ("pod_goes", NODE, 0),
        ("actors_settle",),
        NEW_POD,
        rights=("revert",),
        has_check=True,
    ),
    Window.EJECT_ANSWERED_UNSEEN: case(
        "eject", PASS, ("guest_wakes", NODE), NEW_POD, actions=("detach",), has_check=True
    ),
    Window.CHANGED_AFTER_THE_CHECK: case(
        "",
        ("node_readiness", NODE, False),
        NEW_POD,
        ("newest_disk_is_removed", NODE),
        NEW_POD,
        ("node_readiness", NODE, True),
        ("actors_settle",),
        has_check=True,
    ),
}


@pytest.mark.parametrize("window", Window, ids=lambda window: window.name)
def test_a_window_is_counted_and_nothing_else_goes_wrong(window):
    assert windows_of(CASES[window]) == {window}


def test_the_monitor_closes_a_window():
    setup, steps = CASES[Window.EJECT_UNSEEN]
    assert windows_of(Sequence(setup._replace(rights=(*setup.rights, "monitor")), steps)) == set()


def test_a_pod_that_comes_and_goes_frees_no_ejecting_slot_even_with_no_monitor():
    pods = ("pods_return_for_all_ghosts",), ("waiting_pods_restart",)
    assert (
        windows_of(case("plain", ("unplugs", NODE, "busy"), PASS, *pods, rights=("revert",)))
        == set()
    )


@pytest.mark.parametrize(
    "name", ["NO_ANSWER", "BEFORE_THE_REVERT", "NOT_TO_BE_PUT_BACK", "SHARED_CONTROLLER"]
)
def test_the_attach_check_closes_a_window(name):
    setup, steps = CASES[Window[name]]
    both = Work(1, 1, is_alerted=False), *steps
    assert Window[name] not in windows_of(Sequence(setup._replace(has_check=True), both))
