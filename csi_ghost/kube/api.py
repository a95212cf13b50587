"""Calls to the API server, through the official client but without its slow models."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import quote

import msgspec
import urllib3
from kubernetes import client, config
from msgspec import Struct

from csi_ghost.errors import ApiError, SettingsError
from csi_ghost.network import describe_fault, retrying_reads
from csi_ghost.permissions import Resource, Right
from csi_ghost.settings import KubernetesSettings
from csi_ghost.text import one_line

T = TypeVar("T")

PAGE_SIZE = 500
_LIST_DEADLINE = 30
_CONNECTIONS = 8
_REVIEWS = Resource("authorization.k8s.io", "selfsubjectaccessreviews")
_METHODS = {"list": "GET", "get": "GET", "create": "POST", "patch": "PATCH", "delete": "DELETE"}


class _ListMeta(Struct):
    next_page: str | None = msgspec.field(name="continue", default=None)


class Page(Struct, Generic[T]):
    metadata: _ListMeta
    items: list[T]


class _Failure(Struct):
    message: str


class _Verdict(Struct):
    allowed: bool


class _Review(Struct):
    status: _Verdict


class Kube:
    """Every method returns what was asked for or raises `ApiError`."""

    def __init__(self, settings: KubernetesSettings) -> None:
        self.namespace = settings.namespace
        self._timeout = settings.timeout
        self._client = client.ApiClient(_configuration(settings.kubeconfig))

    def list(
        self, resource: Resource, shape: type[Page[T]], page_size: int = PAGE_SIZE, **query: str
    ) -> Iterator[T]:
        """A consistent list. One that fails part-way raises, so it cannot pass for a short one."""
        deadline = time.monotonic() + _LIST_DEADLINE
        query["limit"] = str(page_size)
        while True:
            page = decode(self._call(Right("list", resource), query=query), shape)
            yield from page.items
            if not page.metadata.next_page:
                return
            if time.monotonic() > deadline:
                raise ApiError(f"Kubernetes took over {_LIST_DEADLINE}s to list {resource}")
            query["continue"] = page.metadata.next_page

    def get(self, resource: Resource, name: str, namespace: str = "") -> bytes | None:
        try:
            return self._call(Right("get", resource, namespace, name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def create(self, resource: Resource, body: Mapping[str, object], namespace: str = "") -> bytes:
        return self._call(Right("create", resource, namespace), body)

    def patch(
        self, resource: Resource, name: str, body: Mapping[str, object], namespace: str = ""
    ) -> bytes:
        """A merge patch. A `uid` or `resourceVersion` in its metadata is a precondition."""
        return self._call(Right("patch", resource, namespace, name), body)

    def delete(self, resource: Resource, name: str, uid: str) -> None:
        self._call(Right("delete", resource, name=name), {"preconditions": {"uid": uid}})

    def allows(self, right: Right) -> bool:
        attributes = {
            "verb": right.verb,
            "group": right.resource.group,
            "resource": right.resource.plural,
            "namespace": right.namespace,
            "name": right.name,
        }
        review = self.create(_REVIEWS, {"spec": {"resourceAttributes": attributes}})
        return decode(review, _Review).status.allowed

    def close(self) -> None:
        self._client.close()

    def _call(
        self,
        right: Right,
        body: Mapping[str, object] | None = None,
        query: Mapping[str, str] | None = None,
    ) -> bytes:
        method = _METHODS[right.verb]
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"

        def send() -> tuple[int, bytes]:
            request = self._client.param_serialize(
                method,
                _path(right),
                query_params=list((query or {}).items()),
                header_params={"Accept": "application/json", "Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
            )
            response = self._client.call_api(*request, _request_timeout=self._timeout)
            return response.status, response.read()

        try:
            status, data = retrying_reads(method, send)
        except (urllib3.exceptions.HTTPError, config.ConfigException, OSError) as error:
            raise ApiError(f"Kubernetes: {describe_fault(error, self._timeout)}") from None
        except ValueError:
            # Its message would quote the header, token and all.
            raise ApiError(
                "Kubernetes: the token is not valid in a header. Fix: remove any line break from it"
            ) from None
        except client.ApiException as error:
            raise ApiError(f"Kubernetes: {one_line(str(error.reason))}") from None
        if status not in (200, 201, 202):
            raise _refusal(right, status, data)
        return data


def decode(data: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (ValueError, RecursionError) as error:
        raise ApiError(f"Kubernetes' reply is not the expected JSON ({error})") from None


def _path(right: Right) -> str:
    group = right.resource.group
    parts = ["apis", group, "v1"] if group else ["api", "v1"]
    if right.namespace:
        parts += ["namespaces", right.namespace]
    parts += [right.resource.plural, right.name]
    return "".join(f"/{quote(part, safe='')}" for part in parts if part)


def _refusal(right: Right, status: int, data: bytes) -> ApiError:
    doing = f"Kubernetes answered {status} to {right.verb} {right.resource}"
    if status == 401:
        return ApiError(f"{doing}. Fix: renew the credentials of this kubeconfig or account", 401)
    try:
        message = one_line(decode(data, _Failure).message)
    except ApiError:
        return ApiError(doing)
    if status == 403 and f"cannot {right.verb} resource" in message:
        return ApiError(right.missing(), status)
    return ApiError(f"{doing}: {message}", status)


def _configuration(kubeconfig: Path | None) -> client.Configuration:
    configuration = client.Configuration()
    has_account = Path(config.incluster_config.SERVICE_TOKEN_FILENAME).exists()
    in_cluster = kubeconfig is None and has_account and "KUBERNETES_SERVICE_HOST" in os.environ
    source = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    try:
        if in_cluster:
            config.load_incluster_config(client_configuration=configuration)
        else:
            config.load_kube_config(
                source, client_configuration=configuration, persist_config=False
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
