import pytest

pytest.register_assert_rewrite(
    "tests.contract.kubernetes", "tests.contract.kubeconfigs", "tests.contract.watches"
)
