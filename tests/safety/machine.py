"""Runs sequences: two real replicas, over HTTP, against a cluster that does its worst.

python -m tests.safety.machine --sequences 10000 --processes 2
python -m tests.safety.machine --explain 1234
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import structlog

from csi_ghost.errors import or_unknown
from csi_ghost.ledger.scope import Scope
from csi_ghost.logs import configure_logs
from simulator import Simulator, World
from tests.lab import ALERTS, HOUR, Lab, Replica, SkewedClock, VirtualClock, with_check
from tests.safety.audit import PAGED_WITHIN, WINDOW, Audit
from tests.safety.chaos import NODES, Setup, Typed, Work, sequence, simpler
from tests.safety.cluster import SharedWorld
from tests.safety.events import Events
from tests.safety.evidence import Process, ViolationError, Window
from tests.safety.person import Person
from tests.safety.saboteur import Turn
from tests.safety.shortcuts import shortcuts

_PAUSE = 16
_AT_DEFAULTS, _ELSEWHERE = "at the default settings", "at other settings"
_EVERY_NODE = [Scope(k8s_node=node) for node in NODES]


class _Clock(VirtualClock):
    def __init__(self):
        super().__init__()
        self.on_sleep = lambda seconds: None

    def sleep(self, seconds):
        self.on_sleep(seconds)
        super().sleep(seconds)


class Run:
    """One sequence, from a new world to the end of its faults and all that must follow."""

    def __init__(self, rig, setup, tally):
        self.lab, self.setup, self.tally = rig.lab, setup, tally
        self.client = rig.client
        self._settings, config = rig.settings(setup)
        self.clock = self.lab.clock = _Clock()
        world = (World if setup.is_local else SharedWorld)(self.clock.now)
        self.world = self.lab.world = self.lab.sim.load(world)
        self.lab.revoke("revert")
        if setup.rights:
            self.lab.grant(*setup.rights)
        self._clocks = [SkewedClock(self.clock) for _ in range(2)]
        self.cluster = Events(self.world, setup, self.clock, self._clocks)
        self.clock.on_sleep = self.cluster.before_time_passes
        self.audit = Audit(self.cluster, setup, self.clock, tally)
        self._processes = {}
        self._turn = None
        self.ambushes = list(setup.ambushes)
        self.lab.sim.before(lambda request: self._turn and self._turn.before(request))
        self.lab.sim.after(lambda request, reply: self._turn and self._turn.after(request, reply))
        self.on_step = lambda step: None
        self._person = Person(self, config)
        if setup.has_check:
            self._settings = with_check(self._settings)
            self.world.admit_through(self._review)
            self.process(0)

    def play(self, steps):
        try:
            for step in steps:
                self.on_step(step)
                {Work: self.work, Typed: self._person.types}.get(type(step), self.happen)(step)
                self.check()
            self._end()
        finally:
            for index in list(self._processes):
                self._retire(index)
            self.lab.sim.errors.clear()
            for window in self.audit.windows:
                self.tally[_AT_DEFAULTS if self.setup.is_default else _ELSEWHERE, window] += 1

    def rival_of(self, process):
        return int(self._processes.get(0) is process)

    def process(self, index):
        if index not in self._processes:
            self._processes[index] = Process(Replica(self._settings, self._clocks[index]))
            self.audit.processes.append(self._processes[index])
        return self._processes[index]

    def happen(self, event):
        name, *arguments = event
        with self.world.lock:
            getattr(self.cluster, name)(*arguments)
            self.audit.look_around()
        admission = self.world.driver.admission
        if admission and name != "actors_step" and admission.deliver():
            self.world.settle_reviews()
            self.audit.look_around()

    def _review(self, review):
        """The check is down while no process runs."""
        dying = self._turn and self._turn.has_crashed and self._turn.process
        process = next((p for p in self._processes.values() if p is not dying), None)
        with self.turn_of(None):
            return process and self.audit.reviews.judge(review, process.replica)

    def work(self, work):
        process, outer = self.process(work.replica), self._turn
        turn = Turn(self, process, work.strikes, is_ambushed=not outer)
        if work.is_alerted:
            with self.turn_of(Turn(self, process, is_ambushed=False)):
                self._alert(turn.process.replica)
            if not self.cluster.has_backup:
                self.happen(("etcd_is_backed_up",))
        pause = 0
        for _ in range(work.passes):
            self.clock.sleep(_PAUSE if pause else 0)
            with self.turn_of(turn):
                pause = turn.process.replica.look()
            self.tally["passes"] += 1
            self.audit.pass_ended(turn.changes)
            turn.changes = []
            if turn.has_crashed:
                self._retire(work.replica)
                return
        if not (turn.was_struck or outer):
            self.audit.check_pages(turn.process)

    def _alert(self, replica):
        """As the webhook stores them. Whether they are true is for the engine to find out."""

        def with_all(records):
            for alert in ALERTS:
                records = records.with_alerts(alert, _EVERY_NODE, (), self.clock.now())
            return records

        if self.setup.actions == ("detach",):
            or_unknown(replica.alert, *NODES)
        else:
            or_unknown(replica.store.change, with_all)

    @contextmanager
    def turn_of(self, turn):
        outer, self._turn = self._turn, turn
        try:
            yield
        finally:
            self._turn = outer

    def check(self):
        if self.lab.sim.errors:
            raise self.lab.sim.errors[0]
        self.audit.check()

    def _end(self):
        cluster, audit = self.cluster, self.audit
        survivor = next(iter(self._processes), 0)
        self.on_step("the APIs recover")
        cluster.apis_recover()
        # The cluster is left in peace from here on, but a process may still die in a late step.
        self.ambushes = [strike for strike in self.ambushes if strike.event == ("crash",)]
        audit.look_around()
        if audit.hidden():
            self._watch_undisturbed(survivor, PAGED_WITHIN)
        self.check()

        self.on_step("the VMs recover")
        cluster.vms_recover()
        audit.look_around()
        if audit.unpaged_boots:
            self._watch_undisturbed(survivor, WINDOW + PAGED_WITHIN)
        audit.mend_boots()
        self.clock.sleep(3 * HOUR)
        if self._person.has_paused:
            self.work(Work(survivor, 1))  # It writes back a pause that a restore has erased.
            self._person.resume()
        self._until_none(audit.unfinished, "stays", Work(survivor, 1))
        if audit.leftovers():
            self.on_step("a person cures the rest, and the alerts end")
            cluster.a_person_cures_the_rest(by_restart=self.setup.cap == 1)
            self.clock.sleep(7 * HOUR)
            self._until_none(audit.leftovers, "outlives its cause", Work(survivor, 1, (), False))

    def _watch_undisturbed(self, replica, seconds):
        """Whatever is to be paged has been by the end of this."""
        crashes, self.ambushes = self.ambushes, []
        self.clock.sleep(seconds)
        self.work(Work(replica, 3, is_alerted=False))
        self.ambushes = crashes

    def _until_none(self, remaining, verb, work):
        # After this many passes with no write, only a cap or a back-off can be holding it.
        idle, patience = 0, 3 if self.setup.wait else 2
        for _ in range(60):
            self.check()
            if not (left := remaining()):
                return
            if idle == 5 * patience:
                break
            changes = len(self.audit.changes)
            self.work(work._replace(is_alerted=work.is_alerted and idle % patience == 0))
            self.world.settle_reviews()
            idle = 0 if len(self.audit.changes) > changes else idle + 1
            self.clock.sleep(WINDOW if idle and idle % patience == 0 else _PAUSE)
        holds = self.process(work.replica).replica.scrape().select("action_holds")
        held = [tuple(sample.labels.values()) for sample in holds if sample.value]
        raise ViolationError(f"{next(iter(left))} {verb}", f"{left}; held: {held}")

    def _retire(self, index):
        process = self._processes.pop(index)
        self.audit.processes.remove(process)
        # A process that is killed says no goodbye.
        with self.lab.sim.drop():
            process.replica.service.stop()


class Rig:
    """What the sequences of one process share."""

    def __init__(self, sim, directory, client):
        self.lab, self.client = Lab(sim, directory), client
        self._settings = {}
        structlog.configure(processors=[], logger_factory=structlog.ReturnLoggerFactory())

    def settings(self, setup):
        """Those of the replicas, and the config file of `ghostctl`."""
        key = setup.actions, setup.wait, setup.cap
        if key not in self._settings:
            rules = {
                "dry_run": False,
                "allow_unauthenticated": True,
                "confirm_after": setup.wait,
                "confirm_orphans_after": 2 * setup.wait,
                "max_detaches": setup.cap,
                "window": WINDOW,
            }
            listed = {} if setup.actions == ("detach",) else {"actions": list(setup.actions)}
            waits = {"confirm_after": 30, "confirm_orphans_after": 30}
            written = self.lab.config(remediator=rules | listed | waits)
            config = written.rename(written.with_stem(f"ghostctl-{len(self._settings)}"))
            self._settings[key] = self.lab.settings(remediator=rules | listed), config
        return self._settings[key]

    def violation(self, whole, tally):
        """What went wrong in a sequence, if anything did."""
        try:
            Run(self, whole.setup, tally).play(whole.steps)
        except ViolationError as violation:
            return violation
        except Exception as error:
            return ViolationError(f"raised {type(error).__name__}", traceback.format_exc())
        finally:
            tally[f"sequences with the check {'on' if whole.setup.has_check else 'off'}"] += 1
            tally[_AT_DEFAULTS if whole.setup.is_default else _ELSEWHERE, None] += 1
        tally["whole sequences"] += 1
        return None

    def shrink(self, whole, kind):
        def fails(candidate):
            violation = self.violation(candidate, Counter())
            return violation and violation.kind == kind

        passed = 0
        while candidate := next(islice(simpler(whole), passed, None), None):
            if fails(candidate):
                whole = candidate
            else:
                passed += 1
        return whole


@contextmanager
def open_rig():
    with (
        Simulator() as sim,
        tempfile.TemporaryDirectory() as directory,
        shortcuts(sim.ca_pem) as client,
        patch.dict(os.environ, {"KUBECONFIG": os.devnull}, clear=True),
        patch("csi_ghost.logs.configure_logs"),  # `ghostctl` would undo the rig's choice.
    ):
        yield Rig(sim, Path(directory), client)


def _batch(numbers, actions):
    tally, started = Counter(), time.process_time()
    with open_rig() as rig:
        found = [(n, rig.violation(sequence(n, actions), tally)) for n in numbers]
    tally["CPU seconds"] += time.process_time() - started
    return tally, [(number, violation.kind) for number, violation in found if violation]


def _keep_to_one_core():
    """Client and server threads take strict turns, and waking one on another core is costly."""
    cores = sorted(os.sched_getaffinity(0))
    worker = int(multiprocessing.current_process().name.rpartition("-")[2])
    os.sched_setaffinity(0, {cores[worker % len(cores)]})


def survey(numbers, processes, actions):
    total, violations = Counter(), defaultdict(list)
    batches = [numbers[first : first + 50] for first in range(0, len(numbers), 50)]
    start = _keep_to_one_core if sys.platform == "linux" else None
    with multiprocessing.Pool(processes, start) as pool:
        for tally, found in pool.imap_unordered(partial(_batch, actions=actions), batches):
            total.update(tally)
            for number, kind in found:
                violations[kind].append(number)
                print(f"VIOLATION in sequence {number}: {kind}")
            failed, seconds = sum(map(len, violations.values())), total["CPU seconds"]
            done = f"{total['whole sequences'] + failed} of {len(numbers)}"
            print(f"{done}: {failed} violations, {seconds:.0f} CPU s", flush=True)
    for name in sorted(name for name in total if isinstance(name, str)):
        print(f"{total[name]:8.0f}  {name}")
    for settings in (_AT_DEFAULTS, _ELSEWHERE):
        print(f"Of {total[settings, None]} sequences {settings}, so many fell into each window:")
        for window in (window for window in Window if total[settings, window]):
            print(f"{total[settings, window]:8}  {window.name}: {window}")
    for kind, found in violations.items():
        at_defaults = sum(sequence(number, actions).setup.is_default for number in found)
        where = f"{at_defaults} {_AT_DEFAULTS}; as in {sorted(found)[:5]}"
        print(f"{len(found):8}  VIOLATION: {kind} ({where})")
    return not violations


def explain(number, actions, *, with_log):
    """Shrink a failing sequence, and play it again with each step and write on show."""
    with open_rig() as rig:
        whole = sequence(number, actions)
        if not (violation := rig.violation(whole, Counter())):
            print(f"Sequence {number} is clean.")
            return True
        whole = rig.shrink(whole, violation.kind)
        usual = Setup._field_defaults
        print(number, {k: v for k, v in whole.setup._asdict().items() if usual.get(k) != v})
        if with_log:
            configure_logs("info", "logfmt")
        run = Run(rig, whole.setup, Counter())
        started = run.clock.now()

        def show(text):
            print(f"{run.clock.now() - started:6.0f}s {text}", flush=True)

        run.on_step = show
        run.audit.on_change = lambda c, status: show(f"  {c.step} {c.node.name} {c.slot}: {status}")
        try:
            run.play(whole.steps)
        except ViolationError as error:
            print(f"VIOLATION: {error}")
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sequences", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first sequence")
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    parser.add_argument("--action", action="append", help="list only these in every sequence")
    parser.add_argument("--explain", type=int, nargs="+", metavar="NUMBER")
    parser.add_argument("--log", action="store_true", help="with --explain, show our log too")
    options = parser.parse_args()
    actions = options.action and tuple(options.action)
    if options.explain:
        results = [explain(number, actions, with_log=options.log) for number in options.explain]
    else:
        numbers = range(options.first, options.first + options.sequences)
        results = [survey(numbers, options.processes, actions)]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
