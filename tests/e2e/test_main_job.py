from simulator import OPTIONAL_RIGHTS, READ_TOKEN
from tests.e2e.stack.main_job import play_a_plain_ghost
from tests.e2e.stack.monitoring import labels_of
from tests.e2e.stack.pipeline import Pipeline
from tests.e2e.stack.waiting import eventually, throughout


def test_a_plain_ghost_is_detached_and_a_damaged_one_is_held_and_paged(site):
    site.world.region().grant("Sys.Audit", token=READ_TOKEN)
    site.world.region().grant(*OPTIONAL_RIGHTS)
    settings = site.admin_config()
    with Pipeline(
        site,
        exporter_config=[site.proxmox_config(READ_TOKEN), settings],
        remediator_config=[site.proxmox_config(), settings],
    ) as pipeline:
        play_a_plain_ghost(site, pipeline)
        assert pipeline.people.pages() == []

        damaged = site.fail_unplug(site.attach("worker-2"), "timeout-after")
        digest = damaged.vm.digest()
        [page] = eventually(pipeline.people.pages, "people are paged")
        assert {"alertname": "CsiGhostDamagedSlot", **labels_of(damaged)}.items() <= page.items()
        eventually(lambda: pipeline.remediator.held("slot_damaged"), "the damaged ghost is held")
        throughout(lambda: damaged.vm.digest() == digest, "its entry stays", duration=4)

    assert len(site.simulator.proxmox.requests("PUT")) == 1
    assert (site.world.harm(), site.world.mishaps(), site.fences()) == ([], [], [])
