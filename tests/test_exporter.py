"""The exporter's routes, and that nothing unknown is ever exported as zero."""

import os
from pathlib import Path

import pytest

from csi_ghost.reading import Reader
from csi_ghost.serving.app import build_app
from exporter.refresher import Refresher
from simulator import DETACH_TOKEN, READ_TOKEN, Reply, fleet
from tests.lab import Scrape

GOLDEN = Path(__file__).with_name("everything.prom")
VARYING = ("process_", "_seconds", "build_info")


def refreshed(exporter):
    exporter.refresher.refresh()
    return Scrape(exporter.metrics())


def vms_with(scrape, name):
    return sorted(sample.labels["k8s_node"] for sample in scrape.select(name))


async def test_the_scrape_of_the_rich_scenario_is_the_reviewed_one(lab, aiohttp_client):
    """After a change that is meant, run this with UPDATE_GOLDEN=1 and read the diff."""
    lab.load("everything")
    exporter = lab.exporter()
    exporter.refresher.refresh()
    response = await (await aiohttp_client(build_app(exporter))).get("/metrics")
    lines = (await response.text()).splitlines(keepends=True)
    text = "".join(line for line in lines if not any(word in line for word in VARYING))
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(text)
    assert text == GOLDEN.read_text()


def test_it_needs_only_the_read_token_and_writes_nothing(lab):
    lab.load("crowded-vm")
    assert (
        refreshed(lab.exporter(lab.settings(token=READ_TOKEN))).value("vm_ghost_disks", vmid=201)
        == 10
    )
    assert [write for endpoint in lab.sim.endpoints for write in endpoint.writes()] == []


BAD_REPLIES = {
    "html": Reply(body=b"<html>Please sign in</html>"),
    "no data": Reply.of({}),
    "null": Reply.of({"data": None}),
    "empty": Reply.of({"data": []}),
    "the plain config": Reply.of({"data": {"digest": "abc"}}),
    "wrong rows": Reply.of({"data": [{"name": "scsi1"}]}),
    "nested": Reply(body=b'{"x":' + b"[" * 100_000),
    "truncated": Reply(body=b'{"data": [{"key": "digest", "value": "a"}]}', delivery="truncated"),
    "redirect": Reply(302),
    "not modified": Reply(304),
    "401": Reply(401),
    "595": Reply(595),
    "dropped": Reply(delivery="dropped"),
}


@pytest.mark.parametrize("reply", BAD_REPLIES.values(), ids=BAD_REPLIES)
@pytest.mark.parametrize(
    ("path", "down", "source"),
    [
        ("/201/pending", ["worker-1"], None),
        ("/cluster/resources", ["worker-1", "worker-2", "worker-3"], "proxmox"),
        ("/volumeattachments", ["worker-1", "worker-2", "worker-3"], "kubernetes"),
        ("/persistentvolumes", ["worker-1", "worker-2", "worker-3"], "kubernetes"),
    ],
    ids=["vm", "listing", "attachments", "volumes"],
)
def test_a_bad_reply_is_unknown_never_zero_and_never_a_ghost(lab, path, down, source, reply):
    lab.load("hidden-ghost")
    exporter = lab.exporter()
    refreshed(exporter)
    with lab.sim.answer(reply, path=path):
        scrape = refreshed(exporter)
    assert [s.labels["k8s_node"] for s in scrape.select("vm_up") if not s.value] == down
    assert set(vms_with(scrape, "vm_ghost_disks")).isdisjoint(down)
    assert len(scrape.select("vm_ghost_disks")) == 3 - len(down)
    assert scrape.select("disk") == scrape.select("finding") == []
    assert [s.labels["source"] for s in scrape.select("source_up") if not s.value] == [
        source
    ] * bool(source)
    assert vms_with(refreshed(exporter), "disk") == ["worker-1"]


def test_a_region_that_is_dead_from_the_start_leaves_the_other_reported(lab):
    lab.load("everything")
    exporter = lab.exporter()
    lab.sim.proxmox.stop()
    scrape = refreshed(exporter)
    assert vms_with(scrape, "disk") == ["edge-1"]
    assert scrape.value("vm_up", k8s_node="worker-1", vmid=201, pve_cluster="r1") == 0
    assert scrape.select("finding", kind="unmapped_node") == []
    assert exporter.why_unready() is None


def test_old_data_is_withheld(lab):
    lab.load("hidden-ghost")
    exporter = lab.exporter()
    assert Scrape(exporter.metrics()).value("data_stale") == 1
    refreshed(exporter)
    lab.clock.sleep(3 * 15 + 30)
    assert len(Scrape(exporter.metrics()).select("disk")) == 1
    lab.clock.sleep(1)
    scrape = Scrape(exporter.metrics())
    assert scrape.select("disk") == scrape.select("vm_ghost_disks") == []
    assert (scrape.value("data_stale"), scrape.value("vm_up", vmid=201)) == (1, 0)
    assert "withheld" in exporter.why_unready()


async def test_scrapes_and_pages_cost_the_clusters_nothing(lab, aiohttp_client):
    lab.load("healthy")
    exporter = lab.exporter()
    exporter.refresher.refresh()
    calls = [endpoint.request_count for endpoint in lab.sim.endpoints]
    client = await aiohttp_client(build_app(exporter))
    for route in ("/metrics", "/", "/-/ready"):
        assert (await client.get(route)).status == 200
    assert [endpoint.request_count for endpoint in lab.sim.endpoints] == calls


