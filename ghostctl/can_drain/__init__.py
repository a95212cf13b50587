"""`ghostctl can-drain`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from csi_ghost.advice import Advice, Advisor
from csi_ghost.advice.steps import do, look
from csi_ghost.clock import SystemClock
from csi_ghost.diagnosis.report import NodeVm
from csi_ghost.errors import ApiError
from csi_ghost.hazards.stale import migration_hazards, start_hazards
from csi_ghost.reading import Reader
from csi_ghost.settings import Settings
from csi_ghost.text import counted
from ghostctl.can_drain.scheduling import Tenant, read_hosts, read_tenants
from ghostctl.can_drain.verdict import Verdict, judge
from ghostctl.exits import Exit
from ghostctl.lookup import resolve_node
from ghostctl.terminal import Terminal
from ghostctl.views import advice_json, show_advice, some

_IGNORED = (
    "This goes by volumes alone. It ignores CPU, memory, pod affinity and disruption budgets."
)
# `kubectl drain` leaves the pods of these where they are.
_STAYS = ("DaemonSet/", "Node/")


def run(settings: Settings, node: str, *, as_json: bool) -> Exit:
    terminal = Terminal()
    try:
        with Reader(settings, SystemClock()) as reader:
            hosts = read_hosts(reader.kube)
            node = node if node in hosts else resolve_node(settings, node)
            tenants = read_tenants(reader.kube)
            movers = [tenant for tenant in tenants if _must_move(tenant, node)]
            verdict = judge(reader, settings, movers, tenants, hosts, leaving=node)
    except ApiError as error:
        if not as_json:
            raise
        unread = {"complete": False, "unread": [str(error)]}
        terminal.json({"node": node, "fits": None, "stuck": [], **unread})
        return Exit.UNREADABLE

    fixes = _fixes(verdict, node, verdict.advisor)
    if as_json:
        terminal.json(_as_json(node, verdict, fixes))
    else:
        _show(terminal, node, verdict, fixes, verdict.advisor)
    if verdict.report.unread or verdict.fits is None:
        return Exit.UNREADABLE
    return Exit.OK if verdict.fits else Exit.TROUBLE


def _must_move(tenant: Tenant, node: str) -> bool:
    pod = tenant.pod
    is_evicted = pod.node == node and not pod.is_deleting and not pod.owner.startswith(_STAYS)
    return is_evicted and bool(tenant.pvs)


def _fixes(verdict: Verdict, node: str, advisor: Advisor) -> list[Advice]:
    if verdict.bar:
        return [verdict.bar]
    leaving = [vm for vm in verdict.report.vms if vm.node.name == node]
    fixes = [
        fix.after(f"Its disks cannot leave {node} yet.")
        for vm in leaving
        if verdict.outcomes and (fix := advisor.advise_on_vm(vm, unplugs=True))
    ]
    fixes += (warning for vm in leaving for warning in _warnings(vm, verdict))
    if not verdict.fits:
        return fixes + [advice for _, advice in advisor.plan(verdict.findings)]
    if verdict.traps:
        reasons = "; ".join(f"{name} is {room.shortage}" for name, room in verdict.traps.items())
        cordon = advisor.context.kubectl("cordon", *verdict.traps)
        fixes.append(
            Advice(
                f"The scheduler may pick a node where the disk will not attach safely: {reasons}.",
                (do("Keep pods off it first, then ask again:", cordon),),
            )
        )
    return fixes


def _warnings(vm: NodeVm, verdict: Verdict) -> Iterator[Advice]:
    """What could go wrong in the drain, and in the restart or migration that it is usually for."""
    report, context = verdict.report, verdict.advisor.context
    cure = (look("See the cure:", context.ghostctl("explain", vm.node.name)),)
    if verdict.outcomes and context.has_failed_on(vm.vm.id):
        yield Advice(
            "The last unplug on this VM failed. A disk that will not come out stays in the VM "
            "while its pod gets it on another node.",
            cure,
        )
    for hazard in start_hazards(vm, report):
        yield Advice(f"Do not restart the VM cold with {hazard.slot} in it: {hazard.detail}.", cure)
    if found := [hazard.detail for hazard in migration_hazards(vm) if not hazard.is_unknown]:
        yield Advice(f"{'. '.join(found)}. A cold restart of the VM ends that.")


def _pods(verdict: Verdict, fits: bool | None) -> list[str]:
    outcomes = (outcome for outcome in verdict.outcomes if outcome.fits is fits)
    return sorted(str(tenant) for outcome in outcomes for tenant in outcome.load.tenants)


def _as_json(node: str, verdict: Verdict, fixes: Sequence[Advice]) -> dict[str, object]:
    return {
        "node": node,
        "fits": verdict.fits,
        "stuck": _pods(verdict, False),
        "unknown": _pods(verdict, None),
        "pods": [
            {
                "pod": str(tenant),
                "volumes": sorted(map(str, tenant.volumes)),
                "fits": outcome.fits,
                "to": outcome.node,
                "objections": outcome.objections,
            }
            for outcome in verdict.outcomes
            for tenant in outcome.load.tenants
        ],
        "traps": {name: room.shortage for name, room in verdict.traps.items()},
        "commands": [command for fix in fixes for command in fix.commands],
        "fixes": [advice_json(fix) for fix in fixes],
        "ignores": _IGNORED,
        "complete": not verdict.report.unread,
        "unread": verdict.report.unread,
    }


def _show(
    terminal: Terminal, node: str, verdict: Verdict, fixes: Sequence[Advice], advisor: Advisor
) -> None:
    groups: dict[tuple[bool | None, str | None, tuple[str, ...]], list[str]] = defaultdict(list)
    for outcome in sorted(verdict.outcomes, key=lambda outcome: outcome.fits is not True):
        reasons = tuple(f"{some(nodes)}: {why}" for why, nodes in outcome.objections.items())
        groups[outcome.fits, outcome.node, reasons] += map(str, outcome.load.tenants)
    for (fits, target, reasons), pods in groups.items():
        if fits:
            terminal.heading(f"Room on {target} for {counted(len(pods), 'pod')}", "bold green")
        else:
            word = "No room" if fits is False else "No known room"
            terminal.heading(f"{word} for {counted(len(pods), 'pod')}", "bold red")
        for pod in sorted(pods):
            terminal.line(f"  {pod}")
        for reason in reasons or (() if fits else ("There is no other node.",)):
            terminal.paragraph(reason, 6, "yellow", label="    -")
    for fix in fixes:
        terminal.line()
        show_advice(terminal, fix, advisor)
    if unread := verdict.report.unread:
        terminal.unread(unread)

    total = counted(sum(len(outcome.load.tenants) for outcome in verdict.outcomes), "pod")
    if verdict.bar:
        terminal.heading(f"No: do not drain {node} until that is put right.", "bold red")
    elif verdict.fits is None:
        terminal.heading(f"Unknown: the pods of {node} need a VM that was not read.", "bold yellow")
    elif not verdict.fits:
        stuck = len(_pods(verdict, False))
        terminal.heading(f"No: {stuck} of {total} with volumes would be stuck.", "bold red")
    elif not verdict.outcomes:
        terminal.heading(f"Yes: no pod with a volume has to leave {node}.", "bold green")
    elif fixes or unread:
        terminal.heading(f"There is room for {total} with volumes, but see above.", "bold yellow")
    else:
        terminal.heading(f"Yes: there is room for {total} with volumes.", "bold green")
    terminal.paragraph(_IGNORED, style="dim")
