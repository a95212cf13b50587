"""The rights that csi-ghost works without, and what `ghostctl doctor` says each would add."""

from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct

from csi_ghost.diagnosis.report import Report
from csi_ghost.durations import format_duration
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.kube.objects import Cluster
from csi_ghost.kube.reader import KubeReader
from csi_ghost.permissions import (
    AGENT,
    CDROM,
    CONFIG_MAPS,
    DETACH,
    LEDGER_NAME,
    MONITOR,
    PODS,
    STORAGE_AUDIT,
    WATCH_RIGHTS,
    Right,
    pveum_lines,
)
from csi_ghost.reading import Reader
from csi_ghost.settings import Settings
from csi_ghost.volumes import VolumeId
from ghostctl.checks import Check, Level

# What a person calls each of Proxmox's paths.
Places = Mapping[str, str]


def _vms(report: Report, region: str) -> Places:
    vmids = sorted(vm.vmid for vm in report.node_vms if vm.region == region)
    return {f"/vms/{vmid}": f"VM {vmid}" for vmid in vmids}


def _volumes(report: Report, region: str) -> Iterator[VolumeId]:
    for vm in report.vms:
        if vm.vm.id.region == region:
            yield from filter(None, (vm.config.entries[s].drive.volume for s in vm.csi_slots))


def _storages(report: Report, region: str) -> Places:
    names = sorted({volume.storage for volume in _volumes(report, region)})
    return {f"/storage/{name}": f"storage {name}" for name in names} or {"/storage": "any storage"}


def _owners(report: Report, region: str) -> Places:
    owners = sorted(filter(None, {volume.owner for volume in _volumes(report, region)}))
    return {f"/vms/{owner}": f"/vms/{owner}" for owner in owners}


class _Privilege(Struct, frozen=True):
    name: str
    adds: str
    places: Callable[[Report, str], Places] = _vms
    serves_exporter: bool = False
    # Why it is not worth its price on Proxmox 8.
    before_9: str = ""


_PRIVILEGES = (
    _Privilege(
        MONITOR,
        "QEMU's monitor, which shows a damaged slot even when it is empty, clears a ghost whose "
        "slot is sound, lets a fence outlast an eject, and is what `quarantine` goes by",
        serves_exporter=True,
        before_9="there it takes VM.Monitor, which grants far more",
    ),
    _Privilege(
        AGENT,
        "the guest agent, which vetoes the detach of a disk that the guest has mounted",
        before_9="there it takes VM.Monitor, which also runs commands in the guest",
    ),
    _Privilege(
        STORAGE_AUDIT,
        "putting an entry back after a failed detach, so that no pod gets its slot; also `ghostctl "
        "undo` and `ghostctl orphans`. It cannot destroy a volume",
        _storages,
    ),
    _Privilege(DETACH, f"what {STORAGE_AUDIT} needs on the id that owns the volumes", _owners),
    _Privilege(
        CDROM,
        "the placeholder with which `quarantine` blocks a poisoned slot",
        before_9="the placeholder needs the monitor",
    ),
)


class _Version(Struct):
    version: str

    @property
    def is_before_9(self) -> bool:
        return self.version.startswith(("7.", "8."))


def is_before_9(reader: Reader, region: str) -> bool:
    running = or_unknown(reader.proxmox(region).get, "version", _Version)
    return isinstance(running, _Version) and running.is_before_9


def check_privileges(
    reader: Reader, region: str, report: Report, *, for_remediator: bool
) -> Iterator[Check]:
    if not _vms(report, region) or report.snapshot.regions[region]:
        return
    proxmox = reader.proxmox(region)
    running = or_unknown(proxmox.get, "version", _Version)
    if isinstance(running, Unknown):
        yield Check.of(Level.WARN, running, "its version is unknown: ")
        return
    for privilege in _PRIVILEGES:
        paths = privilege.places(report, region)
        if not (paths and (for_remediator or privilege.serves_exporter)):
            continue
        granted = {path: reader.may(region, privilege.name, path) for path in paths}
        lacking = [paths[path] for path, may in granted.items() if may is False]
        if unknown := next((may for may in granted.values() if isinstance(may, Unknown)), None):
            yield Check.of(Level.WARN, unknown, f"{privilege.name} could not be checked: ")
        elif running.is_before_9 and privilege.before_9:
            yield Check(
                Level.NOTE,
                f"on Proxmox 9, {privilege.name} adds {privilege.adds}. Not recommended on "
                f"{running.version}: {privilege.before_9}",
            )
        elif lacking:
            where = "" if len(lacking) == len(paths) else f", missing on {_named(lacking)},"
            yield Check(
                Level.NOTE,
                f"{privilege.name}{where} would add {privilege.adds}",
                commands=pveum_lines(privilege.name, proxmox.identity),
            )
        else:
            yield Check(Level.OK, f"{privilege.name} adds {privilege.adds}")


def _named(places: list[str]) -> str:
    return ", ".join(places[:5]) + (f" and {len(places) - 5} more" if len(places) > 5 else "")


def check_rights(
    kube: KubeReader, settings: Settings, report: Report, *, for_exporter: bool
) -> Iterator[Check]:
    cluster = report.snapshot.cluster
    if not isinstance(cluster, Cluster):
        return
    attachments = sum(map(len, cluster.attachments.values()))
    objects = 2 * len(cluster.nodes) + sum(map(len, cluster.volumes.values())) + attachments
    period = format_duration(settings.exporter.refresh_interval)
    offers: dict[tuple[Right, ...], tuple[str, str]] = {
        WATCH_RIGHTS: (
            "save",
            f"listing about {objects:,} objects every {period}: at rest, a service that watches "
            "reads next to nothing",
        )
    }
    if for_exporter:
        ledger = Right("get", CONFIG_MAPS, kube.namespace, LEDGER_NAME)
        offers[(Right("list", PODS),)] = "add", "the pods of each finding to the status page"
        offers[(ledger,)] = "add", "the remediator's holds and history to the status page"
    for rights, (verb, gain) in offers.items():
        granted = {right: or_unknown(kube.allows, right) for right in rights}
        name = "`watch`" if rights is WATCH_RIGHTS else f"`{rights[0]}`"
        if unknown := next((may for may in granted.values() if isinstance(may, Unknown)), None):
            yield Check.of(Level.WARN, unknown, f"{name} could not be checked: ")
        elif lacking := [right for right, may in granted.items() if not may]:
            fix = f"grant {', '.join(map(str, lacking))}, as the Helm chart does"
            yield Check(Level.NOTE, f"{name} would {verb} {gain}", fix)
        else:
            yield Check(Level.OK, f"{name} {verb}s {gain}")
