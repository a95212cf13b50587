"""The release whose interface must keep working. `python -m tests.released` lists what broke it.

This is `griffe check`, but a changed value is no break, and a moved name keeps its arguments.
"""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
RELEASED = "ad755f9"
PACKAGES = ("csi_ghost", "exporter", "remediator", "simulator", "ghostctl")


def extract(directory):
    """Write the released tree into a directory, from git's history."""
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise LookupError(f"commit {RELEASED} is not in this clone: run git fetch --unshallow")
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return Path(directory)


def load(tree, packages):
    """One loader for all, so that a name which moved to another package is still compared."""
    loader = griffe.GriffeLoader(search_paths=[tree], allow_inspection=False)
    return [loader.load(package, try_relative_path=False) for package in packages]


def follow_moves(old, new):
    """Put each moved object back in its old place: griffe would not compare it there."""
    for name, was in old.members.items():
        if not was.is_alias and name in new.members:
            if new.members[name].is_alias:
                with suppress(griffe.AliasResolutionError):
                    new.members[name] = new.members[name].final_target
            if was.is_module:
                follow_moves(was, new.members[name])
    return new


def breaks(old_tree, new_tree, packages=PACKAGES):
    return [
        f"{breakage.obj.path}: {breakage.kind.value}{parameter(breakage)}"
        for old, new in zip(load(old_tree, packages), load(new_tree, packages), strict=True)
        for breakage in griffe.find_breaking_changes(old, follow_moves(old, new))
        if breakage.kind is not griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE
    ]


def parameter(breakage):
    changed = breakage.old_value or breakage.new_value
    return f" ({changed.name})" if isinstance(changed, griffe.Parameter) else ""


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as released:
        found = breaks(extract(released), ROOT)
    print("\n".join(found) or f"Every name of {RELEASED} is kept.")
    sys.exit(bool(found))
