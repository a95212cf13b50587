"""Sets the stage, lets the services work, and checks the end against what the simulator knows."""

import secrets
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from csi_ghost.clock import SystemClock
from csi_ghost.errors import SettingsError
from csi_ghost.observer import Observer
from csi_ghost.report import Report
from csi_ghost.settings import load_settings
from csi_ghost.text import counted
from ghostctl.demo.alerting import alerting, exported_ghosts
from ghostctl.demo.narrator import Narrator
from ghostctl.demo.processes import DemoError, Server, serving
from ghostctl.exits import Exit
from ghostctl.terminal import Terminal
from ghostctl.views import show_findings, show_slots, show_verdict
from simulator import SCENARIOS, Simulator, World, scenario

_RULES = {
    "dry_run": False,
    "confirm_after": "3s",
    "confirm_orphans_after": "6s",
    "max_detaches": 5,
    "window": "8s",
}
_LONGEST_STORY = 45


def run(name: str, keep_running: bool) -> Exit:
    terminal = Terminal()
    if name == "list":
        for known, entry in SCENARIOS.items():
            terminal.paragraph(entry.summary, 19, "bold", label=known)
        return Exit.OK
    if name not in SCENARIOS:
        raise SettingsError(f"--scenario: must be one of {', '.join(SCENARIOS)}")
    # So that the children are stopped however the demo is.
    for signum in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, signal.default_int_handler)
    status = Exit.INTERRUPTED
    try:
        with ExitStack() as stage:
            status = _play(stage, terminal, name)
            if keep_running:
                terminal.heading("The endpoints above stay up until you press Ctrl-C.")
                signal.pause()
    except KeyboardInterrupt:
        pass
    except DemoError as error:
        Terminal(stderr=True).paragraph(f"ghostctl: {error}")
        return Exit.TROUBLE
    return status


def _play(stage: ExitStack, terminal: Terminal, name: str) -> Exit:
    world = scenario(name)
    terminal.paragraph(f"Simulating {name}. {SCENARIOS[name].summary}", style="bold")
    directory = Path(stage.enter_context(tempfile.TemporaryDirectory(prefix="csi-ghost-")))
    token_file = directory / "webhook-token"
    token_file.write_text(secrets.token_hex())
    config = stage.enter_context(Simulator(world, log_size=0)).write_config(
        directory,
        exporter={"refresh_interval": "1s"},
        remediator={**_RULES, "webhook_token_file": str(token_file)},
    )
    before = _scan(config)
    terminal.line()
    show_slots(terminal, before)

    exporter = stage.enter_context(serving("exporter", _command("exporter", config), directory))
    remediator = stage.enter_context(
        serving("remediator", _command("remediator", config), directory)
    )
    exporter.wait_until_ready()
    remediator.wait_until_ready()
    monitoring = stage.enter_context(alerting(exporter, remediator, token_file, directory))
    terminal.heading("Running, with short timers")
    for server in (exporter, remediator, *monitoring):
        server.wait_until_ready()
        terminal.line(f"  {server.name:<14}{server.url}")
    terminal.line(f"  {'try':<14}ghostctl status -c {config}")
    carrier = "Prometheus and Alertmanager" if monitoring else "a built-in relay"
    terminal.line(f"  Alerts go through {carrier}.")
    terminal.line()

    _watch(exporter, Narrator(remediator.log, terminal))
    after = _scan(config)
    if before.ghosts:
        terminal.heading("Afterwards")
        show_slots(terminal, after)
    if len(after.findings) > len(after.ghosts):
        show_findings(terminal, after)
    show_verdict(terminal, after, is_storm=after.is_storm)
    return _testify(terminal, world)


def _command(service: str, config: Path) -> list[str]:
    return [sys.executable, "-m", f"{service}.main", f"--config.file={config}", "--log.format=json"]


def _scan(config: Path) -> Report:
    with Observer(load_settings([config], {}), SystemClock()) as observer:
        return observer.refresh()


def _watch(exporter: Server, narrator: Narrator) -> None:
    """Until every ghost is gone, or held for a reason that time will not change."""
    deadline = time.monotonic() + _LONGEST_STORY
    while time.monotonic() < deadline:
        ghosts = exported_ghosts(exporter)
        narrator.catch_up()
        if all(narrator.is_held_for_good(ghost["volume"]) for ghost in ghosts):
            return
        time.sleep(0.3)
    raise DemoError(f"ghosts were still waiting after {_LONGEST_STORY}s")


def _testify(terminal: Terminal, world: World) -> Exit:
    if harm := world.harm():
        terminal.paragraph(f"Harm was done: {'; '.join(harm)}", style="bold red")
        return Exit.TROUBLE
    vms = [vm for region in world.regions.values() for vm in region.vms.values()]
    mounted = sum(device.mounted for vm in vms for device in vm.devices.values())
    terminal.paragraph(
        f"The simulator confirms: {counted(len(world.removals), 'disk')} detached, all "
        f"{mounted} mounted disks still in place, nothing destroyed.",
        style="green",
    )
    return Exit.OK
