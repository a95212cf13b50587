"""Finding the API server, calling it, and what is said when that goes wrong."""

import base64
import os
from contextlib import ExitStack, closing

import pytest
import trustme
import yaml
from kubernetes.config import incluster_config

from csi_ghost.errors import ApiError, SettingsError
from csi_ghost.kube.lists import read_fences, read_volumes
from csi_ghost.kube.reader import KubeReader
from csi_ghost.kube.writer import Kube
from csi_ghost.permissions import CONFIG_MAPS, NODES, Right
from csi_ghost.settings import KubernetesSettings
from simulator import Reply
from tests.contract.kubeconfigs import AUTHORITY, SECRET, KubeconfigContract, bearer
from tests.lab import HOUR, SkewedClock

NOTE = {"metadata": {"name": "note"}}


@pytest.fixture
def scan_with(lab, ghostctl):
    def scan(change):
        lab.load("healthy")
        config, path = lab.config(), lab.directory / "kubeconfig"
        kubeconfig = yaml.safe_load(path.read_text())
        text = change(kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]["user"])
        path.write_text(text or yaml.safe_dump(kubeconfig))
        result = ghostctl("scan", "-c", config)
        assert not result.says("5ec2e7")
        return result

    return scan


def _other_authority(cluster, _user):
    cluster["certificate-authority-data"] = base64.b64encode(trustme.CA().cert_pem.bytes()).decode()


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        (lambda _, user: user.update(token="5ec2e7"), 3, "renew the credentials"),
        (lambda _, user: user.update(token="5ec2e7\n"), 3, "remove any line break"),
        (_other_authority, 3, "CERTIFICATE_VERIFY_FAILED"),
        (lambda *_: "users: [{token: '5ec2e7", 2, "kubernetes.kubeconfig: cannot load"),
    ],
    ids=["wrong token", "line break", "untrusted", "not YAML"],
)
def test_a_bad_kubeconfig_names_the_cause_and_not_the_token(scan_with, change, status, words):
    result = scan_with(change)
    assert (result.status, result.says(words)) == (status, True)


@pytest.fixture
def connect():
    with ExitStack() as clients:
        yield lambda *args, kind=Kube: clients.enter_context(closing(kind(*args)))


class TestOurClient(KubeconfigContract):
    @pytest.fixture
    def call(self, connect, monkeypatch):
        def list_once(files, context=None):
            monkeypatch.setenv("KUBECONFIG", files)
            try:
                read_fences(connect(KubernetesSettings(context=context)))
            except (SettingsError, ApiError) as error:
                return str(error)
            return None

        return list_once

    def test_a_token_file_is_read_again_and_outlives_its_replacement(self, desk, connect):
        token = desk.directory / "token"
        token.write_text("first")
        kube = connect(KubernetesSettings(desk.write(user={"tokenFile": "token"})))
        for change in (lambda: None, lambda: token.write_text("second\n"), token.unlink):
            change()
            read_fences(kube)
        assert [who for _, who in desk.calls] == [bearer(t) for t in ("first", "second", "second")]

    @pytest.mark.parametrize(
        ("status", "sent"),
        [
            ("{'token': str(runs)}", ["1", "1"]),
            ("{'token': 'revoked' if runs == 1 else str(runs)}", ["revoked", "2", "2"]),
            ("{'token': str(runs), 'expirationTimestamp': '2020-01-01T00:00:00Z'}", ["1", "2"]),
        ],
        ids=["kept", "refused", "expired"],
    )
    def test_a_plugin_runs_again_only_when_its_token_is_spent(self, desk, connect, status, sent):
        kube = connect(KubernetesSettings(desk.write(user={"exec": desk.plugin(status)})))
        assert not (desk.directory / "plugin.runs").exists()
        read_fences(kube)
        read_fences(kube)
        assert [who for _, who in desk.calls] == [bearer(token) for token in sent]

    def test_a_socks_proxy_is_refused_without_its_package(self, desk, refuse):
        proxy = desk.serve("proxy", None).replace("http://", f"socks5://a:{SECRET}@")
        refuse(desk.write(cluster={"proxy-url": proxy}), "pip install pysocks")

    @pytest.mark.parametrize(
        ("part", "cause"),
        [
            ({"cluster": {"server": "https://"}}, "server is no URL"),
            ({"cluster": {"certificate-authority-data": "AAAA"}}, "no PEM certificate"),
            ({"cluster": {"proxy-url": "ftp://127.0.0.1"}}, "no proxy's URL"),
            ({"user": {"token": [SECRET]}}, "the user prod is not valid"),
            ({"user": {"client-certificate-data": "AAAA"}}, "no PEM pair"),
            ({"user": {"exec": {"args": [SECRET]}}}, "exec is not valid"),
            ({"user": {"as": "a\nb"}}, "not valid in a header"),
            ({"current": False}, "no current context"),
        ],
    )
    def test_a_broken_part_is_named(self, desk, refuse, part, cause):
        refuse(desk.write(**part), cause)

    def test_a_kubeconfig_wins_over_a_pod_s_account(self, desk, reach, monkeypatch):
        pod = desk.serve("pod").removeprefix("https://").split(":")
        for part, value in zip(("HOST", "PORT"), pod, strict=True):
            monkeypatch.setenv(f"KUBERNETES_SERVICE_{part}", value)
        for name, text in (("TOKEN", b"account\n"), ("CERT", AUTHORITY.cert_pem.bytes())):
            (desk.directory / name).write_bytes(text)
            monkeypatch.setattr(
                incluster_config, f"SERVICE_{name}_FILENAME", str(desk.directory / name)
            )
        assert reach(os.devnull) == ("pod", bearer("account"))
        assert reach(desk.write()) == ("prod", bearer("prod"))

    def test_a_command_names_the_first_file_s_server(self, desk, ghostctl):
        first = desk.serve("prod")
        files = desk.write("prod", cluster={"server": first}), desk.write("staging")
        assert ghostctl(
            "pause", "--for=1h", "--reason=a", KUBECONFIG=os.pathsep.join(map(str, files))
        ).says(first)
        assert {server for server, _ in desk.calls} == {"prod"}


