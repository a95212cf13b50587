"""Our credentials for the API server. If they cannot be read, no call is made, even anonymously."""

import os
import subprocess
import sys
import threading
import time
from base64 import b64encode
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
import urllib3
from kubernetes import client, config
from msgspec import Struct

from csi_ghost.errors import SettingsError
from csi_ghost.kube.auth.kubeconfig import Server, Target, User, refusal
from csi_ghost.text import one_line

# Long enough for a login in a browser.
_PLUGIN_TIMEOUT = 180
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


class Credential(NamedTuple):
    authorization: str = ""
    key_pair: bytes = b""  # a client certificate and its key, in PEM


class _Variable(Struct):
    name: str
    value: str = ""


class _Plugin(Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool = False
    interactive_mode: str | None = None


class _Issued(Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Answer(Struct):
    status: _Issued


class Credentials:
    """Files are read at each use, so they can be rotated. Failures are `SettingsError`s."""

    def __init__(self, target: Target) -> None:
        self._user = user = target.user
        self._server = target.server
        self._token = user.token
        self._issued: Credential | None = None
        self._expiry = float("inf")
        self._provider: Any = None
        self._mutex = threading.Lock()
        if (user.token or user.token_file) and user.username:
            raise refusal("the user has both a token and a username", "keep one")

    def current(self) -> Credential:
        own = self.own()
        if self._user.auth_provider:
            return own._replace(authorization=self._from_provider())
        return own if any(own) or not self._user.exec else self._from_plugin()

    def own(self) -> Credential:
        """The token and certificate that need no plugin."""
        user = self._user
        certificate = user.client_certificate_data or read_file(user.client_certificate)
        key = user.client_key_data or read_file(user.client_key)
        return Credential(self._authorization(), certificate and certificate + b"\n" + key)

    def was_refused(self, credential: Credential) -> bool:
        """Returns whether trying again may bring a new credential."""
        with self._mutex:
            if credential is self._issued:
                self._issued = None
        return self.current() != credential

    def _authorization(self) -> str:
        user = self._user
        if user.token_file:
            try:
                self._token = read_file(user.token_file).decode("latin-1").strip() or self._token
            except SettingsError:
                if not self._token:  # While the file is being replaced, keep the last token.
                    raise
            if not self._token:
                raise refusal(f"{one_line(user.token_file)} is empty", "put the token in it")
        if user.username:
            login = f"{user.username}:{user.password}"
            return "Basic " + b64encode(login.encode()).decode()
        return self._token and f"Bearer {self._token}"

    def _from_plugin(self) -> Credential:
        with self._mutex:
            if self._issued is None or time.time() >= self._expiry:
                issued = _run_plugin(self._user, self._server)
                pair = issued.client_certificate_data + "\n" + issued.client_key_data
                token, expiry = issued.token, issued.expiration_timestamp
                self._issued = Credential(token and f"Bearer {token}", pair.strip().encode())
                self._expiry = expiry.timestamp() if expiry else float("inf")
            return self._issued

    def _from_provider(self) -> str:
        """The official client knows how to renew these tokens."""
        with self._mutex:
            try:
                self._provider = self._provider or _provider(self._user.auth_provider)
                token: str | None = self._provider.get_api_key_with_prefix("BearerToken")
            except Exception:  # It raises anything from a KeyError on, and may quote a secret.
                token = None
        if not token:
            name = one_line(str(self._user.auth_provider.get("name")))
            fix = "log in again with kubectl, or use an exec plugin"
            raise refusal(f"the auth-provider {name} gave no token", fix)
        return token


def impersonation(user: User) -> urllib3.HTTPHeaderDict:
    pairs = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    pairs += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        pairs += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    # Header values go out as Latin-1, and the server reads them as UTF-8.
    headers = urllib3.HTTPHeaderDict([(k, v.encode().decode("latin-1")) for k, v in pairs if v])
    if headers and not user.as_user:
        raise refusal("the user has as-groups, as-uid or as-user-extra without as", "add it")
    return headers


def read_file(path: str) -> bytes:
    try:
        return Path(path).read_bytes() if path else b""
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "that is no path")
        raise refusal(f"cannot read {one_line(path)}: {cause}", "correct that path") from None


def _provider(entry: dict[str, Any]) -> Any:
    document = {
        "clusters": [{"name": "it", "cluster": {}}],
        "users": [{"name": "it", "user": {"auth-provider": entry}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    configuration = client.Configuration()
    config.load_kube_config_from_dict(document, "it", configuration, persist_config=False)
    return configuration


def _run_plugin(user: User, server: Server) -> _Issued:
    try:
        plugin = msgspec.convert(user.exec, _Plugin)
    except msgspec.ValidationError as error:
        raise refusal(f"the user's exec is not valid ({error})", "correct it") from None
    name = f"the exec plugin {one_line(plugin.command)}"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(server)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {variable.name: variable.value for variable in plugin.env or ()}
    try:
        done = subprocess.run(
            [plugin.command, *(plugin.args or ())],
            env=environment | {"KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode()},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if sys.stderr.isatty() else subprocess.PIPE,
            timeout=_PLUGIN_TIMEOUT,
        )
    except (OSError, ValueError) as error:
        fix = one_line(plugin.install_hint or "install it, or correct its command")
        raise refusal(f"cannot run {name}: {getattr(error, 'strerror', error)}", fix) from None
    except subprocess.TimeoutExpired:
        raise refusal(f"{name} took over {_PLUGIN_TIMEOUT}s", "log in with kubectl first") from None
    if done.returncode:
        words = one_line((done.stderr or b"").decode(errors="replace"))
        problem = f"{name} failed with status {done.returncode}" + (words and f": {words}")
        raise refusal(problem, "log in again, until kubectl works")
    try:
        issued = msgspec.json.decode(done.stdout, type=_Answer).status
    except (msgspec.DecodeError, ValueError):
        issued = _Issued()
    if not (issued.token or (issued.client_certificate_data and issued.client_key_data)):
        raise refusal(f"{name} printed no credential", "log in again, until kubectl works")
    return issued


def _cluster_info(server: Server) -> dict[str, object]:
    extras = (e.get("extension") for e in server.extensions if e.get("name") == _PLUGIN_EXTENSION)
    authority = server.certificate_authority_data or read_file(server.certificate_authority)
    info = {
        "server": server.server,
        "tls-server-name": server.tls_server_name,
        "insecure-skip-tls-verify": server.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": server.proxy_url,
        "config": next(extras, None),
    }
    return {key: value for key, value in info.items() if value}
