import pytest
import requests

from simulator import ADMINISTRATOR, DETACH_TOKEN, Simulator, World

VM = "/nodes/pve1/qemu/201"


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


class Client:
    """Plain requests, so that nothing here leans on the product's own client."""

    def __init__(self, url, ca_file, authorization):
        self.url = url
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify = ca_file
        self.session.headers["Authorization"] = authorization

    def send(self, method, path, timeout=5, **options):
        return self.session.request(method, self.url + path, timeout=timeout, **options)

    def get(self, path, /, **query):
        return self.send("GET", path, params=query)

    def data(self, path, /, **query):
        reply = self.get(path, **query)
        reply.raise_for_status()
        return reply.json()["data"]

    def pending(self):
        return {row.pop("key"): row for row in self.data(f"{VM}/pending")}

    def digest(self):
        return self.pending()["digest"]["value"]

    def blockstat(self):
        return self.data(f"{VM}/status/current").get("blockstat")

    def delete(self, key, **form):
        return self.send("PUT", f"{VM}/config", data={"delete": key, **form})


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def world(clock):
    world = World(clock)
    world.add_node("worker-1", 201)
    return world


@pytest.fixture
def vm(world):
    return world.vm(201)


@pytest.fixture
def sim(world):
    with Simulator(world) as sim:
        yield sim


@pytest.fixture
def connect(sim, tmp_path):
    ca_file = str(sim.write_config(tmp_path).with_name("ca.pem"))
    clients = []

    def connect(endpoint, authorization):
        clients.append(Client(endpoint.url, ca_file, authorization))
        return clients[-1]

    yield connect
    for client in clients:
        client.session.close()


@pytest.fixture
def pve(sim, connect):
    return connect(sim.proxmox, f"PVEAPIToken={DETACH_TOKEN}={sim.secret()}")


@pytest.fixture
def admin(sim, world, connect):
    account = world.region().add_account("admin@pve!all", ADMINISTRATOR)
    return connect(sim.proxmox, account.authorization)


@pytest.fixture
def kube(sim, world, connect):
    return connect(sim.kubernetes, f"Bearer {world.kubernetes.token}")
