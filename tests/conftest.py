import os
import sys
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from csi_ghost.clock import SystemClock
from csi_ghost.logs import configure_logs
from ghostctl.main import main
from simulator import Simulator
from tests.lab import Lab

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_real_cluster(monkeypatch):
    """No test may find this machine's kubeconfig, or the Proxmox of whoever runs it."""
    prefixes = ("PVE_", "CSI_GHOST_", "KUBERNETES_", "DRY_RUN", "MAX_DETACH", "PUSHGATEWAY")
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", os.devnull)


@pytest.fixture
def lab(tmp_path):
    """Whatever else a test is about, it fails if a live disk was pulled."""
    configure_logs("info", "logfmt")
    with Simulator() as sim:
        lab = Lab(sim, tmp_path)
        yield lab
        lab.close()
    assert lab.world.harm() == []


@dataclass
class Run:
    status: int
    out: str
    err: str

    def says(self, words):
        """Wherever the lines were wrapped."""
        return words in " ".join(f"{self.out} {self.err}".split())


@pytest.fixture
def ghostctl(monkeypatch, capsys):
    def run(*arguments, **environment):
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["ghostctl", *map(str, arguments)])
            for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
                patch.delenv(name, raising=False)
            for name, value in {"COLUMNS": 80, "TERM": "xterm", **environment}.items():
                patch.setenv(name, str(value))
            with pytest.raises(SystemExit) as stop:
                main()
        return Run(int(stop.value.code or 0), *capsys.readouterr())

    return run


@pytest.fixture
def command(lab, ghostctl, monkeypatch):
    """`ghostctl` on the lab's world, and on its clock: a wait takes no real time."""
    for name in ("now", "uptime", "sleep"):
        monkeypatch.setattr(SystemClock, name, staticmethod(getattr(lab.clock, name)))
    return lambda *arguments, **sections: ghostctl(*arguments, "-c", lab.config(**sections))
