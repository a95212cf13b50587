"""A finding with what surrounds it, and the procedures that several cures share."""

import shlex
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from csi_ghost.advice.context import Context
from csi_ghost.advice.steps import Step, decide, do, look
from csi_ghost.clock import rfc3339
from csi_ghost.diagnosis.findings import Finding, Kind
from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.durations import format_duration
from csi_ghost.kube.objects import Attachment, Cluster, Fence, Pod
from csi_ghost.proxmox.vms import Entry, VmConfig, VmId, VmStatus
from csi_ghost.volumes import Slot

DRIVER_PODS = "app.kubernetes.io/name=proxmox-csi-plugin"
# The migration's target starts from the config, lacks the controller, and exits.
MIGRATION_FAILS = (
    "a live migration of this VM fails until the slot has a disk again or the VM is restarted cold"
)


class Scene(Struct, frozen=True):
    """What is worked out once for all the findings of a report."""

    report: Report
    context: Context
    is_storm: bool
    vms: Mapping[VmId | None, NodeVm]
    findings: Mapping[str | None, Sequence[Finding]]


class Case(Struct, frozen=True):
    finding: Finding
    scene: Scene

    @property
    def context(self) -> Context:
        return self.scene.context

    @property
    def now(self) -> float:
        return self.scene.report.snapshot.taken_at

    @property
    def node(self) -> str:
        return self.finding.node or ""

    @property
    def cluster(self) -> Cluster:
        cluster = self.scene.report.snapshot.cluster
        return cluster if isinstance(cluster, Cluster) else Cluster({}, {}, {}, ())

    @property
    def vm(self) -> NodeVm | None:
        """None unless the finding is on a node whose VM was judged."""
        return self.scene.vms.get(self.finding.vm)

    @property
    def attachment(self) -> Attachment | None:
        attachments = self.cluster.attachments.get(self.node, ())
        return next((va for va in attachments if va.name == self.finding.attachment), None)

    @property
    def pods(self) -> Sequence[Pod] | None:
        """The node's pods that want the attachment's volume. None if that is not known."""
        pods, va = self.scene.report.pods.get(self.node), self.attachment
        volume = va.volume if va else self.finding.volume
        if pods is None or volume is None:
            return None
        claims = [pv.claim for pv in self.cluster.volumes.get(volume, ()) if pv.claim]
        return [pod for pod in pods if any(map(pod.uses, claims))]

    @property
    def fences(self) -> list[Fence]:
        here = self.node, self.finding.volume
        return [fence for fence in self.cluster.fences if (fence.node, fence.volume) == here]

    @property
    def spoils_a_start(self) -> bool:
        """Its volume may be gone, so that the VM fails to start, or is in use on another node."""
        attachments = (va for vas in self.cluster.attachments.values() for va in vas)
        volume = self.finding.volume
        return volume not in self.cluster.volumes or any(va.volume == volume for va in attachments)

    def beside(self, *kinds: Kind) -> list["Case"]:
        """The findings of these kinds on the same node."""
        findings = self.scene.findings.get(self.finding.node, ())
        return [replace(self, finding=finding) for finding in findings if finding.kind in kinds]

    @property
    def conflict(self) -> "Case | None":
        """The conflict in the same slot, whose cure comes first."""
        conflicts = self.beside(Kind.SLOT_CONFLICT)
        return next((c for c in conflicts if c.finding.slot == self.finding.slot), None)

    def about(self, attachment: Attachment) -> "Case":
        return replace(self, finding=replace(self.finding, attachment=attachment.name))

    def machine(self, vm: VmId) -> "Machine":
        state = self.scene.report.snapshot.vms[vm]
        digest = state.config.digest if isinstance(state.config, VmConfig) else ""
        status = state.status if isinstance(state.status, VmStatus) else None
        return Machine(vm.vmid, state.vm.host, digest, status)

    def reconcile(self, *words: str) -> str:
        """In a storm it only shows what it would do."""
        apply = () if self.scene.is_storm else ("--apply",)
        return self.context.ghostctl("reconcile", "--node", self.node, *words, *apply)

    def once_allowed(self, action: str, note: str) -> str:
        """The note of a step that the cap would hold now says when to take it."""
        if (until := self.context.cap_spent_until(action, self.now)) is None:
            return note
        wait = f"{format_duration(until - self.now)}, until {rfc3339(until)}"
        return f"The cap on {action} is spent, so first wait {wait}. {note}"

    def cordoned(self, *steps: Step) -> tuple[Step, ...]:
        steps = tuple(step for step in steps if step != self.uncordon())
        if self.is_cordoned:
            return *steps, self.uncordon()
        cordon = self.context.kubectl("cordon", self.node)
        return do("Keep pods from coming straight back:", cordon), *steps, self.uncordon()

    def uncordon(self) -> Step:
        """A cordon that was there already may be someone's own."""
        line = self.context.kubectl("uncordon", self.node)
        if self.is_cordoned:
            return decide("The node was cordoned already. If nothing else needs that:", line)
        return do("Let pods back in:", line)

    @property
    def is_cordoned(self) -> bool:
        node = self.cluster.nodes.get(self.node)
        return node is not None and node.is_cordoned

    def drain(self) -> tuple[Step, ...]:
        flags = "--ignore-daemonsets", "--delete-emptydir-data"
        return (
            look(
                "See which pods have nowhere to go. Those with local volumes stay down until the "
                "node is back; go on if you can afford that:",
                self.context.ghostctl("can-drain", self.node),
            ),
            do(
                "Move the node's pods away. Go on only if this succeeds:",
                self.context.kubectl("drain", self.node, *flags),
            ),
        )

    def cold_restart(self, vm: NodeVm) -> tuple[Step, ...]:
        machine = self.machine(vm.vm.id)
        note = (
            f"{machine.on_host}, restart the VM cold; a reboot or reset keeps the same QEMU. "
            f"This applies all that `qm pending {machine.vmid}` shows:"
        )
        force = ("--forceStop", "1") if vm.qemu_responsive is False else ()
        stop = machine.qm("shutdown", *force)
        return *self.drain(), *self.and_start(vm, note, stop), self.uncordon()

    def and_start(self, vm: NodeVm, note: str, line: str) -> tuple[Step, ...]:
        """A line that leaves the VM stopped, then its start."""
        start = self.machine(vm.vm.id).qm("start")
        dead = [str(entry.slot) for entry in self.dead_entries(vm) if not entry.pending_delete]
        if not dead:
            return (do(note, f"{line} && {start}"),)
        # The config's digest changes on the way, so the line that needs it cannot be printed yet.
        ask = look(
            f"Before the start, ask if {' and '.join(dead)} must go. A VM does not start with a "
            "deleted volume, and must not with one that another node uses:",
            self.context.ghostctl("explain", self.node),
        )
        resume = decide("Follow that answer. Only if it warns of no entry, start the VM:", start)
        return do(note, line), ask, resume

    def dead_entries(self, vm: NodeVm) -> list[Entry]:
        """The unattached ones that could spoil a start. A drain moves a volume that pods want."""
        cases = [*self.beside(Kind.IN_USE_WITHOUT_ATTACHMENT)]
        cases += (ghost for ghost in self.beside(Kind.GHOST) if ghost.spoils_a_start)
        slots = {case.finding.slot for case in cases}
        return [entry for slot, entry in vm.config.entries.items() if slot in slots]

    def if_a_revert_fails(self, vm: NodeVm, *entries: Entry) -> tuple[Step, ...]:
        """Proxmox puts back no entry whose volume was deleted."""
        if all(entry.drive.volume in self.cluster.volumes for entry in entries):
            return ()
        note = "That fails if the volume was deleted. If it worked, go to the last step."
        return decide(note), *self.cold_restart(vm)

    def delete_pods(self, pods: Sequence[Pod]) -> Step:
        kubectl, commands = self.context.kubectl, []
        for pod in pods:
            which = "pod", pod.name, "-n", pod.namespace
            delete, file = kubectl("delete", *which), shlex.quote(f"{pod.name}.yaml")
            save = f"{kubectl('get', *which, '-o', 'yaml')} > {file}"
            commands.append(delete if pod.owner else f"{save} && {delete}")
        if all(pod.owner for pod in pods):
            return do("Delete the pod. Its controller makes a new one:", *commands)
        return do("Delete the pod. With no controller, it is yours to create again:", *commands)

    def wait_for_detach(self, note: str, *attachments: str) -> Step:
        """Longer than the attacher's back-off, and than the controller's wait for a dead node."""
        names = (f"volumeattachment/{name}" for name in attachments)
        return do(note, self.context.kubectl("wait", "--for=delete", "--timeout=8m", *names))


