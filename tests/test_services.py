"""Both services as processes: flags, exit statuses, TLS and a clean stop."""

import json
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
import requests
import trustme

from csi_ghost import __version__
from csi_ghost.serving.app import build_app
from tests.e2e.stack.waiting import eventually
from tests.lab import HOUR

both = pytest.mark.parametrize("service", ["exporter", "remediator"])


def command(service, *flags):
    return [sys.executable, "-m", f"{service}.main", "--web.listen-address=127.0.0.1:0", *flags]


@contextmanager
def running(service, config, descriptors=None):
    flags = f"--config.file={config}", "--log.format=json"
    limited = ["sh", "-c", f'ulimit -n {descriptors}; exec "$@"', "-"] if descriptors else []
    with subprocess.Popen(
        [*limited, *command(service, *flags)], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            events = map(json.loads, process.stderr)
            yield process, next(e["address"] for e in events if e["event"] == "listening")
        finally:
            process.kill()


@both
def test_it_serves_over_tls_gets_ready_and_stops_cleanly(lab, service):
    lab.load("healthy")
    authority, pair = trustme.CA(), lab.directory / "pair.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
    config = lab.config(web={"tls_cert_file": str(pair), "tls_key_file": str(pair)})
    with running(service, config) as (process, address), authority.cert_pem.tempfile() as ca:
        eventually(lambda: requests.get(f"https://{address}/-/ready", verify=ca).ok, "it is ready")
        assert requests.get(f"https://{address}/-/healthy", verify=ca).ok
        assert __version__ in requests.get(f"https://{address}/metrics", verify=ca).text
        process.terminate()
        assert process.wait(20) == 0
        assert json.loads(process.stderr.readlines()[-1])["event"] == "stopped"


def test_the_exporter_answers_and_stops_while_proxmox_hangs(lab):
    hang = lab.sim.proxmox.hang()
    with running("exporter", lab.config()) as (process, address):
        assert hang.reached.wait(20)
        assert "csi_ghost_data_stale 1.0" in requests.get(f"http://{address}/metrics").text
        process.terminate()
        assert process.wait(20) == 0


def test_the_remediator_finishes_its_detach_before_it_stops(lab):
    world = lab.load("hidden-ghost")
    lab.remediator().alert()
    rules = {"dry_run": False, "allow_unauthenticated": True, "confirm_after": 0}
    hang = lab.sim.hang(method="PUT")
    with running("remediator", lab.config(remediator=rules)) as (process, _):
        assert hang.reached.wait(30)
        process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        hang.clear()
        assert process.wait(20) == 0
    assert (lab.ledger["attempts"][0]["outcome"], world.fences()) == ("detached", [])


@both
def test_bad_settings_exit_2_and_name_the_key(lab, service):
    config = lab.config(exporter={"refresh_interval": "often"})
    done = subprocess.run(
        command(service, f"--config.file={config}"), capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "exporter.refresh_interval: must be a duration" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_port_that_is_taken_exits_2(lab):
    flags = f"--config.file={lab.config()}", f"--web.listen-address={lab.sim.proxmox.address}"
    done = subprocess.run(command("exporter", *flags), capture_output=True, text=True)
    assert (done.returncode, "--web.listen-address" in done.stderr) == (2, True)


def test_a_flag_with_two_values_exits_2():
    flags = "--log.level=info", "--log.level=debug"
    done = subprocess.run(command("exporter", *flags), capture_output=True, text=True)
    assert (done.returncode, "--log.level is given twice" in done.stderr) == (2, True)


@pytest.fixture
def in_process(lab, service):
    lab.load("hidden-ghost")
    return lab.exporter() if service == "exporter" else lab.remediator().alert().service


@both
async def test_a_stuck_loop_is_not_healthy(lab, in_process, aiohttp_client):
    client, hang = await aiohttp_client(build_app(in_process)), lab.sim.proxmox.hang()
    in_process.loop.start()
    assert hang.reached.wait(20)
    assert (await client.get("/-/healthy")).status == 200
    lab.clock.sleep(HOUR)
    reply = await client.get("/-/healthy")
    assert (reply.status, "stuck" in await reply.text()) == (503, True)
    in_process.loop.beat()
    assert (await client.get("/-/healthy")).status == 200


@both
@pytest.mark.parametrize(
    ("accepted", "encoding"), [("gzip, br", "gzip"), ("identity", None), ("gzip;q=0", None)]
)
async def test_metrics_are_compressed_on_request(in_process, aiohttp_client, accepted, encoding):
    client = await aiohttp_client(build_app(in_process))
    reply = await client.get("/metrics", headers={"Accept-Encoding": accepted})
    assert reply.headers.get("Content-Encoding") == encoding
    assert "csi_ghost_build_info" in await reply.text()


def connect(sockets, address, first_words):
    host, _, port = address.partition(":")
    client = sockets.enter_context(socket.create_connection((host, int(port)), timeout=30))
    client.sendall(first_words)
    return client


def test_a_flood_of_deliveries_is_turned_away_before_its_bodies_are_read(lab):
    lab.load("healthy")
    alerts = [
        {
            "status": "firing",
            "labels": {"alertname": "CsiGhostDisk", "vmid": "201", "note": "x" * 600},
        }
    ] * 1000
    body = json.dumps({"alerts": alerts}).encode()
    head = b"POST /webhook HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body)
    with running("remediator", lab.config()) as (process, address), ExitStack() as sockets:
        clients = [connect(sockets, address, head) for _ in range(400)]
        refusals = [client.recv(12) for client in clients[30:]]
        assert set(refusals) == {b"HTTP/1.1 503"}
        assert requests.get(f"http://{address}/-/healthy").ok
        clients[0].sendall(body)
        assert clients[0].recv(12) == b"HTTP/1.1 202"
        sockets.close()
        eventually(lambda: requests.post(f"http://{address}/webhook", body).ok, "there is room")
        process.terminate()
        assert len(process.stderr.readlines()) < 100


def test_clients_that_stall_in_their_headers_neither_block_health_checks_nor_stay(lab):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(most[0], 2048), most[1]))
    lab.load("healthy")
    with running("exporter", lab.config(), 1024) as (process, address), ExitStack() as sockets:
        stalled = [connect(sockets, address, b"GET /metrics HTTP/1.1\r\nHo") for _ in range(1050)]
        assert requests.get(f"http://{address}/-/healthy", timeout=5).ok
        eventually(lambda: requests.get(f"http://{address}/-/ready").ok, "it reads both APIs")
        assert stalled[-1].recv(1) == b""
        process.terminate()
        assert len(process.stderr.readlines()) < 50
