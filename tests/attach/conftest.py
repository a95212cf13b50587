import pytest

from simulator.cluster import REFUSED
from tests.attach.states import NODE


@pytest.fixture
def world(lab):
    world = lab.load("healthy")
    lab.grant()
    return world


@pytest.fixture
def replica(lab, world):
    """It checks attaches and carries out every action. No alert has come."""
    replica = lab.checking()
    replica.look()
    return replica


def catch_up(replica):
    """On a virtual clock, a watch delivers its events only when the worker reads its cache."""
    replica.service.worker._observer.look(set(), consistent=False)


def fault_of(world, volume):
    notes = world.attachment(NODE, volume)["metadata"].get("annotations") or {}
    return notes.get(REFUSED, "").partition(": ")[2] or None


def mounted(world, volume):
    """The id of the volume that this one's pod really has."""
    device = world.node(NODE).mounts.get(volume)
    return device and device.volid


def verdicts(replica):
    return replica.scrape().nonzero("attach_checks_total", "verdict")
