"""Runs the checks, and prints each as a row of a Markdown table."""

import signal
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

from urllib3.exceptions import HTTPError

from csi_ghost import __version__
from csi_ghost.errors import ApiError
from csi_ghost.kube.objects import Node
from csi_ghost.settings import ClusterSettings
from csi_ghost.text import one_line
from tests.conformance import reads, writes
from tests.conformance.scratch import Scratch, admit
from tests.conformance.target import MismatchError, RefusedError, SkippedError, Target, Vm

# The last four come of a reply that has another shape than we assume.
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_FAILURES = (MismatchError, ApiError, HTTPError, LookupError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class Result:
    claim: str
    verdict: str
    detail: str = ""

    def __str__(self) -> str:
        cells = (self.verdict, self.claim, one_line(self.detail).replace("|", "\\|"))
        return f"| {' | '.join(cells)} |"


def run(
    cluster: ClusterSettings,
    vmid: int | None = None,
    storage: str | None = None,
    nodes: tuple[Node, ...] = (),
) -> bool:
    """Did nothing fail? With `storage`, the VM is a scratch VM, and `nodes` must not include it."""
    with closing(Target(cluster, may_write=storage is not None)) as target:
        version = target.get("/version")["version"]
        vm = _choose(target, vmid)
        scratch = admit(vm, storage, nodes) if storage else None
        machine = vm.get("status/current").get("running-machine", "unknown")
        print(one_line(f"csi-ghost {__version__}, Proxmox VE {version}, machine {machine}"))
        print("\n| Result | Assumption | Detail |\n|---|---|---|")
        verdicts = []
        for result in _results(vm, scratch):
            print(result, flush=True)
            verdicts.append(result.verdict)
    counts = (f"{verdicts.count(verdict)} {verdict}" for verdict in ("ok", "FAILED", "skipped"))
    print(f"\n{', '.join(counts)}")
    return "FAILED" not in verdicts


def _choose(target: Target, vmid: int | None) -> Vm:
    for vm in target.vms():
        if vmid in (None, vm.vmid) and (vmid or vm.listed["status"] == "running"):
            if vm.listed["status"] != "running":
                raise RefusedError(f"VM {vmid} is not running. Fix: start it")
            return vm
    wanted = f"VM {vmid}" if vmid else "running VM"
    raise RefusedError(f"the token sees no {wanted}. Fix: grant it VM.Audit on one that runs")


def _results(vm: Vm, scratch: Scratch | None) -> Iterator[Result]:
    for check in reads.CHECKS:
        yield _judge(check.__doc__, check, vm)
    obstacle = "" if scratch else "needs --scratch-vm"
    for check in writes.CHECKS:
        if obstacle:
            yield Result(check.__doc__, "skipped", obstacle)
            continue
        try:
            result = _judge(check.__doc__, check, scratch)
        finally:
            usual = signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTS)
            cleaned = _judge("The scratch VM is left as it was", Scratch.restore, scratch)
            if cleaned.verdict != "ok":
                print(cleaned)  # Here, so that it shows after a Ctrl-C too.
                obstacle = "the scratch VM is not as it was"
            signal.pthread_sigmask(signal.SIG_SETMASK, usual)
        yield Result(result.claim, "FAILED", result.detail or obstacle) if obstacle else result


def _judge(claim: str, check: Callable[..., None], subject: object) -> Result:
    claim = claim.strip()
    try:
        check(subject)
    except SkippedError as reason:
        return Result(claim, "skipped", str(reason))
    except _FAILURES as error:
        detail = str(error) if isinstance(error, MismatchError | ApiError) else repr(error)
        return Result(claim, "FAILED", detail)
    return Result(claim, "ok")
