"""Catches a name that points nowhere, since silence would look like "all is well"."""

import difflib

from csi_ghost.kube.api import Kube
from csi_ghost.kube.objects import Cluster
from csi_ghost.permissions import LEDGER_NAME
from ghostctl.terminal import warn
from remediator.ledger import Ledger
from remediator.store import LedgerStore


def unknown_node(name: str, cluster: Cluster) -> str | None:
    if name in cluster.nodes or name in cluster.attachments:
        return None
    close = difflib.get_close_matches(name, cluster.nodes, n=1)
    hint = f"did you mean {close[0]}?" if close else "see `kubectl get nodes`"
    return f"--node: there is no node {name}; {hint}"


def no_ledger(namespace: str) -> str:
    return (
        f"namespace {namespace} has no ledger (ConfigMap {LEDGER_NAME}). If a remediator runs "
        "in another namespace, name that with --namespace, or its cap and pauses are not shared."
    )


def read_ledger_or_warn(kube: Kube) -> Ledger:
    ledger = LedgerStore(kube).find()
    if ledger is None:
        warn(no_ledger(kube.namespace))
    return ledger or Ledger()


def unknown_volume(name: str) -> str:
    return f"--volume: no PV goes by {name}; check it against `ghostctl scan`"
