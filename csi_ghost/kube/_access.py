"""Finds the API server and our credentials."""

import os
from pathlib import Path

from kubernetes import client, config

from csi_ghost.errors import SettingsError
from csi_ghost.text import one_line

_CONNECTIONS = 8


def configure(kubeconfig: Path | None, context: str | None) -> client.Configuration:
    configuration = client.Configuration()
    has_account = Path(config.incluster_config.SERVICE_TOKEN_FILENAME).exists()
    in_cluster = kubeconfig is None and has_account and "KUBERNETES_SERVICE_HOST" in os.environ
    source = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    try:
        if in_cluster:
            config.load_incluster_config(client_configuration=configuration)
        else:
            config.load_kube_config(
                source, context, client_configuration=configuration, persist_config=False
            )
    except Exception as error:
        # The loader raises anything from a YAMLError to a TypeError, and may quote a token.
        what = "the pod's service account" if in_cluster else one_line(source)
        exists = in_cluster or Path(source.split(os.pathsep)[0]).expanduser().exists()
        cause = type(error).__name__ if exists else "no such file"
        raise SettingsError(
            f"kubernetes.kubeconfig: cannot load {what} ({cause}); set that key "
            "or KUBECONFIG to a kubeconfig file with a current context"
        ) from None
    configuration.retries = False
    configuration.connection_pool_maxsize = _CONNECTIONS
    return configuration


class Access:
    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        self._client = client.ApiClient(configure(kubeconfig, context))
        self.context = context or ""
        self.server: str = self._client.configuration.host

    def send(self, method, target, headers, body, timeout):  # type: ignore[no-untyped-def]
        if token := self._client.configuration.get_api_key_with_prefix("BearerToken"):
            headers = headers | {"Authorization": token}
        return self._client.rest_client.pool_manager.urlopen(
            method,
            self.server + target,
            body=body,
            headers=headers,
            timeout=timeout,
            redirect=False,
        )

    def close(self) -> None:
        self._client.close()