async def test_it_is_unready_and_names_the_permission_that_is_missing(lab, aiohttp_client):
    world = lab.load("healthy")
    exporter = lab.exporter()
    client = await aiohttp_client(build_app(exporter))

    async def readiness():
        exporter.refresher.refresh()
        response = await client.get("/-/ready")
        return response.status, await response.text()

    world.kubernetes.denied.add(("list", "csinodes"))
    status, text = await readiness()
    assert (status, "permission: list csinodes.storage.k8s.io" in text) == (503, True)
    world.kubernetes.denied.clear()
    assert (await readiness())[0] == 200
    world.region().accounts[DETACH_TOKEN].grants.clear()
    status, text = await readiness()
    assert (status, "missing Proxmox privilege: VM.Audit" in text) == (503, True)


async def test_markup_from_the_cluster_stays_text(lab, aiohttp_client):
    name = '<script>"x"</script>\n{{ 7 * 7 }}'
    lab.load("hidden-ghost").vm(201).config["name"] = name
    exporter = lab.exporter()
    assert refreshed(exporter).select("vm_info", vmid=201)[0].labels["vm_name"] == name.replace(
        "\n", "\\n"
    )
    page = await (await (await aiohttp_client(build_app(exporter))).get("/")).text()
    assert "<script>" not in page
    assert "&lt;script&gt;&#34;x&#34;&lt;/script&gt;\\n{{ 7 * 7 }}" in page


async def test_the_page_never_calls_an_unread_cluster_clean(lab, aiohttp_client):
    lab.load("healthy")
    exporter = lab.exporter()
    client = await aiohttp_client(build_app(exporter))
    page = await (await client.get("/")).text()
    assert ("Incomplete" in page, "No findings" in page) == (True, False)
    exporter.refresher.refresh()
    lab.clock.sleep(12)
    page = await (await client.get("/")).text()
    assert ("Read 12s ago" in page, "No findings on 3 VMs" in page) == (True, True)


def test_a_status_that_could_not_be_read_has_no_series(lab):
    lab.load("healthy").vm(202).monitor_stuck = True
    lab.sim.fail(595, path="/201/status")
    scrape = refreshed(lab.exporter())
    answers = [scrape.value("vm_qemu_responsive", vmid=vmid) for vmid in (201, 202, 203)]
    assert answers == [None, 0, 1]


def test_vms_read_as_down_when_kubernetes_suddenly_lists_no_node(lab):
    world, exporter = lab.load("healthy"), lab.exporter()
    refreshed(exporter)
    for node in list(world.nodes):
        world.delete_node(node)
    for _ in range(2):
        scrape = refreshed(exporter)
        assert [sample.value for sample in scrape.select("vm_up")] == [0, 0, 0]
        assert scrape.select("finding") == scrape.select("storm_disks") == []


@pytest.mark.parametrize(("vms", "seconds"), [(90, 1.1), (100, 2)])
def test_a_slow_proxmox_makes_the_round_longer_and_drops_nothing(lab, vms, seconds):
    world = lab.world = lab.sim.load(fleet(vms, 1, lab.clock.now))
    world.region().slow_down(seconds, lab.clock.sleep)
    exporter = lab.exporter()
    ghosts, midway = [], []
    lab.sim.after(lambda *_: midway.append(exporter.refresher.latest().is_stale), path="/pending")
    for node in (f"worker-{vms}", "worker-1", "worker-50", "worker-77"):
        world.leave_ghost(node)
        ghosts.append(node)
        midway.clear()
        lab.clock.sleep(exporter.refresher.refresh())
        scrape = Scrape(exporter.metrics())
        assert [sample.value for sample in scrape.select("vm_up")] == [1] * vms
        assert vms_with(scrape, "disk") == sorted(ghosts)
        assert scrape.value("refresh_duration_seconds") > vms * seconds / 3
        assert len(ghosts) == 1 or not any(midway)
    ages = [sample.value for sample in scrape.select("vm_data_age_seconds")]
    assert max(ages) - min(ages) > vms * seconds / 4


def test_a_vm_s_age_counts_up_while_the_progress_of_a_stuck_exporter_stands_still(lab):
    lab.load("healthy")
    exporter = lab.exporter()
    progress = refreshed(exporter).value("refresh_progress_timestamp_seconds")
    assert progress == lab.clock.now()
    lab.clock.sleep(40)
    assert Scrape(exporter.metrics()).value("vm_data_age_seconds", vmid=201) == 40
    lab.clock.sleep(40)
    scrape = Scrape(exporter.metrics())
    assert scrape.value("refresh_progress_timestamp_seconds") == progress
    assert (scrape.value("data_stale"), scrape.select("vm_data_age_seconds")) == (1, [])


def test_refreshes_that_read_and_then_crash_do_not_keep_old_data_on_show(lab):
    lab.load("hidden-ghost")
    reader = Reader(lab.settings(), lab.clock)
    refresher = Refresher(lab.settings(), reader, lab.clock)
    with reader:
        refresher.refresh()
        reader.on_progress(lambda: 1 / 0)
        for _ in range(9):
            with pytest.raises(ZeroDivisionError):
                refresher.refresh()
            lab.clock.sleep(10)
    assert refresher.latest().is_stale


def test_the_pause_is_used_for_the_statuses_so_that_a_refresh_reads_only_configs(lab):
    world = lab.world = lab.sim.load(fleet(16, 1, lab.clock.now))
    exporter = lab.exporter()
    lab.clock.sleep(exporter.step())
    lab.clock.sleep(exporter.step())
    lab.sim.proxmox.clear_log()
    world.vm(201).monitor_stuck = True
    for _ in range(8):
        lab.clock.sleep(exporter.step())
    calls = [request.path.rpartition("/")[2] for request in lab.sim.proxmox.requests()]
    assert calls == 8 * ["resources", *16 * ["pending"], *2 * ["current"]]
    assert refreshed(exporter).value("vm_qemu_responsive", vmid=201) == 0
