"""What we claim of kubeconfigs is what the real kubectl does."""

import pytest

from tests.contract.kubeconfigs import KubeconfigContract
from tests.e2e.stack.process import run


class TestKubectl(KubeconfigContract):
    @pytest.fixture
    def call(self, tmp_path):
        def kubectl(files, context=None):
            command = ["kubectl", "get", "--raw=/api/v1/nodes", f"--context={context or ''}"]
            done = run(command, env={"KUBECONFIG": files, "HOME": str(tmp_path)}, expect=None)
            return done.stderr if done.returncode else None

        return kubectl
