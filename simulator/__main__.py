"""`python -m simulator`: serve a scenario until SIGTERM."""

import argparse
import os
import signal
import sys
import threading
from pathlib import Path

from simulator.scenarios import SCENARIOS, scenario
from simulator.serving import Simulator
from simulator.world import World

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port number")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:18} {entry.summary}" for name, entry in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        prog="python -m simulator",
        description="Serve a simulated Proxmox and Kubernetes API until SIGTERM.",
        epilog=f"scenarios:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--scenario", required=True, choices=SCENARIOS, metavar="NAME", help="see below")
    add("--state-dir", required=True, type=Path, metavar="DIR", help="gets the client's files")
    add("--listen", default="127.0.0.1", metavar="ADDRESS", help="default: 127.0.0.1")
    add("--advertise", metavar="HOST", help="the name that clients use; default: --listen")
    add("--proxmox-port", type=_port, default=0, metavar="P", help="a second region takes P+1")
    add("--kubernetes-port", type=_port, default=0, metavar="P", help="default: any free port")
    return parser


def _stalled(name: str) -> set[tuple[str, str]]:
    """The nodes and volumes that a scenario shows halfway, found by letting a copy of it go on."""
    return {(s.args[0].name, s.args[1].volid) for s in scenario(name).steps() if s()}


def _work(world: World, stalled: set[tuple[str, str]], stop: threading.Event) -> None:
    """Plays controller, driver and kubelet, so that a cure can be seen."""
    while not stop.wait(1):
        for step in world.steps():
            if (step.args[0].name, step.args[1].volid) not in stalled:
                step()


def _serve(options: argparse.Namespace) -> None:
    directory: Path = options.state_dir
    os.umask(0o022)
    # Clients wait for this file, and an earlier run's names another certificate.
    (directory / "config.yaml").unlink(missing_ok=True)
    with Simulator(
        scenario(options.scenario),
        listen=options.listen,
        advertise=options.advertise,
        proxmox_port=options.proxmox_port,
        kubernetes_port=options.kubernetes_port,
        log_size=0,
    ) as simulator:
        stop = threading.Event()
        work = simulator.world, _stalled(options.scenario), stop
        threading.Thread(target=_work, args=work, name="actors", daemon=True).start()
        config = simulator.write_config(directory, relative=True)
        for endpoint in simulator.endpoints:
            print(f"{endpoint.api} {endpoint.region}".ljust(12), endpoint.url)
        print(f"Serving {options.scenario}; the settings are in {config}", flush=True)
        signal.sigwait(_STOP_SIGNALS)
        stop.set()
        for harm in simulator.world.harm():
            print(f"harm: {harm}", file=sys.stderr)


def main() -> int:
    options = _parser().parse_args()
    # Before any thread starts, so that they all leave these to sigwait.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        _serve(options)
    except (OSError, OverflowError, UnicodeError) as error:
        writing = isinstance(error, OSError) and error.filename
        what = f"write to {options.state_dir}" if writing else f"serve on {options.listen}"
        print(f"simulator: cannot {what}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
