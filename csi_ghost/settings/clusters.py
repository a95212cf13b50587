"""The `clusters` list, which is also the CSI driver's own config format."""

import re
from typing import Any
from urllib.parse import urlsplit

from csi_ghost.settings.model import ClusterSettings, PasswordLogin, Secret, TokenLogin
from csi_ghost.settings.value import Readers, Value

_API_PATH = "/api2/json"
MAX_VMID = 999_999_999


def read_clusters(value: Value) -> tuple[ClusterSettings, ...]:
    clusters: list[ClusterSettings] = []
    for item in value.items():
        cluster = _cluster(item)
        if any(cluster.region == other.region for other in clusters):
            raise item.entries()["region"].error("is used twice", "give each cluster its own")
        if any(cluster.nodes.keys() & other.nodes.keys() for other in clusters):
            raise item.entries()["nodes"].error("names a node that another cluster names too")
        clusters.append(cluster)
    return tuple(clusters)


def _inline_secret(value: Value) -> Secret:
    return Secret(value.key, value.text())


def secret_file(value: Value) -> Secret:
    return Secret(value.key, value.path())


def _url(value: Value) -> str:
    text = value.text()
    try:
        url = urlsplit(text if "://" in text else f"https://{text}")
        port = url.port
    except ValueError:
        raise value.error("must look like https://pve.example.com:8006") from None
    if url.scheme != "https":
        raise value.error("must start with https://, or the token would travel in the clear")
    if "@" in url.netloc:
        raise value.error("must not hold a login", "use token_id and token_secret")
    host = url.hostname or ""
    if port == 0 or not (re.fullmatch(r"[\w.:-]+", host) and re.fullmatch(r"[\w./~-]*", url.path)):
        raise value.error("must look like https://pve.example.com:8006")
    path = url.path.rstrip("/")
    # The driver takes a complete URL literally, so one with no port means a proxy on 443.
    is_complete = "://" in text and path.endswith(_API_PATH)
    prefix = path.removesuffix("/json").removesuffix("/api2")
    host = f"[{host}]" if ":" in host else host
    return f"https://{host}:{port or (443 if is_complete else 8006)}{prefix}{_API_PATH}"


def _fingerprint(value: Value) -> str:
    digits = re.sub(r"[:\s]", "", value.text().rpartition("=")[2]).lower().removeprefix("sha256")
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise value.error("must be the certificate's SHA-256 fingerprint: 32 pairs such as AB:CD")
    return digits


def _nodes(value: Value) -> dict[str, int]:
    return {node: vmid.number(1, MAX_VMID) for node, vmid in value.entries().items()}


CLUSTER_KEYS: Readers = {
    "region": Value.text,
    "url": _url,
    "token_id": _inline_secret,
    "token_id_file": secret_file,
    "token_secret": _inline_secret,
    "token_secret_file": secret_file,
    "username": Value.text,
    "password": Value.verbatim,
    "ca_file": Value.path,
    "fingerprint": _fingerprint,
    "insecure": Value.flag,
    "timeout": Value.period,
    "nodes": _nodes,
}


def _cluster(value: Value) -> ClusterSettings:
    fields = value.section(CLUSTER_KEYS)
    for key in ("region", "url"):
        if key not in fields:
            raise value.error(f"{_spelling(value, key)} is required")
    trust = [key for key in ("ca_file", "fingerprint", "insecure") if fields.get(key)]
    if len(trust) > 1:
        raise value.error(f"set only one of {' and '.join(_spelling(value, k) for k in trust)}")
    login = _take_login(value, fields)
    return ClusterSettings(login=login, **fields)


def _take_login(value: Value, fields: dict[str, Any]) -> TokenLogin | PasswordLogin:
    def take(key: str) -> Secret | None:
        if key in fields and f"{key}_file" in fields:
            raise value.error(f"set only one of {key} and {key}_file")
        secret: Secret | None = fields.pop(key, None) or fields.pop(f"{key}_file", None)
        return secret

    token_id, secret = take("token_id"), take("token_secret")
    username, password = fields.pop("username", None), fields.pop("password", None)
    if token_id and secret:
        return TokenLogin(token_id, secret)
    if username and password:
        return PasswordLogin(username, password)
    if username or password:
        raise value.error(f"{'password' if username else 'username'} is required")
    raise value.error(f"{_spelling(value, 'token_secret' if token_id else 'token_id')} is required")


def _spelling(cluster: Value, key: str) -> str:
    """A key as the user typed it: `url` in a file, `PVE_URL` in the environment."""
    entry = cluster.entries().get(key)
    return entry.key.rpartition(".")[2] if entry else key
