"""The worker's part in the attach check: all that must not delay an answer."""

import uuid
from contextlib import suppress

from csi_ghost.diagnosis.report import NodeVm, Report
from csi_ghost.errors import ApiError, Unknown
from csi_ghost.hazards.mounting import Cure, cure_of
from csi_ghost.hazards.use import pods_using
from csi_ghost.kube.objects import Attachment, Claim, Cluster, Volume
from csi_ghost.ledger.entries import ATTACH_CHECK, Attempt, Disk, Outcome
from csi_ghost.ledger.ledger import Ledger
from csi_ghost.ledger.scope import Scope
from csi_ghost.proxmox.vms import VmId
from csi_ghost.refusals import Fault, Refusal
from csi_ghost.volumes import VolumeId
from remediator.attach.check import AttachCheck
from remediator.engine import Engine
from remediator.observer import Observer
from remediator.state.refusals import mark
from remediator.watching.look import Look

# For so long after a refusal every replica looks at its node, whatever its cache shows.
_LOOKED_AT_FOR = 30
_RETRY_EVERY = 60


class FollowUp:
    def __init__(self, check: AttachCheck, engine: Engine, observer: Observer) -> None:
        self._check, self._engine, self._observer = check, engine, observer
        # When an attachment was last retried, by its uid and the VM's digest.
        self._retried: dict[tuple[str, str], float] = {}

    def scopes(self, ledger: Ledger) -> list[Scope]:
        """The nodes that need a look: to record a refusal, to cure it, or to see an eject end."""
        check, now = self._check, self._engine.clock.now()
        nodes = {va.node for va, _ in list(check.refused)}
        nodes |= {a.disk.k8s_node for a in ledger.refusals if now - a.started_at < _LOOKED_AT_FOR}
        nodes |= {node for node, _ in check.ejects.outstanding(ledger, now)}
        vms = check.latest.vms if check.latest else ()
        nodes |= {va.node for vm in vms for va in vm.attachments if va.is_refused}
        return [Scope(k8s_node=node) for node in sorted(nodes)]

    def after(self, look: Look, ledger: Ledger, looked_at: float) -> None:
        report = look.report
        if isinstance(cluster := report.snapshot.cluster, Unknown):
            return
        self._check.latest = report
        self._record(report, cluster)
        for vm in (vm for vm in report.vms if vm.vm.id in look.vms):
            self._check.ejects.see(vm, ledger, looked_at)
            for va in vm.attachments if vm.qemu_responsive else ():
                if va.is_refused and va.volume and cure_of(vm, va, cluster)[0] is Cure.RETRY:
                    self._retry(vm, va)

    def _retry(self, vm: NodeVm, va: Attachment) -> None:
        """Left to itself, the attacher would wait for up to five minutes."""
        assert va.refusal is not None
        now, key = self._engine.clock.now(), (va.uid, vm.config.digest)
        self._retried = {k: at for k, at in self._retried.items() if now - at < _RETRY_EVERY}
        if key not in self._retried and va.refusal.fault is not Fault.RETRY:
            with suppress(ApiError):  # The next look tries again.
                mark(self._observer.kube, va, Refusal(va.refusal.slot, Fault.RETRY))
                self._retried[key] = now

    def _record(self, report: Report, cluster: Cluster) -> None:
        engine, queue, attempts = self._engine, self._check.refused, []
        vms = {node: vm for vm, node in report.node_vms.items()}
        waiting = (queue.popleft() for _ in range(len(queue)))
        for (_, refusal), va in {(va.uid, why): va for va, why in waiting}.items():
            pvs = [pv for its in cluster.volumes.values() for pv in its if pv.name == va.pv]
            attempt = Attempt(
                id=uuid.uuid4().hex,
                action=ATTACH_CHECK,
                by=engine.policy.holder,
                disk=_disk(va, pvs, vms.get(va.node, VmId("", 0)), cluster),
                started_at=engine.clock.now(),
                outcome=Outcome.DRY_RUN if engine.policy.is_dry_run else Outcome.REFUSED,
                detail=refusal.why,
                attachment_uid=va.uid,
            )
            attempts.append(attempt)
            pods = self._observer.pods(va.node, consistent=False)
            engine.announcer.refused(
                attempt, () if isinstance(pods, Unknown) else pods_using(pvs, pods)
            )
        if attempts:
            engine.store.insist(lambda current: current.with_refusals(attempts))
            engine.announcer.flush()


def _disk(va: Attachment, pvs: list[Volume], vm: VmId, cluster: Cluster) -> Disk:
    claim, node = (pvs and pvs[0].claim) or Claim("", ""), cluster.nodes.get(va.node)
    volume = VolumeId.from_handle(pvs[0].handle) if pvs else va.volume
    return Disk(
        pve_cluster=vm.region,
        vmid=vm.vmid,
        k8s_node=va.node,
        slot="" if va.slot is None else str(va.slot),
        volume=str(volume or ""),
        node_uid=node.uid if node else "",
        claim_namespace=claim.namespace,
        claim=claim.name,
        claim_uid=claim.uid,
    )
