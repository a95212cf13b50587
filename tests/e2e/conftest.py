import os
from unittest import mock

import pytest

from tests.e2e.stack.process import environment


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment():
    """Put .stack/bin on PATH, and hide whatever could name a real cluster."""
    with mock.patch.dict(os.environ, environment(), clear=True):
        yield