class Machine(Struct, frozen=True):
    """Writes the lines for a VM's Proxmox host."""

    vmid: int
    host: str
    digest: str
    status: VmStatus | None

    @property
    def on_host(self) -> str:
        return f"As root on {self.host}"

    @property
    def is_stopped(self) -> bool:
        return self.status is not None and self.status.state == "stopped"

    def holds(self, slot: Slot | None) -> bool | None:
        """Whether QEMU has a disk in that slot, or None if it has not said."""
        writes = self.status.writes if self.status else None
        return None if writes is None else slot in writes

    def qm(self, verb: str, *words: str) -> str:
        return shlex.join(["qm", verb, str(self.vmid), *words])

    def set(self, *words: str) -> str:
        """With the digest, Proxmox refuses the line once the config has changed."""
        return self.qm("set", *words, "--digest", self.digest)

    def delete_while_stopped(self, *slots: Slot) -> str:
        """The digest does not notice a start, so `qm wait` has to."""
        delete = self.set("--delete", ",".join(map(str, slots)))
        return f"{self.qm('wait', '--timeout', '1')} && {delete}"

    def drop_leak(self, *slots: Slot) -> Step:
        """`drive_del` takes no digest and would pull a live disk, so each line looks first.

        The first `qm status` stops it on the wrong host or a stalled QEMU, which list no disk.
        """
        monitor = ["pvesh", "create", f"/nodes/{self.host}/qemu/{self.vmid}/monitor", "--command"]
        status = self.qm("status", "--verbose")
        return do(
            f"{self.on_host}, drop the leaked block node. The line does nothing if QEMU has a "
            "disk in the slot by then. The slot's controller stays behind, so "
            f"{MIGRATION_FAILS}:",
            *(
                f"{status} | grep -w blockstat && ! {status} | grep -w {slot} && "
                + shlex.join([*monitor, f"drive_del drive-{slot}"])
                for slot in slots
            ),
        )
