"""Kubeconfigs as people have them, and whom each one reaches as which user.

The same claims run against our client (tests/test_kubernetes.py) and against the real kubectl
(tests/e2e/test_kubectl.py). A subclass supplies the fixture `call`, which lists the nodes.
"""

import base64
import json
import os
import socket
import ssl
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

SECRET = "5ec2e7"
PLUGIN_VERSION = "client.authentication.k8s.io/v1"
AUTHORITY = trustme.CA()


def encoded(blob):
    return base64.b64encode(blob.bytes()).decode()


def authority_without_key_usage():
    """As MicroK8s makes it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=microk8s")
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return trustme.CA.from_pem(certificate.public_bytes(pem), secret)


class Recorder(BaseHTTPRequestHandler):
    """An API server that notes who called, and a proxy that notes where to."""

    def do_GET(self):
        caller = {
            name.lower(): ",".join(self.headers.get_all(name))
            for name in self.headers
            if name.lower().startswith(("authorization", "impersonate"))
        }
        if isinstance(self.connection, ssl.SSLSocket) and (peer := self.connection.getpeercert()):
            caller["certificate"] = peer["subjectAltName"][0][1]
        self.server.calls.append((self.server.name, caller))
        self.send_response(401 if "revoked" in caller.get("authorization", "") else 200)
        self.end_headers()
        self.wfile.write(b'{"metadata": {}, "items": []}')

    def do_CONNECT(self):
        self.server.calls.append((self.server.name, self.headers["Proxy-Authorization"]))
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.send_response(200)
            self.end_headers()
            threading.Thread(target=pump, args=(self.connection, far), daemon=True).start()
            pump(far, self.connection)

    def log_message(self, *_):
        pass


def pump(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def recording(name, calls, authority, host):
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.name, server.calls, server.handle_error = name, calls, lambda *_: None
        if authority:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert(host).configure_cert(tls)
            AUTHORITY.configure_trust(tls)
            tls.verify_mode = ssl.CERT_OPTIONAL
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"{'https' if authority else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


class Desk:
    """A person's kubeconfig files, and the servers that they name."""

    def __init__(self, directory, servers):
        self.directory = directory
        self.calls = []
        self._servers = servers

    def serve(self, name, authority=AUTHORITY, host="127.0.0.1"):
        return self._servers.enter_context(recording(name, self.calls, authority, host))

    def write(self, name="prod", user=None, cluster=None, *, entry=None, current=True):
        """A file with one context, whose parts are all called `entry`."""
        entry = entry or name
        server = {"certificate-authority-data": encoded(AUTHORITY.cert_pem)} | (cluster or {})
        server["server"] = server.get("server") or self.serve(name)
        config = {
            "current-context": entry if current else "",
            "clusters": [{"name": entry, "cluster": server}],
            "users": [{"name": entry, "user": {"token": name} if user is None else user}],
            "contexts": [{"name": entry, "context": {"cluster": entry, "user": entry}}],
        }
        (self.directory / name).write_text(yaml.safe_dump(config))
        return self.directory / name

    def plugin(self, status):
        """`status` is a Python expression, in which `runs` counts from 1."""
        script = self.directory / "plugin"
        script.write_text(
            f"#!{sys.executable} -S\n"
            "import json, os, sys\n"
            "with open(__file__ + '.runs', 'a') as tally: tally.write('.'); runs = tally.tell()\n"
            "info = json.loads(os.environ['KUBERNETES_EXEC_INFO'])\n"
            f"print(json.dumps(info | {{'status': {status}}}))\n"
        )
        script.chmod(0o755)
        return {"command": "./plugin", "apiVersion": PLUGIN_VERSION, "interactiveMode": "Never"}


def bearer(token):
    return {"authorization": f"Bearer {token}"}


