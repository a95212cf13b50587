"""Both services as processes: flags, exit statuses, TLS and a clean stop."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest
import requests
import trustme

from csi_ghost import __version__
from tests.e2e.stack.waiting import eventually

both = pytest.mark.parametrize("service", ["exporter", "remediator"])


def command(service, *flags):
    return [sys.executable, "-m", f"{service}.main", "--web.listen-address=127.0.0.1:0", *flags]


@contextmanager
def running(service, config):
    flags = f"--config.file={config}", "--log.format=json"
    with subprocess.Popen(command(service, *flags), stderr=subprocess.PIPE, text=True) as process:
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
