"""Takes out each safeguard in turn, in a copy of the tree, and expects a test to fail."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from remediator.guards import GUARDS

ROOT = Path(__file__).parents[2]
COPIED = ("csi_ghost", "exporter", "remediator", "simulator", "ghostctl", "tests")
GUARD_TESTS = ("tests/safety/test_guards.py", "tests/safety/test_ledger.py")
DETACH_TESTS = ("tests/safety/test_detach.py", "tests/safety/test_ledger.py")
STATE_MACHINE = ("tests/safety/test_state_machine.py",)

NO_DIGEST = ("csi_ghost/proxmox/client.py", "delete=delete, digest=digest", "delete=delete")
NO_FENCE = ("remediator/detach.py", "sorted({pv.handle for pv in case.pvs})", "()")

# A name, then a file, a text in it and its replacement, then the tests that must notice.
MUTANTS = [
    ("digest", NO_DIGEST, DETACH_TESTS),
    ("digest, by the state machine alone", NO_DIGEST, STATE_MACHINE),
    ("fence", NO_FENCE, DETACH_TESTS),
    ("fence, by the state machine alone", NO_FENCE, STATE_MACHINE),
    ("fence's finalizer", ("remediator/fences.py", "[_FINALIZER],", "[],"), DETACH_TESTS),
    (
        "fence kept after unknown",
        ("remediator/detach.py", "if outcome is not Outcome.UNKNOWN:", "if True:"),
        DETACH_TESTS,
    ),
    ("Lease", ("remediator/lease.py", "if lease and not is_ours", "if False"), DETACH_TESTS),
    ("fresh read", ("remediator/detach.py", "_FRESH_FOR = 10", "_FRESH_FOR = 999"), DETACH_TESTS),
    (
        "unknown",
        ("remediator/guards.py", "return Hold(Reason.UNKNOWN, case.cause)", "return None"),
        GUARD_TESTS,
    ),
    *(
        (guard.__name__, ("remediator/guards.py", f"\n    {guard.__name__},", ""), GUARD_TESTS)
        for guard in GUARDS
    ),
]


def first_failure(mutation, tests):
    path, old, new = mutation
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory)
        shutil.copy(ROOT / "pyproject.toml", copy)
        for name in COPIED:
            shutil.copytree(ROOT / name, copy / name)
        source = (copy / path).read_text()
        assert source.count(old) == 1, f"{path} no longer has exactly one {old!r}"
        (copy / path).write_text(source.replace(old, new))
        command = [sys.executable, "-m", "pytest", "-x", "-q", "--tb=no", *tests]
        env = os.environ | {"SEQUENCES": "1000"}
        output = subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True).stdout
    failure = re.search(r"^FAILED \S+::(\w+)", output, re.MULTILINE)
    return failure and failure[1]


def main():
    survivors = 0
    for name, mutation, tests in MUTANTS:
        if sys.argv[1:] and name.partition(",")[0] not in sys.argv[1:]:
            continue
        failure = first_failure(mutation, tests)
        survivors += not failure
        print(f"{name:<36}{failure or 'SURVIVED'}", flush=True)
    sys.exit(1 if survivors else 0)


if __name__ == "__main__":
    main()
