"""What `ghostctl doctor` requires. Each failure carries its fix."""

import shlex
from collections.abc import Iterator, Sequence
from enum import Enum
from pathlib import Path
from typing import Self

from msgspec import Struct

from csi_ghost.diagnosis.findings import STORM_WARNING, Kind
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.durations import format_duration
from csi_ghost.errors import SettingsError, Unknown, or_unknown
from csi_ghost.kube.clock import TOLERATED_SKEW
from csi_ghost.kube.reader import KubeReader
from csi_ghost.ledger.format import read_ledger
from csi_ghost.permissions import (
    AUDIT,
    DETACH,
    READ_RIGHTS,
    privilege_refusal,
    remediator_rights,
)
from csi_ghost.proxmox.reader import ProxmoxReader
from csi_ghost.serving.tls import server_context
from csi_ghost.settings import ClusterSettings, Settings
from csi_ghost.settings.model import Secret
from csi_ghost.text import counted
from csi_ghost.volumes import DRIVER
from ghostctl.lookup import no_ledger

_DESTRUCTIVE = frozenset({"Datastore.Allocate", "Datastore.AllocateSpace", "VM.Allocate"})
# What the one cluster of the PVE_* variables is called without PVE_REGION.
_UNNAMED_REGION = "default"
_VMS_NAMED = 10


class Level(Enum):
    OK = "ok"
    NOTE = "note"
    WARN = "warn"
    FAIL = "FAIL"


class Check(Struct, frozen=True):
    """`commands` are for a shell on a Proxmox host."""

    level: Level
    text: str
    fix: str = ""
    commands: Sequence[str] = ()

    @classmethod
    def of(cls, level: Level, failure: Unknown | SettingsError, about: str = "") -> Self:
        commands = failure.commands if isinstance(failure, Unknown) else ()
        return cls(level, f"{about}{failure.problem}", "" if commands else failure.fix, commands)


def _name_vms(vmids: Sequence[int]) -> str:
    more = f" and {len(vmids) - _VMS_NAMED} more" if len(vmids) > _VMS_NAMED else ""
    return f"VM {', '.join(map(str, vmids[:_VMS_NAMED]))}{more}"


def check_settings(settings: Settings, for_remediator: Level | None) -> Iterator[Check]:
    """`for_remediator` is the level of a lack that only it would feel, or None to skip those."""
    yield Check(Level.OK, f"valid, with {counted(len(settings.clusters), 'Proxmox cluster')}")
    for warning in settings.warnings:
        yield Check(Level.WARN, warning)
    token = settings.remediator.webhook_token_file
    try:
        server_context(settings.web)
        if for_remediator and token:
            yield from _check_webhook_token(token)
    except SettingsError as error:
        yield Check.of(Level.FAIL, error)
    if for_remediator and not token:
        text = "no webhook token: a live service needs one, a CronJob not"
        yield Check(Level.WARN, text, "set remediator.webhook_token_file")


def _check_webhook_token(token: Secret) -> Iterator[Check]:
    bare = token.reveal().encode()
    if isinstance(token.source, Path) and token.source.read_bytes() != bare:
        yield Check(
            Level.WARN,
            "the webhook token's file has a newline or other blank around the token. The "
            "Prometheus Operator sends that along, and then every delivery fails",
            "store the token alone, as made by: openssl rand -hex 32 | tr -d '\\n'",
        )


def check_proxmox(
    cluster: ClusterSettings, proxmox: ProxmoxReader, report: Report, for_remediator: Level | None
) -> Iterator[Check]:
    paths = or_unknown(proxmox.privileges)
    if isinstance(paths, Unknown):
        yield Check.of(Level.FAIL, paths)
        return
    held = frozenset().union(*paths.values())
    if cluster.insecure:
        yield Check(Level.WARN, "TLS is not verified", "use ca_file or fingerprint, not insecure")
    else:
        yield Check(Level.OK, f"{cluster.url} answers, and its certificate is verified")
    if AUDIT not in held:
        yield _lacks(Level.FAIL, "no VM is visible", AUDIT, proxmox)
    elif failure := report.snapshot.regions[cluster.region]:
        yield Check.of(Level.FAIL, failure)
    else:
        visible = sum(vm.region == cluster.region for vm in report.snapshot.vms)
        yield Check(Level.OK, f"{proxmox.identity} sees {counted(visible, 'VM')}")
        yield from _check_detach_privilege(proxmox, report, for_remediator)
    if dangerous := sorted(_DESTRUCTIVE & held):
        yield Check(
            Level.WARN,
            f"{proxmox.identity} could destroy volumes, as it has {', '.join(dangerous)}",
            f"give csi-ghost a token of its own, with only {AUDIT} and {DETACH}",
        )


def _lacks(level: Level, effect: str, privilege: str, proxmox: ProxmoxReader) -> Check:
    return Check.of(
        level, Unknown.of(privilege_refusal(privilege, proxmox.identity)), f"{effect}: "
    )


def _check_detach_privilege(
    proxmox: ProxmoxReader, report: Report, for_remediator: Level | None
) -> Iterator[Check]:
    vmids = [vm.vmid for vm in report.node_vms if vm.region == proxmox.region]
    if for_remediator is None or not vmids:
        return
    lacking = []
    for vmid in sorted(vmids):
        paths = or_unknown(proxmox.privileges, f"/vms/{vmid}")
        if isinstance(paths, Unknown):
            yield Check.of(Level.FAIL, paths)
            return
        if DETACH not in paths.get(f"/vms/{vmid}", ()):
            lacking.append(vmid)
    if lacking:
        yield _lacks(for_remediator, f"cannot detach from {_name_vms(lacking)}", DETACH, proxmox)
    else:
        yield Check(Level.OK, "it may detach disks from every node's VM")


