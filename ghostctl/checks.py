"""What `ghostctl doctor` checks. Each failure carries its fix."""

from collections.abc import Iterator
from enum import Enum

from msgspec import Struct

from csi_ghost.errors import SettingsError, Unknown, or_unknown
from csi_ghost.findings import STORM_WARNING, Kind
from csi_ghost.kube.api import Kube
from csi_ghost.permissions import (
    AUDIT,
    DETACH,
    READ_RIGHTS,
    missing_privilege,
    remediator_rights,
)
from csi_ghost.proxmox.client import Proxmox
from csi_ghost.report import Report
from csi_ghost.settings import ClusterSettings, Settings
from csi_ghost.text import counted
from csi_ghost.tls import server_context
from ghostctl.lookup import no_ledger
from remediator.store import LedgerStore

_DESTRUCTIVE = frozenset({"Datastore.Allocate", "Datastore.AllocateSpace", "VM.Allocate"})


class Level(Enum):
    OK = "ok"
    WARN = "warn"
    FAIL = "FAIL"


class Check(Struct, frozen=True):
    level: Level
    text: str


def check_settings(settings: Settings, for_remediator: Level | None) -> Iterator[Check]:
    """`for_remediator` is the level of a lack that only it would feel, or None to skip those."""
    yield Check(Level.OK, f"valid, with {counted(len(settings.clusters), 'Proxmox cluster')}")
    try:
        server_context(settings.web)
        if for_remediator and settings.remediator.webhook_token_file:
            settings.remediator.webhook_token_file.reveal()
    except SettingsError as error:
        yield Check(Level.FAIL, str(error))
    if for_remediator and not settings.remediator.webhook_token_file:
        fix = "Fix: set remediator.webhook_token_file"
        yield Check(Level.WARN, f"no webhook token: a live service needs one, a CronJob not. {fix}")


def check_proxmox(
    cluster: ClusterSettings, proxmox: Proxmox, report: Report, for_remediator: Level | None
) -> Iterator[Check]:
    paths = or_unknown(proxmox.privileges)
    if isinstance(paths, Unknown):
        yield Check(Level.FAIL, paths.cause)
        return
    if cluster.insecure:
        yield Check(
            Level.WARN, "TLS is not verified. Fix: use ca_file or fingerprint, not insecure"
        )
    else:
        yield Check(Level.OK, f"{cluster.url} answers, and its certificate is verified")
    if failure := report.snapshot.regions[cluster.region]:
        yield Check(Level.FAIL, failure.cause)
    else:
        visible = sum(vm.region == cluster.region for vm in report.snapshot.vms)
        yield Check(Level.OK, f"{proxmox.identity} sees {counted(visible, 'VM')}")
        yield from _check_detach_privilege(proxmox, report, for_remediator)
    if dangerous := sorted(_DESTRUCTIVE & frozenset().union(*paths.values())):
        yield Check(
            Level.WARN,
            f"{proxmox.identity} could destroy volumes, as it has {', '.join(dangerous)}. "
            f"Fix: give csi-ghost a token of its own, with only {AUDIT} and {DETACH}",
        )


def _check_detach_privilege(
    proxmox: Proxmox, report: Report, for_remediator: Level | None
) -> Iterator[Check]:
    vmids = [vm.vmid for vm in report.node_vms if vm.region == proxmox.region]
    if for_remediator is None or not vmids:
        return
    lacking = []
    for vmid in sorted(vmids):
        paths = or_unknown(proxmox.privileges, f"/vms/{vmid}")
        if isinstance(paths, Unknown):
            yield Check(Level.FAIL, paths.cause)
            return
        if DETACH not in paths.get(f"/vms/{vmid}", ()):
            lacking.append(str(vmid))
    if lacking:
        words = missing_privilege(DETACH, proxmox.identity)
        yield Check(for_remediator, f"cannot detach from VM {', '.join(lacking)}: {words}")
    else:
        yield Check(Level.OK, "it may detach disks from every node's VM")


def check_kubernetes(kube: Kube, for_remediator: Level | None) -> Iterator[Check]:
    is_whole = True
    for right in remediator_rights(kube.namespace) if for_remediator else READ_RIGHTS:
        allowed = or_unknown(kube.allows, right)
        if isinstance(allowed, Unknown):
            yield Check(Level.FAIL, allowed.cause)
            return
        if not allowed:
            is_whole = False
            level = for_remediator if for_remediator and right not in READ_RIGHTS else Level.FAIL
            yield Check(level, right.missing())
    if is_whole:
        yield Check(
            Level.OK, f"has every permission to {'remediate' if for_remediator else 'read'}"
        )
    if for_remediator and is_whole:
        ledger = or_unknown(LedgerStore(kube).find)
        if isinstance(ledger, Unknown):
            yield Check(Level.FAIL, ledger.cause)
        elif ledger is None:
            yield Check(Level.WARN, no_ledger(kube.namespace))
        else:
            yield Check(Level.OK, f"the ledger in namespace {kube.namespace} is readable")


def check_nodes(report: Report) -> Iterator[Check]:
    if report.outage:
        yield Check(Level.FAIL, f"not checked: {report.outage}")
        return
    unmapped = report.findings_by_kind().get(Kind.UNMAPPED_NODE, ())
    for finding in unmapped:
        fix = (
            f"Proxmox silently hides VMs from a token without {AUDIT}. Fix: grant that on the VM; "
            f"or set `nodes: {{{finding.node}: VMID}}` for its cluster; or delete the Node"
        )
        yield Check(Level.FAIL, f"{finding.node}: {finding.detail} {fix}")
    for blind in report.blind:
        yield Check(Level.FAIL, f"{blind.node}: its VM cannot be read: {blind.cause}")
    for vm in report.vms:
        name, vmid = f"{vm.node.name} is {vm.vm.id}", vm.vm.id.vmid
        if not vm.config.hotplugs_disks:
            fix = f"Fix: qm set {vmid} --hotplug network,disk,usb"
            yield Check(Level.FAIL, f"{name}, whose disk hot-plug is off. {fix}")
        elif vm.config.is_protected:
            fix = f"Fix: qm set {vmid} --protection 0"
            yield Check(Level.WARN, f"{name}, whose protection blocks every detach. {fix}")
        elif not vm.doubt:
            yield Check(Level.OK, f"{name}, with disk hot-plug on")
    if report.is_storm:
        yield Check(Level.WARN, STORM_WARNING)
