"""A small Kubernetes client that shares no code with the product's."""

import base64
import ssl
from pathlib import Path
from typing import Any, Self

import urllib3
import yaml

NODES = "/api/v1/nodes"
VOLUMES = "/api/v1/persistentvolumes"
ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
CSI_NODES = "/apis/storage.k8s.io/v1/csinodes"
CSI_DRIVERS = "/apis/storage.k8s.io/v1/csidrivers"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
NAMESPACES = "/api/v1/namespaces"
ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"

Json = dict[str, Any]


def namespaced(namespace: str, resource: str) -> str:
    group = "/apis/coordination.k8s.io/v1" if resource == "leases" else "/api/v1"
    return f"{group}/namespaces/{namespace}/{resource}"


class ApiError(Exception):
    def __init__(self, code: int, status: Json) -> None:
        super().__init__(f"{code} {status.get('reason')}: {status.get('message')}")
        self.code = code
        self.status = status


class KubeApi:
    """Paths and bodies are the API's own. Any answer but a 2xx raises ApiError."""

    def __init__(self, url: str, ca_pem: str, token: str) -> None:
        self.url = url
        self.ca_pem = ca_pem
        self.token = token
        self._pool = urllib3.PoolManager(
            ssl_context=ssl.create_default_context(cadata=ca_pem),
            timeout=30,
            retries=False,
            maxsize=8,
        )

    def with_token(self, token: str) -> Self:
        return type(self)(self.url, self.ca_pem, token)

    def write_kubeconfig(self, path: Path) -> Path:
        cluster = {
            "server": self.url,
            "certificate-authority-data": base64.b64encode(self.ca_pem.encode()).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))
        return path

    def get(self, path: str, **query: object) -> Json:
        return self._call("GET", path, fields=query)

    def find(self, path: str) -> Json | None:
        try:
            return self.get(path)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    def items(self, path: str, **query: object) -> list[Json]:
        return self.get(path, **query)["items"]

    def create(self, path: str, body: Json) -> Json:
        return self._call("POST", path, json=body)

    def patch(self, path: str, body: Json) -> Json:
        return self._call("PATCH", path, "application/merge-patch+json", json=body)

    def delete(self, path: str, **options: object) -> Json:
        return self._call("DELETE", path, json=options)

    def is_ready(self) -> bool:
        try:
            return self._send("GET", "/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def _call(self, method: str, path: str, media_type: str = "application/json", **content: Any):
        response = self._send(method, path, media_type, **content)
        if response.status >= 300:
            raise ApiError(response.status, response.json())
        return response.json()

    def _send(self, method: str, path: str, media_type: str = "application/json", **content: Any):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": media_type}
        return self._pool.request(method, self.url + path, headers=headers, **content)
