"""The product's main job, from a failed unplug to a resolved alert, with any settings.

To run it as another installation would, pass that installation's config files. The chart's, say:

    def test_chart(site):
        settings = ...  # the chart's rendered settings, written to a file
        account = write_yaml(path, {"kubernetes": {"kubeconfig": str(
            site.plane.kubeconfig_for("csi-ghost", "csi-ghost-remediator"))}})
        play_main_job(
            site,
            exporter_config=[site.proxmox_config(READ_TOKEN), ...],
            remediator_config=[site.proxmox_config(), settings, account],
        )

The remediator's files must turn off `dry_run`. The story adds one last file, which shortens the
waits and names the site's webhook token.
"""

from collections.abc import Sequence
from pathlib import Path

from simulator import Disk
from tests.e2e.stack.kube_api import Json
from tests.e2e.stack.monitoring import labels_of
from tests.e2e.stack.pipeline import Pipeline
from tests.e2e.stack.process import run
from tests.e2e.stack.services import Exporter, Remediator
from tests.e2e.stack.site import Site
from tests.e2e.stack.waiting import eventually

ALERT = "CsiGhostDisk"


def play_main_job(
    site: Site, *, exporter_config: Sequence[Path], remediator_config: Sequence[Path]
) -> None:
    """Raises AssertionError at the first step that does not happen."""
    pipeline = Pipeline(site, exporter_config=exporter_config, remediator_config=remediator_config)
    with pipeline:
        play_a_plain_ghost(site, pipeline)
        assert (pipeline.exporter.stop(), pipeline.remediator.stop()) == (0, 0)


def play_a_plain_ghost(site: Site, pipeline: Pipeline) -> None:
    exporter, remediator = pipeline.exporter, pipeline.remediator
    prometheus, alertmanager = pipeline.prometheus, pipeline.alertmanager
    before, doomed, *after = (site.attach(f"worker-{n}") for n in (1, 1, 1, 2))
    live = [before, *after]
    eventually(lambda: exporter.value("csi_ghost_vm_volume_attachments") == 4, "all are seen")
    assert exporter.ghosts() == []
    configs = _configs(site)
    attachments = [site.attachment(disk) for disk in live]

    _fail_to_unplug(site, doomed)
    labels = labels_of(doomed)
    assert eventually(exporter.ghosts, "the exporter shows the ghost") == [labels]
    _check_metrics(exporter)
    (alert,) = eventually(lambda: prometheus.firing(ALERT), "Prometheus fires the alert")
    assert labels.items() <= alert.items()
    eventually(lambda: alertmanager.alerts(ALERT), "Alertmanager has the alert")
    eventually(
        lambda: remediator.value("csi_ghost_webhook_requests_total", code="202"),
        "the webhook accepts the alert",
    )

    eventually(lambda: not doomed.present, "the ghost is detached")
    eventually(lambda: not prometheus.firing(ALERT), "the alert stops firing")
    eventually(lambda: not alertmanager.alerts(ALERT), "Alertmanager resolves the alert")
    eventually(lambda: remediator.value("csi_ghost_requests") == 0, "the request is closed")
    assert exporter.value("csi_ghost_vm_ghost_disks") == 0
    assert remediator.value("csi_ghost_detaches_total", outcome="detached") == 1
    _check_metrics(remediator)

    _check_events(site, doomed, drive=configs[doomed.vm.vmid].pop(doomed.slot))
    assert _configs(site) == configs
    assert [site.attachment(disk) for disk in live] == attachments
    assert all(disk.vm.devices[disk.slot].mounted for disk in live)
    assert len(site.simulator.proxmox.requests("PUT")) == 1
    assert site.world.harm() == []
    assert site.fences() == []


def _configs(site: Site) -> dict[int, Json]:
    return {node.vm.vmid: dict(node.vm.config) for node in site.world.nodes.values()}


def _fail_to_unplug(site: Site, disk: Disk) -> None:
    site.fail_unplug(disk, "timeout")
    assert disk.slot in disk.vm.devices, "QEMU still holds the disk"
    assert disk.slot not in disk.vm.default_view(), "the driver can no longer see it"


def _check_metrics(service: Exporter | Remediator) -> None:
    run(["promtool", "check", "metrics"], stdin=service.metrics())


def _check_events(site: Site, ghost: Disk, drive: str) -> None:
    """Ask as `kubectl describe` does, which for a claim means by its UID."""
    for subject in (
        ["node", ghost.node.name],
        ["pvc", ghost.volume.claim, f"--namespace={ghost.volume.namespace}"],
    ):
        command = [
            "kubectl",
            f"--kubeconfig={site.plane.kubeconfig}",
            f"--cache-dir={site.directory / 'kubectl-cache'}",
            "describe",
            *subject,
        ]
        events = run(command).stdout.partition("Events:")[2]
        (detached,) = (line for line in events.splitlines() if "GhostDetached" in line)
        assert drive in detached, "the Event is the undo record"
