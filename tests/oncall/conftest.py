import pytest

from tests.oncall.operator import Operator


@pytest.fixture
def operator(lab, ghostctl, command):
    """`command` puts ghostctl on the lab's clock."""
    return Operator(lab, ghostctl)
