import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import yaml

from simulator import Simulator, scenario
from tests.simulator.conftest import VM, Client


def test_a_new_world_is_served_over_the_same_connection(sim, pve):
    pve.get("/version")
    sim.proxmox.fail(500)
    sim.load(scenario("hidden-ghost"))
    assert pve.pending()["scsi3"]["delete"] == 1
    assert sim.proxmox.connection_count == 0
    assert [(r.path, r.status) for r in sim.proxmox.log] == [(f"/api2/json{VM}/pending", 200)]


def test_a_fault_applies_to_matching_requests_once_or_until_cleared(sim, pve):
    sim.fail(596, "Broken pipe", path="/version$", once=True)
    assert pve.get("/nodes").ok
    assert [pve.get("/version").reason for _ in range(2)] == ["Broken pipe", "OK"]
    with sim.proxmox.no_data(method="GET"):
        assert [pve.get("/version").json() for _ in range(2)] == [{}, {}]
    assert "data" in pve.get("/version").json()


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("not_json", requests.JSONDecodeError),
        ("truncate", requests.exceptions.ChunkedEncodingError),
        ("drop", requests.ConnectionError),
        ("hang", requests.ReadTimeout),
    ],
)
@pytest.mark.parametrize("api", ["pve", "kube"])
def test_network_faults_reach_the_client_of_either_api(request, sim, api, fault, error):
    client = request.getfixturevalue(api)
    client.get("/version")
    getattr(sim, fault)()
    with pytest.raises(error):
        client.send("GET", "/version", timeout=0.1 if fault == "hang" else 5).json()


@pytest.mark.parametrize("after", [False, True])
def test_a_connection_drops_before_or_after_the_effect(world, sim, pve, after):
    ghost = world.leave_ghost("worker-1")
    sim.proxmox.drop(after=after)
    with pytest.raises(requests.ConnectionError):
        pve.delete(ghost.slot)
    assert ghost.present != after


def test_a_hung_request_carries_on_once_released(sim, pve):
    with ThreadPoolExecutor() as pool:
        with sim.hang() as hook:
            reply = pool.submit(pve.get, "/version")
            assert hook.reached.wait(5)
            assert not reply.done()
        assert reply.result().ok


def test_a_hanging_host_does_not_take_the_others_with_it(world, sim, pve):
    sim.proxmox.throttle(0, workers=1)
    world.region().hosts["pve1"].hanging = True
    with pytest.raises(requests.ReadTimeout):
        pve.send("GET", f"{VM}/pending", timeout=0.2)
    assert pve.data("/nodes/pve2/qemu") == []


def test_a_hook_may_call_the_simulator(world, sim, pve, admin):
    slot = world.leave_ghost("worker-1").slot
    sim.proxmox.before(lambda _: admin.delete(slot), method="PUT", once=True)
    assert pve.delete(slot, digest=pve.digest()).reason.startswith("checksum mismatch")
    assert [request.params["delete"] for request in sim.proxmox.writes()] == [slot, slot]
    assert sim.proxmox.peak_concurrency == 2


def test_a_broken_hook_fails_the_test(tmp_path):
    def run():
        with Simulator() as sim:
            ca_file = str(sim.write_config(tmp_path).with_name("ca.pem"))
            sim.before(lambda _: 1 / 0)
            Client(sim.proxmox.url, ca_file, None).get("/version")

    with pytest.raises(ZeroDivisionError):
        run()


def test_workers_bound_the_rate_of_requests(sim, pve):
    sim.proxmox.throttle(0.05, workers=2)
    start = time.monotonic()
    with ThreadPoolExecutor(6) as pool:
        assert all(reply.ok for reply in pool.map(pve.get, ["/version"] * 6))
    assert time.monotonic() - start >= 0.15


def test_an_endpoint_restarts_on_its_port(sim, kube):
    sim.kubernetes.stop()
    with pytest.raises(requests.ConnectionError):
        kube.get("/version")
    sim.kubernetes.start()
    assert kube.get("/version").ok


def command(directory, *arguments):
    return [sys.executable, "-m", "simulator", "--state-dir", directory, *arguments]


def test_the_command_serves_a_scenario_until_sigterm(tmp_path):
    arguments = command(tmp_path, "--scenario", "everything")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Serving") for line in process.stdout)
            region = yaml.safe_load((tmp_path / "config.yaml").read_text())["clusters"][1]
            token = f"PVEAPIToken={region['token_id']}={region['token_secret']}"
            client = Client(region["url"], str(tmp_path / region["ca_file"]), token)
            assert client.pending()["name"] == {"value": "edge-1"}
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


def test_the_command_says_why_it_cannot_start(sim, tmp_path):
    def refusal(*arguments):
        done = subprocess.run(command(tmp_path, *arguments), capture_output=True, timeout=30)
        return done.returncode, done.stderr.decode()

    status, message = refusal("--scenario", "nonsense")
    assert (status, "crowded-vm" in message) == (2, True)
    status, message = refusal("--scenario", "healthy", "--proxmox-port", str(sim.proxmox.port))
    assert (status, message.startswith("simulator: cannot serve on 127.0.0.1")) == (1, True)