class KubeconfigContract:
    """`call(KUBECONFIG, context=None)` returns the words of a refusal, or None."""

    @pytest.fixture
    def desk(self, tmp_path):
        with ExitStack() as servers:
            yield Desk(tmp_path, servers)

    @pytest.fixture
    def reach(self, desk, call):
        def reached(*files, **flags):
            assert call(os.pathsep.join(map(str, files)), **flags) is None
            return desk.calls[-1]

        return reached

    @pytest.fixture
    def refuse(self, desk, call):
        def refused(file, cause, **flags):
            words = call(str(file), **flags)
            assert (cause in words, SECRET in words, desk.calls) == (True, False, []), words

        return refused

    def test_the_first_file_s_current_context_wins(self, desk, reach):
        assert reach(desk.write("prod"), desk.write("staging")) == ("prod", bearer("prod"))

    @pytest.mark.parametrize(
        "retype",
        [
            lambda text: text + "---\n",
            lambda text: text + "---\ncurrent-context: other\n",
            lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
            lambda text: text.replace("current-context: ", "current-context:\t"),
        ],
        ids=["trailing dashes", "second document", "JSON with tabs", "tab after a colon"],
    )
    def test_a_file_may_be_typed_in_other_ways(self, desk, reach, retype):
        file = desk.write()
        file.write_text(retype(file.read_text()))
        assert reach(file) == ("prod", bearer("prod"))

    @pytest.mark.parametrize("name", ["2026-01-01", "2026-01-01T10:00:00Z", "12:30", "="])
    def test_a_name_that_looks_like_a_date_or_a_time_needs_no_quotes(self, desk, reach, name):
        file = desk.write(entry="NAME")
        file.write_text(file.read_text().replace("NAME", name))
        assert reach(file, context=name) == ("prod", bearer("prod"))

    @pytest.mark.parametrize("newline", ["\n", "\r\n"])
    def test_base64_may_be_wrapped(self, desk, reach, newline):
        wrapped = base64.encodebytes(AUTHORITY.cert_pem.bytes()).decode().replace("\n", newline)
        assert reach(desk.write(cluster={"certificate-authority-data": wrapped}))[0] == "prod"

    def test_the_first_file_with_a_name_wins(self, desk, reach):
        first = desk.write("prod", entry="default", current=False)
        assert reach(first, desk.write("staging", entry="default")) == ("prod", bearer("prod"))

    def test_missing_and_empty_files_and_an_empty_context_are_passed_over(self, desk, reach):
        files = desk.directory / "gone", "", os.devnull, desk.write("prod", current=False)
        assert reach(*files, desk.write("staging")) == ("staging", bearer("staging"))

    def test_a_named_context_wins(self, desk, reach):
        files = desk.write("prod"), desk.write("staging")
        assert reach(*files, context="staging") == ("staging", bearer("staging"))

    def test_a_context_that_is_not_there_is_refused(self, desk, refuse):
        refuse(desk.write(), "stagin", context="stagin")

    @pytest.mark.parametrize("user", [{}, {"token": "stale"}], ids=["alone", "beside a token"])
    def test_a_token_file_is_found_beside_the_kubeconfig_and_trimmed(self, desk, reach, user):
        (desk.directory / "token").write_text("filed\r\n")
        assert reach(desk.write(user=user | {"tokenFile": "token"}))[1] == bearer("filed")

    def test_a_missing_token_file_is_refused(self, desk, refuse):
        refuse(desk.write(user={"tokenFile": "gone"}), "gone")

    def test_another_user_is_impersonated(self, desk, reach):
        user = {"token": "t", "as": "zoe", "as-uid": "7", "as-groups": ["a", "b"]}
        user["as-user-extra"] = {"example.com/team": ["storage"]}
        assert reach(desk.write(user=user))[1] == bearer("t") | {
            "impersonate-user": "zoe",
            "impersonate-uid": "7",
            "impersonate-group": "a,b",
            "impersonate-extra-example.com%2fteam": "storage",
        }

    def test_groups_without_a_user_are_refused(self, desk, refuse):
        refuse(desk.write(user={"token": SECRET, "as-groups": ["a"]}), "groups")

    def test_a_password_is_sent(self, desk, reach):
        file = desk.write(user={"username": "a", "password": "b"})
        assert reach(file)[1] == {"authorization": "Basic YTpi"}

    def test_a_client_certificate_is_shown(self, desk, reach):
        pair = AUTHORITY.issue_cert("admin.example.com")
        pair.private_key_pem.write_to_path(desk.directory / "key")
        user = {"client-certificate-data": encoded(pair.cert_chain_pems[0]), "client-key": "key"}
        assert reach(desk.write(user=user))[1] == {"certificate": "admin.example.com"}

    def test_a_plugin_gets_its_arguments_variables_and_cluster(self, desk, reach):
        words = "sys.argv[1] + os.environ['WHO'] + info['spec']['cluster']['server'][:5]"
        plugin = desk.plugin(f"{{'token': {words}}}")
        plugin |= {
            "args": ["a"],
            "env": [{"name": "WHO", "value": "b"}],
            "provideClusterInfo": True,
        }
        assert reach(desk.write(user={"exec": plugin}))[1] == bearer("abhttps")

    def test_a_plugin_may_give_a_certificate(self, desk, reach):
        pair = AUTHORITY.issue_cert("plugin.example.com")
        status = {
            "clientCertificateData": pair.cert_chain_pems[0].bytes().decode(),
            "clientKeyData": pair.private_key_pem.bytes().decode(),
        }
        file = desk.write(user={"exec": desk.plugin(json.dumps(status))})
        assert reach(file)[1] == {"certificate": "plugin.example.com"}

    def test_a_token_wins_over_a_plugin(self, desk, reach):
        user = {"token": "own", "exec": desk.plugin("{'token': 'issued'}")}
        assert reach(desk.write(user=user))[1] == bearer("own")

    def test_a_plugin_that_fails_is_refused_in_its_own_words(self, desk, refuse):
        plugin = desk.plugin("sys.exit('your session has expired')")
        refuse(desk.write(user={"exec": plugin}), "your session has expired")

    def test_a_plugin_that_gives_nothing_is_refused(self, desk, refuse):
        refuse(desk.write(user={"exec": desk.plugin("{}")}), "exec plugin")

    def test_a_missing_plugin_is_refused_with_its_hint(self, desk, refuse):
        plugin = desk.plugin("{}") | {"command": "no-such-plugin", "installHint": "see the wiki"}
        refuse(desk.write(user={"exec": plugin}), "see the wiki")

    def test_an_oidc_provider_s_token_is_sent(self, desk, reach):
        claims = base64.urlsafe_b64encode(b'{"exp": 4000000000}').decode().rstrip("=")
        config = {
            "id-token": f"e30.{claims}.x",
            "client-id": "a",
            "idp-issuer-url": desk.serve("idp"),
        }
        file = desk.write(user={"auth-provider": {"name": "oidc", "config": config}})
        assert reach(file) == ("prod", bearer(config["id-token"]))

    def test_an_unknown_provider_is_refused(self, desk, refuse):
        refuse(desk.write(user={"auth-provider": {"name": "openstack"}}), "openstack")

    def test_no_token_travels_in_the_clear(self, desk, reach):
        assert reach(desk.write(cluster={"server": desk.serve("plain", None)})) == ("plain", {})

    def test_a_proxy_is_used_with_its_login(self, desk, reach):
        proxy = desk.serve("proxy", None).replace("//", "//a:b@")
        assert reach(desk.write(cluster={"proxy-url": proxy})) == ("prod", bearer("prod"))
        assert desk.calls[0] == ("proxy", "Basic YTpi")

    def test_a_proxy_variable_does_not_apply_to_loopback(self, desk, reach, monkeypatch):
        monkeypatch.setenv("HTTPS_PROXY", desk.serve("proxy", None))
        assert [reach(desk.write())] == desk.calls[:1]

    def test_another_server_name_is_verified(self, desk, reach):
        server = desk.serve("named", host="k8s.example.com")
        file = desk.write(cluster={"server": server, "tls-server-name": "k8s.example.com"})
        assert reach(file)[0] == "named"

    def test_a_certificate_for_another_name_is_refused(self, desk, refuse):
        server = desk.serve("named", host="k8s.example.com")
        refuse(desk.write(cluster={"server": server}), "certificate")

    @pytest.mark.parametrize("make", [authority_without_key_usage, AUTHORITY.create_child_ca])
    def test_a_ca_needs_no_key_usage_and_no_root(self, desk, reach, make):
        authority = make()
        cluster = {"certificate-authority-data": encoded(authority.cert_pem)}
        assert (
            reach(desk.write(cluster=cluster | {"server": desk.serve("it", authority)}))[0] == "it"
        )

    def test_verification_can_be_turned_off(self, desk, reach):
        cluster = {"certificate-authority-data": None, "insecure-skip-tls-verify": True}
        file = desk.write(cluster=cluster | {"server": desk.serve("odd", trustme.CA())})
        assert reach(file)[0] == "odd"

    def test_a_ca_beside_no_verification_is_refused(self, desk, refuse):
        refuse(desk.write(cluster={"insecure-skip-tls-verify": True}), "insecure")
