"""The last release, out of git's history, for the tests of an upgrade."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASED = "c5a4b63"


def extract(directory):
    """Write the released tree into a directory, from git's history."""
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise LookupError(f"commit {RELEASED} is not in this clone: run git fetch --unshallow")
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return Path(directory)
