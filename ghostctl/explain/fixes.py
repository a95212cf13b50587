"""Advice for a pod that is stuck where no finding is, or none yet."""

from collections.abc import Iterator, Sequence

from csi_ghost.advice import Advice, Advisor
from csi_ghost.advice.obstacles import controller_behind
from csi_ghost.advice.steps import decide, look
from csi_ghost.diagnosis.findings import Finding, Kind
from csi_ghost.diagnosis.report import Report
from csi_ghost.hazards.use import pods_using
from csi_ghost.kube.objects import Attachment, Cluster, Fence, Pod
from ghostctl.can_drain.scheduling import CORDONED
from ghostctl.can_drain.verdict import Verdict
from ghostctl.explain.chain import Chain, State
from ghostctl.views import some


def for_chains(chains: Sequence[Chain], report: Report, advisor: Advisor) -> list[Advice]:
    found = (advice for chain in chains for advice in _for_chain(chain, report, advisor))
    return list(dict.fromkeys(found))


def for_vms(report: Report, advisor: Advisor) -> list[Advice]:
    if report.blind:
        doctor = look("See what is in the way:", advisor.context.ghostctl("doctor"))
        steps = doctor, decide("Bring the VM's host back, or mend the token. Change no disk yet.")
        return [Advice("The VM cannot be read, so nothing is known of its disks.", steps)]
    return [advice for vm in report.vms if (advice := advisor.advise_on_vm(vm))]


def for_unread(report: Report, advisor: Advisor) -> Advice:
    """For a chain that is whole, while something else could not be read."""
    ghostctl = advisor.context.ghostctl
    nodes = [*(vm.node.name for vm in report.vms if vm.unseen), *(vm.node for vm in report.blind)]
    lines = [ghostctl("explain", node) for node in nodes[:3]] or [ghostctl("doctor")]
    text = "Nothing that was read is in its way, but a VM that was not could hold its disk too."
    return Advice(text, (look("See to what could not be read:", *lines),))


def _for_chain(chain: Chain, report: Report, advisor: Advisor) -> Iterator[Advice]:
    fault, context = chain.first_fault, advisor.context
    if fault is None:
        return
    if fault.name == "pod":
        line = context.ghostctl("explain", fault.detail.partition(" ")[0])
        yield Advice("Its pod has no node.", (look("See why:", line),))
    elif fault.name == "claim":
        yield _for_claim(chain, advisor)
    elif isinstance(chain.rival, Fence):
        status = look("See until when it may stay:", context.ghostctl("status"))
        yield Advice("csi-ghost is detaching this disk. The pod gets it afterwards.", (status,))
    elif chain.rival:
        yield _for_rival(chain.rival, report, advisor)
    elif fault.name == "attachment" and chain.attachment:
        yield advisor.advise(_stuck(chain.attachment, report))
    elif fault.name == "attachment":
        yield controller_behind(
            advisor.context, "A pod wants the volume, and nothing is attaching it."
        )
    else:
        vms = [vm for vm in report.vms if vm.node.name == chain.node]
        blind = [vm for vm in report.blind if vm.node == chain.node]
        yield from for_vms(Report(report.snapshot, vms, blind, []), advisor)


def _for_claim(chain: Chain, advisor: Advisor) -> Advice:
    namespace, _, name = (chain.claim or "").partition("/")
    describe = advisor.context.kubectl("describe", "pvc", name, "-n", namespace)
    return Advice(
        "There is no disk to attach yet.",
        (look("Read the claim's events:", describe), decide("Create it, or fix what they name.")),
    )


def _stuck(va: Attachment, report: Report) -> Finding:
    """What it will be reported as if it goes on."""
    kind = Kind.STUCK_ATTACHING if va.deleted_at is None else Kind.STUCK_DETACHING
    vm = next((vm for vm, node in report.node_vms.items() if node == va.node), None)
    return Finding(kind, "", vm, va.node, va.slot, va.volume, va.pv, attachment=va.name)


def _for_rival(va: Attachment, report: Report, advisor: Advisor) -> Advice:
    cluster, kubectl = report.snapshot.cluster, advisor.context.kubectl
    assert isinstance(cluster, Cluster)
    if not va.is_settled:
        return advisor.advise(_stuck(va, report))
    if (node := cluster.nodes.get(va.node)) and not node.is_ready:
        taint = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
        return Advice(
            f"{va.node} is not Ready, and its pod may still be writing to the disk.",
            (
                look("See since when:", kubectl("describe", "node", va.node)),
                decide(
                    "Bring it back. Or, only if its VM is stopped, release its volumes; remove the "
                    "taint before the node returns:",
                    kubectl("taint", "node", va.node, taint),
                ),
            ),
        )
    pvs = cluster.volumes.get(va.volume, ()) if va.volume else ()
    users = [f"{pod.namespace}/{pod.name}" for pod in pods_using(pvs, report.pods.get(va.node, ()))]
    if not users and va.node in report.pods:
        return controller_behind(
            advisor.context, f"No pod on {va.node} wants it, so it should detach."
        )
    on_node = f"--field-selector=spec.nodeName={va.node}"
    return Advice(
        f"A disk serves one node at a time, and {some(users) or 'a pod'} on {va.node} has it.",
        (
            look("See that node's pods:", kubectl("get", "pods", "-A", on_node)),
            decide("Stop one of the two. A Deployment with a disk needs `strategy: Recreate`."),
        ),
    )


def for_unplaced(
    pod: Pod, chains: Sequence[Chain], verdict: Verdict, advisor: Advisor
) -> list[Advice]:
    for chain in chains:
        if chain.links[-1].name == "claim" and chain.links[-1].state is State.BROKEN:
            return [_for_claim(chain, advisor)]
    if verdict.fits:
        return [look_elsewhere(pod, advisor)]
    cluster, kubectl = verdict.report.snapshot.cluster, advisor.context.kubectl
    assert isinstance(cluster, Cluster)
    cures = [advice for _, advice in advisor.plan(verdict.findings)]
    objections = {why: nodes for one in verdict.outcomes for why, nodes in one.objections.items()}
    for vm in verdict.report.vms:
        if vm.node.original_limit is not None:
            line = advisor.context.ghostctl("explain", vm.node.name)
            text = f"csi-ghost has lowered the limit of {vm.node.name} until its trouble is over."
            cures.append(Advice(text, (look("See that trouble:", line),)))
    if cordoned := objections.get(CORDONED):
        uncordon = decide("If the cordon's reason is gone:", kubectl("uncordon", cordoned[0]))
        steps = look("See the nodes:", kubectl("get", "nodes")), uncordon
        cures.append(Advice(f"It could go to {cordoned[0]}, which is cordoned.", steps))
    if cures:
        return cures
    limits = "custom-columns=NODE:.metadata.name,LIMIT:.spec.drivers[*].allocatable.count"
    more = decide(
        "Add a node where its volume can attach, move another volume's pod away, or raise the "
        "label csi.proxmox.sinextra.dev/max-volume-attachments of a node that has free slots."
    )
    steps = look("See the limits:", kubectl("get", "csinodes", "-o", limits)), more
    return [Advice("No node that can reach its volume has room for it.", steps)]


def look_elsewhere(pod: Pod, advisor: Advisor) -> Advice:
    describe = advisor.context.kubectl("describe", "pod", pod.name, "-n", pod.namespace)
    text = "No Proxmox volume is in its way. A kubelet may take two minutes to try a mount again."
    return Advice(text, (look("Read its events:", describe),))
