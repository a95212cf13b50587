"""The package as users install it: away from the checkout, with no development dependencies."""

import sys

from tests.e2e.stack.process import ROOT, environment, run

RELAY = "built-in relay"


def install(requirement, directory):
    """Install into a new virtual environment, and return the directory of its commands."""
    commands = directory / "venv" / "bin"
    run([sys.executable, "-m", "venv", "--without-pip", commands.parent])
    pip = [sys.executable, "-m", "pip", f"--python={commands / 'python'}"]
    constraints = f"--constraint={ROOT / 'constraints.txt'}"
    run([*pip, "install", "--no-compile", constraints, requirement], cwd=directory, timeout=600)
    return commands


def demo(commands, path):
    """What `ghostctl demo` prints, with its line breaks undone."""
    env = {"PATH": path, "PYTHONPATH": ""}
    result = run([commands / "ghostctl", "demo"], env=env, cwd=commands.parent)
    return " ".join(result.stdout.split())


def test_demo_from_a_wheel_uses_the_prometheus_and_alertmanager_on_path(tmp_path):
    # By way of the source distribution, so that a file missing from either shows.
    run([sys.executable, "-m", "build", f"--outdir={tmp_path}", ROOT], cwd=tmp_path, timeout=600)
    (wheel,) = tmp_path.glob("*.whl")
    commands = install(wheel, tmp_path)

    output = demo(commands, path=f"{commands}:{environment()['PATH']}")

    assert "Prometheus and Alertmanager" in output
    assert RELAY not in output


def test_demo_from_a_git_url_needs_no_other_program(tmp_path):
    commands = install(f"git+{ROOT.as_uri()}", tmp_path)

    assert RELAY in demo(commands, path=str(commands))