@pytest.fixture
def kube(lab, connect):
    lab.load("healthy")
    return connect(lab.settings().kubernetes, lab.clock)


def test_a_write_that_is_asked_to_come_back_later_does(lab, kube):
    lab.sim.kubernetes.answer(Reply.too_many_requests(7), once=True)
    kube.create(CONFIG_MAPS, NOTE, "default")
    first, second = lab.sim.kubernetes.writes()
    assert (second.time - first.time, second.status) == (7, 201)


@pytest.mark.parametrize(("retry_after", "tries"), [(1, 6), (20, 2), (HOUR, 1), ("soon", 6)])
def test_patience_with_an_overloaded_server_ends(lab, kube, retry_after, tries):
    lab.sim.kubernetes.answer(Reply.too_many_requests(retry_after))
    with pytest.raises(ApiError, match="overloaded") as error:
        read_fences(kube)
    assert (error.value.status, lab.sim.kubernetes.request_count) == (429, tries)


def test_a_write_says_whether_it_can_have_arrived(lab, kube):
    def was_sent():
        with pytest.raises(ApiError) as error:
            kube.create(CONFIG_MAPS, NOTE, "default")
        return error.value.was_sent

    lab.sim.kubernetes.drop(after=True)
    assert was_sent()
    lab.sim.kubernetes.stop()
    assert not was_sent()


def test_long_lists_come_compressed(lab, kube):
    before = len(read_volumes(kube))
    for _ in range(400):
        lab.world.create_volume()
    lab.sim.kubernetes.clear_log()
    assert len(read_volumes(kube, 1000)) == before + 400
    assert lab.sim.kubernetes.bytes_sent < 64 * 1024


def test_a_reader_cannot_write(lab, connect):
    reader = connect(lab.settings().kubernetes, kind=KubeReader)
    with pytest.raises(TypeError, match="only reads"):
        Kube.create(reader, CONFIG_MAPS, NOTE, "default")
    assert reader.allows(Right("list", NODES))
    assert lab.sim.kubernetes.writes() == []


@pytest.mark.parametrize("skew", [-24 * HOUR, 16 * 60, HOUR])
def test_time_is_the_api_server_s_whatever_the_local_clock_does(lab, connect, capsys, skew):
    local = SkewedClock(lab.clock, skew)
    kube = connect(lab.settings().kubernetes, local)
    for _ in range(2):
        read_fences(kube)
    assert kube.clock.skew == pytest.approx(skew, abs=1)
    assert capsys.readouterr().err.count("differs from the API server") == 1
    local.skew = -skew
    lab.clock.sleep(100)
    assert kube.clock.now() == pytest.approx(lab.clock.now(), abs=1)


def test_a_gateway_s_error_page_does_not_set_the_time(lab, kube):
    lab.sim.kubernetes.answer(Reply(502, headers=(("Date", "Mon, 01 Jan 2001 00:00:00 GMT"),)))
    with pytest.raises(ApiError):
        read_fences(kube)
    assert kube.clock.skew == 0
