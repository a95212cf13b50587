import pytest

pytest.register_assert_rewrite("tests.oncall.operator")
