"""Reaches the API server that kubectl would reach, as the same user, or refuses and says why."""

import ipaddress
import os
import ssl
import tempfile
import threading
import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

import urllib3
from kubernetes.client.rest import should_bypass_proxies
from kubernetes.config import incluster_config
from urllib3.util import Url

from csi_ghost import __version__
from csi_ghost.errors import ApiError, SettingsError
from csi_ghost.kube.auth.credentials import Credential, Credentials, impersonation, read_file
from csi_ghost.kube.auth.kubeconfig import Server, Target, User, find_target, refusal
from csi_ghost.settings import KubernetesSettings

# Every watch keeps one connection open.
_CONNECTIONS = 48


class Access:
    """Creating it makes no call and runs no plugin."""

    def __init__(self, settings: KubernetesSettings) -> None:
        target = _target(settings)
        self._url = _server_url(target)
        self.server = self._url.url.rstrip("/")
        self.context = target.context
        self._settings = target.server
        self._timeout = settings.timeout
        self._headers = impersonation(target.user)
        self._headers.update({"User-Agent": f"csi-ghost/{__version__}"})
        self._is_secure = self._url.scheme == "https"
        # Like kubectl, we send no credentials in the clear.
        self._credentials = Credentials(target if self._is_secure else target._replace(user=User()))
        self._key_pair = self._credentials.own().key_pair
        self._pool = self._connect(self._key_pair)
        self._mutex = threading.Lock()

    def send(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None, streams: bool
    ) -> urllib3.HTTPResponse:
        """With `streams`, the reply's body is left unread."""
        try:
            credential = self._credentials.current()
            response = self._send(credential, method, path, headers, body, streams)
            if response.status == 401 and self._credentials.was_refused(credential):
                response.drain_conn()
                return self._send(self._credentials.current(), method, path, headers, body, streams)
        except SettingsError as error:
            raise ApiError(error.problem, 401, fix=error.fix, was_sent=False) from None
        except urllib3.exceptions.TimeoutError:
            # This connection timed out, so the idle ones are probably dead too.
            self._pool.clear()
            raise
        return response

    def close(self) -> None:
        self._pool.clear()

    def _send(
        self,
        credential: Credential,
        method: str,
        path: str,
        extra: Mapping[str, str],
        body: bytes | None,
        streams: bool,
    ) -> urllib3.HTTPResponse:
        headers = self._headers | extra
        if self._settings.disable_compression:
            headers.discard("Accept-Encoding")
        if token := credential.authorization:
            if not (token.isascii() and token.isprintable()):
                raise refusal("the token is not valid in a header", "remove any line break from it")
            headers["Authorization"] = token
        with self._mutex:
            if credential.key_pair != self._key_pair:
                self._pool, self._key_pair = self._connect(credential.key_pair), credential.key_pair
        response = self._pool.urlopen(
            method,
            self.server + path,
            body=body,
            headers=headers,
            timeout=self._timeout,
            redirect=False,
            preload_content=not streams,
        )
        return cast(urllib3.HTTPResponse, response)

    def _connect(self, key_pair: bytes) -> urllib3.PoolManager:
        options: dict[str, Any] = {"maxsize": _CONNECTIONS, "retries": False}
        if self._is_secure:
            context = _tls(self._settings, key_pair)
            options |= {"ssl_context": context, "cert_reqs": context.verify_mode}
            if self._settings.tls_server_name:
                options["server_hostname"] = self._settings.tls_server_name
        proxy = self._settings.proxy_url or _proxy_of_environment(self._url)
        return _through(proxy, options) if proxy else urllib3.PoolManager(**options)


def _target(settings: KubernetesSettings) -> Target:
    """A pod's service account is used only if no kubeconfig has a context."""
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}", "") for part in ("HOST", "PORT"))
    token_file = incluster_config.SERVICE_TOKEN_FILENAME
    has_account = bool(host and port) and Path(token_file).exists()
    required = settings.kubeconfig is not None or not has_account
    if target := find_target(settings.kubeconfig, settings.context, os.environ, required=required):
        return target
    url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Target(
        "", Server(url, incluster_config.SERVICE_CERT_FILENAME), User(token_file=token_file)
    )


def _server_url(target: Target) -> Url:
    server, user = target.server, target.user
    hints_at_tls = (
        server.certificate_authority
        or server.certificate_authority_data
        or server.insecure_skip_tls_verify
        or user.client_certificate
        or user.client_certificate_data
    )
    url = _parse(server.server, "https" if hints_at_tls else "http")
    if url is None or url.scheme not in ("http", "https") or url.auth:
        raise refusal("the cluster's server is no URL", "write it as https://k8s.example.com:6443")
    return url._replace(query=None, fragment=None)


def _parse(text: str, scheme: str) -> Url | None:
    try:
        url = urllib3.util.parse_url(text if "://" in text else f"{scheme}://{text}")
    except ValueError:
        return None
    return url if url.host else None


def _tls(server: Server, key_pair: bytes) -> ssl.SSLContext:
    authority = server.certificate_authority_data or read_file(server.certificate_authority)
    if authority and server.insecure_skip_tls_verify:
        raise refusal("the cluster has both a CA and insecure-skip-tls-verify", "keep one")
    try:
        if server.certificate_authority and not authority:
            raise ValueError("an empty file must not mean the system's CAs")
        context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    except (ssl.SSLError, ValueError):
        fix = "fetch the kubeconfig again"
        raise refusal("the cluster's certificate-authority is no PEM certificate", fix) from None
    # As in Go: a CA needs no keyUsage, which MicroK8s' lacks, and need not be a root.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if server.insecure_skip_tls_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
    if key_pair:
        try:
            with tempfile.NamedTemporaryFile(buffering=0) as file:  # OpenSSL takes only a path.
                file.write(key_pair)
                context.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            problem = "the user's client certificate and key are no PEM pair"
            raise refusal(problem, "fetch the kubeconfig again") from None
        except OSError as error:
            problem = f"a client certificate needs a temporary file: {error.strerror}"
            raise refusal(problem, "set TMPDIR to a folder that can be written to") from None
    return context


def _proxy_of_environment(url: Url) -> str:
    def variable(name: str) -> str:
        return os.environ.get(name.upper()) or os.environ.get(name, "")

    try:
        is_local = ipaddress.ip_address(str(url.host).strip("[]")).is_loopback
    except ValueError:
        is_local = url.host == "localhost"
    if is_local or should_bypass_proxies(url.url, variable("no_proxy").replace("*.", ".")):
        return ""
    return variable(f"{url.scheme}_proxy")


def _through(proxy: str, options: Mapping[str, Any]) -> urllib3.PoolManager:
    url = _parse(proxy, "http")
    if url is None or url.scheme not in ("http", "https", "socks5", "socks5h"):
        fix = "start it with http://, https:// or socks5://"
        raise refusal("proxy-url or HTTPS_PROXY is no proxy's URL", fix)
    if url.scheme in ("http", "https"):
        login = urllib3.make_headers(proxy_basic_auth=unquote(url.auth or "") or None)
        return urllib3.ProxyManager(url._replace(auth=None).url, proxy_headers=login, **options)
    if find_spec("socks") is None:
        raise refusal("a socks5 proxy needs the package PySocks", "pip install pysocks")
    from urllib3.contrib.socks import SOCKSProxyManager

    # kubectl leaves it to the proxy to look the name up.
    return SOCKSProxyManager(url._replace(scheme="socks5h").url, **options)
