from simulator import READ_TOKEN
from tests.e2e.stack.main_job import play_main_job


def test_failed_unplug_is_exported_alerted_on_and_detached(site):
    settings = site.admin_config()
    play_main_job(
        site,
        exporter_config=[site.proxmox_config(READ_TOKEN), settings],
        remediator_config=[site.proxmox_config(), settings],
    )
