"""Two real replicas against a cluster that does its worst. `make test-long` runs many more."""

import os
import re
import threading
from collections import Counter

import pytest
import structlog
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from csi_ghost.errors import or_unknown
from simulator import Reply, World
from simulator.messages import DROPPED
from tests.lab import Replica
from tests.safety.chaos import CLUSTER_EVENTS, INTERRUPTIONS, NODES, VOLUMES, Cluster

SEQUENCES = int(os.environ.get("SEQUENCES", "60"))
SEEDS = (1, 2)
CAP, WINDOW, WAIT = 3, 900, 10
RULES = {
    "dry_run": False,
    "allow_unauthenticated": True,
    "confirm_after": WAIT,
    "confirm_orphans_after": 2 * WAIT,
    "max_detaches": CAP,
    "window": WINDOW,
}
STARTS = st.sampled_from(["plain", "hidden", "pending-add", "live", None])


class Saboteur:
    """Strikes at the chosen calls of one pass."""

    def __init__(self, machine, replica, interruptions):
        self.has_crashed = False
        self._machine = machine
        self._replica = replica
        self._interruptions = interruptions
        self._calls = Counter()
        self._lock = threading.Lock()
        self._is_other_replicas_turn = False

    def __call__(self, request, reply=None):
        if self._is_other_replicas_turn:
            return None
        with self._lock:
            answer = None
            for index, interruption in enumerate(self._interruptions):
                method, path, nth = interruption.moment
                is_match = re.fullmatch(method, request.method) and re.search(path, request.path)
                if is_match and interruption.after_it_took_effect == (reply is not None):
                    self._calls[index] += 1
                    if self._calls[index] == nth and not self.has_crashed:
                        answer = self._strike(interruption.event, request) or answer
            # After kill -9, nothing more of this process reaches anyone.
            return DROPPED if self.has_crashed else answer

    def _strike(self, event, request):
        self._machine.tally[f"struck by {event.name}"] += 1
        match event.name, event.arguments:
            case "crash", _:
                self.has_crashed = True
            case "api_error", ("drop",):
                return DROPPED
            case "api_error", ("html",):
                return Reply(body=b"<html>Please sign in</html>", content_type="text/html")
            case "api_error", (status,):
                return Reply(status)
            case "other_replica_works", _:
                self._let_the_other_work(request)
            case "time_passes", (seconds,) if request.method == "PUT":
                # Together with the other delays, still inside the 15 minutes that we assume.
                self._machine.cluster.time_passes(min(seconds, 100))
            case _:
                self._machine.something_happens(event)
        return None

    def _let_the_other_work(self, request):
        machine = self._machine
        puts = len(machine.lab.puts)
        self._is_other_replicas_turn = True
        machine.confirm(1 - self._replica)
        machine.replicas[1 - self._replica].look()
        self._is_other_replicas_turn = False
        if request.method == "PUT" and machine.lab.clock.now() - request.time < 90:
            assert len(machine.lab.puts) == puts, "two replicas detached at the same time"


class Remediation(RuleBasedStateMachine):
    def __init__(self, lab, config, tally):
        super().__init__()
        self.lab, self.config, self.tally = lab, config, tally
        lab.world = lab.sim.load(World(lab.clock.now))
        self.cluster = Cluster(lab.world, lab.clock)
        self.replicas = [Replica(config, lab.clock) for _ in range(2)]
        self.is_sound = False

    @initialize(starts=st.lists(STARTS, min_size=VOLUMES, max_size=VOLUMES), orphan=st.booleans())
    def start(self, starts, orphan):
        world, cluster = self.lab.world, self.cluster
        for index, (volume, start) in enumerate(zip(cluster.volumes, starts, strict=True)):
            if start == "live":
                world.attach(NODES[index // 2], volume, writing=index == 0)
            elif start:
                world.leave_ghost(NODES[index // 2], start, volume=volume)
        if orphan:
            world.leave_ghost(NODES[1], volume=cluster.orphan)

    @rule(event=CLUSTER_EVENTS)
    def something_happens(self, event):
        getattr(self.cluster, event.name)(*event.arguments)

    @rule(
        replica=st.sampled_from([0, 1]),
        interruptions=INTERRUPTIONS,
        then=st.lists(CLUSTER_EVENTS, max_size=3),
    )
    def a_replica_works(self, replica, interruptions, then):
        self.is_sound = False
        self.confirm(replica)
        saboteur = Saboteur(self, replica, interruptions)
        with self.lab.sim.before(saboteur), self.lab.sim.after(saboteur):
            self.replicas[replica].look()
        if saboteur.has_crashed:
            self.retire(self.replicas[replica])
            self.replicas[replica] = Replica(self.config, self.lab.clock)
        for event in then:
            self.something_happens(event)

    def confirm(self, index):
        or_unknown(self.replicas[index].alert, *NODES)
        self.replicas[index].look()
        self.cluster.time_passes(WAIT + 1)

    @invariant()
    def no_harm_is_done_and_the_cap_holds(self):
        self.is_sound = False
        assert self.lab.sim.errors == []
        assert self.lab.world.harm() == []
        # A 500 is Proxmox refusing before it wrote anything.
        sent = [put.time for put in self.lab.puts if put.status != 500]
        for first, one_too_many in zip(sent, sent[CAP:], strict=False):
            assert one_too_many - first >= WINDOW
        self.is_sound = True

    def teardown(self):
        try:
            if self.is_sound:
                self.every_eligible_ghost_goes_once_the_faults_stop()
                self.no_harm_is_done_and_the_cap_holds()
        finally:
            self.lab.sim.errors.clear()
            self.tally["sequences"] += 1
            self.tally["PUTs"] += len(self.lab.puts)
            for replica in self.replicas:
                self.retire(replica)

    def every_eligible_ghost_goes_once_the_faults_stop(self):
        cluster, replica = self.cluster, self.replicas[0]
        cluster.heal()
        cluster.time_passes(3 * 3600)
        for _ in range(30):
            if not (cluster.eligible_ghosts() or self.lab.world.fences()):
                return
            replica.alert(*NODES).look()
            self.lab.world.settle()
            held = replica.held
            if "storm" in held and len(cluster.ghosts()) > 5:
                self.tally["left to a person as a storm"] += 1
                return
            is_long_wait = held.keys() & {"backoff", "budget", "storm"}
            cluster.time_passes(WINDOW if is_long_wait else WAIT + 1)
        left = cluster.eligible_ghosts() or self.lab.world.fences()
        raise AssertionError(f"{left} stayed; held: {replica.held}")

    def retire(self, replica):
        self.tally.update({outcome: int(count) for outcome, count in replica.outcomes.items()})
        replica.service.stop()


@pytest.mark.parametrize("number", SEEDS)
def test_no_sequence_pulls_a_live_disk_breaks_the_cap_or_strands_a_ghost(lab, number):
    structlog.configure(processors=[], logger_factory=structlog.ReturnLoggerFactory())
    config, tally = lab.settings(remediator=RULES), Counter()
    run_state_machine_as_test(
        seed(number)(lambda: Remediation(lab, config, tally)),
        settings=settings(
            max_examples=SEQUENCES // len(SEEDS),
            stateful_step_count=10,
            derandomize=False,
            phases=[Phase.generate],
        ),
    )
    print(dict(sorted(tally.items())))
    assert tally["detached"] > 0
    assert tally["sequences"] >= SEQUENCES // len(SEEDS)
