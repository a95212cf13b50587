"""Takes out each safeguard in turn, in a process of its own, and expects a test to fail.

No file is changed: a module's text is altered as it is imported. So this process must not import
the product, and only warms up the libraries that its forks need.
"""

import argparse
import importlib
import inspect
import multiprocessing
import os
import signal
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.safety.safeguards import STEPS, TESTS

ROOT = Path(__file__).parents[2]
_CPU_SECONDS_PER_TEST = 20
_LIBRARIES = ("aiohttp.test_utils", "hypothesis", "kubernetes", "proxmoxer", "simulator", "typer")


class Mutant(NamedTuple):
    """It edits a file, or takes a guard out of an action's plans, or every guard out of one."""

    name: str
    tests: tuple
    hint: str
    edit: tuple = ()
    action: str = ""
    guard: str = ""
    plan: str = ""


def _plans(action):
    module = importlib.import_module(f"remediator.actions.{action}")
    return {name: plan for name, plan in vars(module).items() if type(plan).__name__ == "Plan"}


def _title(guard):
    shared = "shared " if guard.__module__.endswith("remediator.guards") else ""
    return f"{shared}{guard.__qualname__}"


def _mutants():
    found = {}
    for action, tests in TESTS.items():
        for name, plan in _plans(action).items():
            for guard in plan.guards:
                title = f"{action}: guard {_title(guard)}"
                found[title] = Mutant(title, tests, guard.__name__, (), action, _title(guard))
            if plan.guards and len(_plans(action)) > 1:
                word = name.strip("_").lower()
                title = f"{action}: all guards of {word}"
                found[title] = Mutant(title, tests, word, (), action, plan=name)
    steps = [Mutant(name, tests, hint, edit) for name, (tests, hint, *edit) in STEPS.items()]
    return [*found.values(), *steps]


def _apply(mutant):
    if mutant.edit:
        file, old, new = mutant.edit
        source, usual = (ROOT / file).read_text(), SourceFileLoader.get_code
        assert source.count(old) == 1, f"{file} no longer has exactly one {old!r}"
        code = compile(source.replace(old, new), ROOT / file, "exec")
        SourceFileLoader.get_code = lambda loader, name: (
            code if Path(loader.path) == ROOT / file else usual(loader, name)
        )
        return
    for name, plan in _plans(mutant.action).items():
        kept = tuple(g for g in plan.guards if name != mutant.plan and _title(g) != mutant.guard)
        object.__setattr__(plan, "guards", kept)


class _Plugin:
    """Runs the tests that mention the hint first, and notes those that fail."""

    def __init__(self, hint):
        self._hint, self.failed = hint, []

    def pytest_collection_modifyitems(self, items):
        items.sort(
            key=lambda item: (
                self._hint not in item.name,
                self._hint not in inspect.getsource(item.function),
            )
        )

    def pytest_runtest_setup(self):
        """Without some guards, the engine repeats a write for ever."""
        signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("it does not end"))
        signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS_PER_TEST)

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.failed.append(report.nodeid)


def _failures(tests, hint, *options):
    plugin = _Plugin(hint)
    with Path(os.devnull).open("w") as silence:
        os.dup2(silence.fileno(), sys.stdout.fileno())
    status = pytest.main([*options, "--tb=no", "-p", "no:cacheprovider", *tests], [plugin])
    assert status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), f"{tests}: {status!r}"
    return plugin.failed


def _killer(mutant):
    _apply(mutant)
    tests = [f"tests/safety/test_{name}.py" for name in mutant.tests]
    return mutant, next(iter(_failures(tests, mutant.hint, "-x")), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("words", nargs="*", help="run only those whose name has one of these")
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    options = parser.parse_args()
    os.chdir(ROOT)
    for library in _LIBRARIES:
        importlib.import_module(library)
    killers = {}
    with multiprocessing.get_context("fork").Pool(options.processes, maxtasksperchild=1) as pool:
        chosen = [
            mutant
            for mutant in pool.apply(_mutants)
            if any(word in mutant.name for word in options.words or [""])
        ]
        for mutant, killer in pool.imap_unordered(_killer, chosen):
            killers[mutant.name] = killer
            print(f"{mutant.name:<52}{(killer or 'SURVIVED').rpartition('::')[2]}", flush=True)
        # A test that fails anyway has noticed nothing.
        witnesses = sorted(set(filter(None, killers.values())))
        broken = pool.apply(_failures, (witnesses, "")) if witnesses else []
    for test in broken:
        print(f"{test} FAILS WITH NOTHING TAKEN OUT")
    caught = sum(bool(killer) and killer not in broken for killer in killers.values())
    print(f"{caught} of {len(killers)} were caught.")
    sys.exit(caught < len(killers) or not killers)


if __name__ == "__main__":
    main()
