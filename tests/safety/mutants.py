"""Takes out each safeguard in turn, in a process of its own, and expects a test to fail.

It first tries the test that caught the mutant last time. Failing that, it runs the tests once to
see which of them reach the safeguard, and tries the likeliest of those.
"""

import argparse
import json
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.released import ROOT
from tests.safety import mutations
from tests.safety.mutations import Switch
from tests.safety.safeguards import BY_THE_MACHINE, TESTS

CAUGHT = Path(__file__).with_name("caught.json")
_MACHINE, _ALONE = "tests/safety/test_state_machine.py", "the state machine alone, "
_CPU_SECONDS_PER_TEST = 40
_MOST_TRIED = 40


class Trial(NamedTuple):
    test: str
    has_failed: bool
    seconds: float
    reached: set


class _Tests:
    """A pytest plugin. The tests are collected once, and run only in forks of this process."""

    def __init__(self):
        self.items, self.work, self._has_failed = {}, None, False

    def pytest_runtestloop(self, session):
        assert not session.testsfailed, "the tests cannot be collected"
        self.items = {item.nodeid: item for item in session.items}
        self.work()
        return True

    def pytest_runtest_logreport(self, report):
        self._has_failed |= report.failed

    def run(self, test):
        item, started = self.items[test], time.process_time()
        self._has_failed, Switch.reached = False, set()
        # Without some guards, the engine repeats a write for ever.
        signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("it does not end"))
        signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS_PER_TEST)
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        return Trial(test, self._has_failed, time.process_time() - started, Switch.reached)


_TESTS = _Tests()


def _try(job):
    """With a mutant, it stops at the first test that fails."""
    mutant, tests = job
    Switch.out, trials = mutant and mutant.removeprefix(_ALONE), []
    with tempfile.TemporaryDirectory() as directory, Path(os.devnull).open("w") as silence:
        os.environ["PYTEST_DEBUG_TEMPROOT"] = directory
        os.dup2(silence.fileno(), sys.stdout.fileno())
        for test in tests:
            # A worker that a test's own signal ended would leave the pool waiting for ever.
            signal.signal(signal.SIGTERM, lambda *_: pytest.fail("it was killed"))
            trials.append(_TESTS.run(test))
            if mutant and trials[-1].has_failed:
                break
    return mutant, trials


def _hunt(pool, candidates):
    """The test that caught each mutant, if one of its candidates did."""
    for mutant, trials in pool.imap_unordered(_try, candidates.items()):
        if trials and trials[-1].has_failed:
            print(f"{mutant:<68} {trials[-1].test.rpartition('::')[2]}", flush=True)
            yield mutant, trials[-1].test


def _unmutated(pool, tests):
    parts = [(None, tests[first : first + 25]) for first in range(0, len(tests), 25)]
    return [trial for _, trials in pool.imap(_try, parts) for trial in trials]


def _likeliest(mutant, trials):
    """First those that met its rarer case, then those that share a word with it, then the quick."""
    seen = Counter(value for t in trials for name, value in t.reached if name == mutant)
    words = set(re.findall("[a-z]{4,}", mutant))

    def rank(trial):
        rarity = min(seen[value] for value in seen if (mutant, value) in trial.reached)
        return rarity, -sum(word in trial.test for word in words), trial.seconds

    reaching = (t for t in trials if any((mutant, value) in t.reached for value in seen))
    return [trial.test for trial in sorted(reaching, key=rank) if not trial.has_failed][
        :_MOST_TRIED
    ]


def _catch(pool, mutants, last_time):
    tests = _TESTS.items
    machine = [test for test in tests if test.startswith(_MACHINE)]
    known = {mutant: [last_time[mutant]] for mutant in mutants if last_time.get(mutant) in tests}
    caught = dict(_hunt(pool, known))
    alone = (mutant for mutant in mutants if mutant.startswith(_ALONE))
    caught |= _hunt(pool, {mutant: machine for mutant in alone if mutant not in caught})
    left = [mutant for mutant in mutants if not (mutant in caught or mutant.startswith(_ALONE))]
    needed = {*caught.values(), *(tests.keys() - machine if left else ())}
    trials = _unmutated(pool, sorted(needed))
    ordinary = [trial for trial in trials if trial.test not in machine]
    caught |= _hunt(pool, {mutant: _likeliest(mutant, ordinary) for mutant in left})
    # A test that fails anyway has noticed nothing.
    broken = [trial.test for trial in trials if trial.has_failed]
    for test in broken:
        print(f"{test} FAILS WITH NOTHING TAKEN OUT")
    return {mutant: test for mutant, test in caught.items() if test not in broken}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("words", nargs="*", help="run only those whose name has one of these")
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    parser.add_argument("--tests", nargs="+", default=TESTS, help="try only these")
    options = parser.parse_args()
    os.chdir(ROOT)
    sites, guards = mutations.edits() | mutations.rules(), mutations.guards()
    mutations.install(sites, guards)
    every = [*guards, *sites, *(_ALONE + title for title in BY_THE_MACHINE)]
    chosen = [mutant for mutant in every if any(word in mutant for word in options.words or [""])]
    last_time, caught = json.loads(CAUGHT.read_text()), {}

    def work():
        forks = multiprocessing.get_context("fork")
        with forks.Pool(options.processes, maxtasksperchild=1) as pool:
            caught.update(_catch(pool, chosen, last_time))

    _TESTS.work = work
    pytest.main(
        ["-qq", "--tb=no", "--capture=sys", "-p", "no:cacheprovider", *options.tests], [_TESTS]
    )
    record = {mutant: test for mutant, test in (last_time | caught).items() if mutant in every}
    CAUGHT.write_text(json.dumps(record, indent=0, sort_keys=True) + "\n")
    for mutant in (mutant for mutant in chosen if mutant not in caught):
        print(f"{mutant:<68} SURVIVED")
    print(f"{len(caught)} of {len(chosen)} were caught.")
    sys.exit(len(caught) < len(chosen) or not chosen)


if __name__ == "__main__":
    main()
