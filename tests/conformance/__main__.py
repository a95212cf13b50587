"""Check what csi-ghost assumes of Proxmox. See docs/conformance.md."""

import argparse
import os
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from urllib3.exceptions import HTTPError

from csi_ghost.errors import ApiError, SettingsError
from csi_ghost.kube.lists import read_cluster
from csi_ghost.kube.objects import Node
from csi_ghost.kube.reader import KubeReader
from csi_ghost.settings import KubernetesSettings, load_settings
from csi_ghost.text import one_line
from simulator import ADMINISTRATOR, Simulator, World
from tests.conformance import reads, suite
from tests.conformance.target import MismatchError, RefusedError

_LOGIN = ("PVE_TOKEN_ID", "PVE_TOKEN_SECRET")
_TRUST = ("PVE_CA_FILE", "PVE_FINGERPRINT", "PVE_INSECURE")


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tests.conformance",
        description=__doc__,
        epilog=f"The token comes from {' and '.join(_LOGIN)}, and trust from {', '.join(_TRUST)}.",
    )
    parser.add_argument("url", nargs="?", help="default: a simulator that is started for the run")
    vm = parser.add_mutually_exclusive_group()
    vm.add_argument("--vm", type=int, metavar="ID", help="a running VM to read; default: the first")
    vm.add_argument("--scratch-vm", type=int, metavar="ID", help="a running VM to change")
    parser.add_argument("--storage", metavar="NAME", help="where to make its disks of 1 GiB")
    cluster = parser.add_mutually_exclusive_group()
    cluster.add_argument(
        "--kubeconfig",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a cluster whose nodes are refused as scratch VMs; may be repeated",
    )
    cluster.add_argument("--no-kubernetes", action="store_true", help="this Proxmox hosts none")
    options = parser.parse_args(arguments)
    if options.scratch_vm is not None and not options.storage:
        parser.error("--scratch-vm needs --storage")
    if options.storage and options.scratch_vm is None:
        parser.error("--storage needs --scratch-vm")
    if options.storage and not (options.kubeconfig or options.no_kubernetes):
        parser.error("--scratch-vm needs --kubeconfig, to rule out a node, or --no-kubernetes")
    if not options.url and (options.storage or options.vm is not None):
        parser.error("a VM needs the URL of its Proxmox")
    return options


def _nodes(kubeconfig: Path) -> list[Node]:
    with closing(KubeReader(KubernetesSettings(kubeconfig))) as kube, ThreadPoolExecutor() as pool:
        return list(read_cluster(kube, pool).nodes.values())


def _against_a_host(options: argparse.Namespace) -> bool:
    if not all(os.environ.get(name) for name in _LOGIN):
        raise RefusedError(f"there is no token. Fix: set {' and '.join(_LOGIN)}")
    environ = {name: os.environ.get(name, "") for name in (*_LOGIN, *_TRUST)}
    [cluster] = load_settings([], environ | {"PVE_URL": options.url}).clusters
    nodes = tuple(node for path in options.kubeconfig for node in _nodes(path))
    vmid = options.vm if options.scratch_vm is None else options.scratch_vm
    return suite.run(cluster, vmid, options.storage, nodes)


def _against_the_simulator() -> bool:
    world = World()
    world.region().add_vm(900, "scratch")
    token = world.region().add_account("conformance@pve!all", ADMINISTRATOR).id
    world.region().pveum(reads.probe_line(token))
    with Simulator(world) as simulator, tempfile.TemporaryDirectory() as directory:
        config = simulator.write_config(Path(directory), token=token)
        print("Against the simulator. Give a URL to check a real host.\n")
        return suite.run(load_settings([config], {}).clusters[0], 900, "local-lvm")


def main(arguments: list[str] | None = None) -> int:
    options = _options(arguments)
    try:
        passed = _against_a_host(options) if options.url else _against_the_simulator()
    except (RefusedError, SettingsError, ApiError) as error:
        return _fail(str(error))
    except (MismatchError, HTTPError, OSError, ValueError, LookupError) as error:
        fix = f"check the URL, the token, and one of {', '.join(_TRUST)}"
        return _fail(f"cannot use that Proxmox: {error}. Fix: {fix}")
    except KeyboardInterrupt:
        return 130
    return 0 if passed else 1


def _fail(message: str) -> int:
    print(f"conformance: {one_line(message)}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    # So that the scratch VM is put back however the run is stopped.
    for signum in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, signal.default_int_handler)
    sys.exit(main())
