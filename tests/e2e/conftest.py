import os
from unittest import mock

import pytest

from tests.e2e.stack.control_plane import ControlPlane
from tests.e2e.stack.monitoring import Pushgateway
from tests.e2e.stack.process import environment
from tests.e2e.stack.site import Site

pytest.register_assert_rewrite("tests.e2e.stack.main_job")

LOG_LINES_SHOWN = 25


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment():
    """Put .stack/bin on PATH, and hide whatever could name a real cluster."""
    with mock.patch.dict(os.environ, environment(), clear=True):
        yield


@pytest.fixture
def control_plane(tmp_path):
    """A cluster of this test's own. It starts in a few seconds."""
    with ControlPlane(tmp_path / "control-plane") as started:
        yield started


@pytest.fixture
def site(control_plane, tmp_path):
    with Site(control_plane, tmp_path) as started:
        yield started


@pytest.fixture
def pushgateway(tmp_path):
    with Pushgateway(tmp_path) as started:
        yield started


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the end of each program's log with a failure: in CI the files are out of reach."""
    report = yield
    directory = item.funcargs.get("tmp_path")
    if report.failed and directory:
        for log in sorted(directory.glob("*.log")):
            lines = log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
            report.sections.append((str(log), "\n".join(lines)))
    return report