def check_kubernetes(kube: KubeReader, for_remediator: Level | None) -> Iterator[Check]:
    is_whole = True
    for right in remediator_rights(kube.namespace) if for_remediator else READ_RIGHTS:
        allowed = or_unknown(kube.allows, right)
        if isinstance(allowed, Unknown):
            yield Check.of(Level.FAIL, allowed)
            return
        if not allowed:
            is_whole = False
            level = for_remediator if for_remediator and right not in READ_RIGHTS else Level.FAIL
            yield Check.of(level, Unknown.of(right.refusal()))
    if is_whole:
        job = "remediate" if for_remediator else "read"
        yield Check(Level.OK, f"{kube.server} grants every permission to {job}")
    yield _check_clock(kube.clock.skew)
    if for_remediator and is_whole:
        ledger = or_unknown(read_ledger, kube)
        if isinstance(ledger, Unknown):
            yield Check.of(Level.FAIL, ledger)
        elif ledger is None:
            yield Check(Level.WARN, no_ledger(kube.namespace))
        else:
            yield Check(Level.OK, f"the ledger in namespace {kube.namespace} is readable")


def _check_clock(skew: float) -> Check:
    if abs(skew) <= TOLERATED_SKEW:
        return Check(Level.OK, "this machine's clock agrees with the API server's")
    way = "ahead of" if skew > 0 else "behind"
    return Check(
        Level.WARN,
        f"this machine's clock is {format_duration(abs(skew))} {way} the API server's, which is "
        "the one that caps, pauses and fences follow",
        "check the time synchronisation of both",
    )


def check_nodes(report: Report) -> Iterator[Check]:
    if report.outage:
        yield Check(Level.FAIL, f"not checked: {report.outage}")
        return
    for finding in report.findings_by_kind().get(Kind.UNMAPPED_NODE, ()):
        yield Check(
            Level.FAIL,
            f"{finding.node}: {finding.detail} Proxmox silently hides VMs from a token without "
            f"{AUDIT}",
            f"grant that on the VM; or set `nodes: {{{finding.node}: VMID}}` for its cluster; or "
            "delete the Node",
        )
    for blind in report.blind:
        yield Check(Level.FAIL, f"{blind.node}: its VM cannot be read: {blind.cause}")
    runs_anywhere = any(vm.node.driver_node_id is not None for vm in report.vms)
    for vm in report.vms:
        faults = list(_node_faults(vm, runs_anywhere))
        yield from faults
        if not faults and not vm.doubt:
            yield Check(Level.OK, f"{vm.node.name} is {vm.vm.id}, with disk hot-plug on")
    if report.is_storm:
        yield Check(Level.WARN, STORM_WARNING)


def _node_faults(vm: NodeVm, runs_anywhere: bool) -> Iterator[Check]:
    node, config, region = vm.node, vm.config, vm.vm.id.region
    name = f"{node.name} is {vm.vm.id}"

    def qm_set(options: str) -> list[str]:
        return [f"qm set {vm.vm.id.vmid} {options} --digest {shlex.quote(config.digest)}"]

    if node.driver_node_id is None:
        # Many clusters keep the driver off their control plane on purpose.
        yield Check(
            Level.WARN if runs_anywhere and not vm.attachments else Level.FAIL,
            f"{name}, but the driver cannot work there: its CSINode does not list {DRIVER}",
            "if pods with volumes are to run there, let the driver's node DaemonSet run on it "
            "(nodeSelector, tolerations), and read that pod's log, which names any missing "
            "topology label",
        )
    if node.region and region not in (node.region, _UNNAMED_REGION):
        yield Check(
            Level.FAIL,
            f"{name}, but the driver cannot work there: its region label is {node.region}, and "
            f"the config calls that cluster {region}",
            "make the label and the cluster's `region` equal, in the driver's config and in ours, "
            "then restart the driver's pods",
        )
    if not config.scsihw.startswith("virtio-scsi"):
        yield Check(
            Level.WARN if node.driver_node_id is None else Level.FAIL,
            f"{name}, but the driver cannot work there: its SCSI controller is {config.scsihw}, "
            "and the driver needs VirtIO SCSI",
            "set it, then drain the node and stop and start the VM",
            qm_set("--scsihw virtio-scsi-single"),
        )
    if vm.qemu_responsive is False:
        text = f"{name}, whose QEMU does not answer, so no disk can come or go"
        yield Check(Level.WARN, text, f"see what `ghostctl explain` says of {node.name}")
    elif isinstance(vm.status, Unknown):
        yield Check.of(Level.WARN, vm.status, f"{name}, whose QEMU could not be asked: ")
    if not config.hotplugs_disks:
        text = f"{name}, whose disk hot-plug is off"
        yield Check(Level.FAIL, text, commands=qm_set("--hotplug network,disk,usb"))
    if config.is_protected:
        text = f"{name}, whose protection blocks every detach"
        yield Check(Level.WARN, text, commands=qm_set("--protection 0"))
