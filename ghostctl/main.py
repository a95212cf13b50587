"""`ghostctl`: its commands and flags.

Each command imports its own module when it runs, so that `--help` need not load the API clients.
"""

import os
import sys
from enum import StrEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from csi_ghost import __version__
from csi_ghost.durations import parse_duration
from csi_ghost.errors import ApiError, SettingsError
from csi_ghost.text import printable
from ghostctl.exits import Exit

if TYPE_CHECKING:
    from csi_ghost.settings import Settings

app = typer.Typer(
    help="Finds and detaches ghost disks on the Proxmox VMs of a Kubernetes cluster.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Format(StrEnum):
    TEXT = auto()
    JSON = auto()


class Role(StrEnum):
    EXPORTER = auto()
    REMEDIATOR = auto()


def _duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _name(text: str) -> str:
    """An empty name, as from an unset shell variable, must not come to mean "all"."""
    if not 0 < len(text.strip()) <= 300 or not text.isprintable():
        raise typer.BadParameter("must be one line of 1 to 300 characters")
    return text.strip()


Files = Annotated[
    list[Path] | None,
    typer.Option(
        "--config.file",
        "-c",
        metavar="FILE",
        help="Settings; repeat it to lay one file over another. Default: the PVE_* variables.",
    ),
]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAME", help="Where the remediator's ledger is."),
]
Node = Annotated[str | None, typer.Option(parser=_name, metavar="NAME", help="Only this node.")]
Volume = Annotated[
    str | None,
    typer.Option(
        parser=_name, metavar="NAME", help="Only this volume: storage:disk, PV or namespace/claim."
    ),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="The output format.")]


def _settings(files: list[Path] | None, namespace: str | None) -> "Settings":
    from csi_ghost.logs import configure_logs
    from csi_ghost.settings import load_settings

    # On a terminal the tables say it all. In a CronJob, the log is the record.
    configure_logs("warn" if sys.stderr.isatty() else "info", "logfmt")
    return load_settings(files or [], os.environ, namespace=namespace)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ghostctl {__version__}")
        raise typer.Exit


@app.callback()
def _global_flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def scan(
    files: Files = None,
    namespace: Namespace = None,
    node: Node = None,
    output: Output = Format.TEXT,
) -> None:
    """Show each VM's slots, and every finding.

    Exit status: 0 clean, 1 findings, 2 usage or settings, 3 something could not be read.
    """
    from ghostctl.scan import run

    raise typer.Exit(run(_settings(files, namespace), node, as_json=output is Format.JSON))


@app.command()
def reconcile(
    files: Files = None,
    namespace: Namespace = None,
    apply: Annotated[
        bool, typer.Option("--apply", help="Really detach. So does DRY_RUN=false.")
    ] = False,
    node: Node = None,
    volume: Volume = None,
    confirm_after: Annotated[
        float | None,
        typer.Option(parser=_duration, metavar="DURATION", help="How long to watch each ghost."),
    ] = None,
    ignore_storm: Annotated[
        bool, typer.Option("--ignore-storm", help="Go on in a storm. All other guards still hold.")
    ] = False,
) -> None:
    """Confirm ghosts and, with --apply, detach them.

    Exit status: 0, or 1 if an attempt failed or its outcome is unknown, 2 usage or settings,
    3 something could not be read.
    """
    from ghostctl.reconcile import run

    settings = _settings(files, namespace)
    raise typer.Exit(run(settings, node, volume, apply, confirm_after, ignore_storm))


@app.command()
def status(files: Files = None, namespace: Namespace = None, output: Output = Format.TEXT) -> None:
    """Show requests, holds, the budget and recent attempts."""
    from ghostctl.status import run

    raise typer.Exit(run(_settings(files, namespace), as_json=output is Format.JSON))


@app.command()
def pause(
    reason: Annotated[
        str, typer.Option(parser=_name, metavar="TEXT", help="Why, for whoever finds it.")
    ],
    files: Files = None,
    namespace: Namespace = None,
    node: Node = None,
    volume: Volume = None,
    duration: Annotated[
        float | None,
        typer.Option(
            "--for", parser=_duration, metavar="DURATION", help="End by itself after this long."
        ),
    ] = None,
) -> None:
    """Stop all detaches, or those of a node or a volume."""
    from ghostctl.pauses import pause

    raise typer.Exit(pause(_settings(files, namespace), node, volume, reason, duration))


@app.command()
def resume(
    files: Files = None,
    namespace: Namespace = None,
    node: Node = None,
    volume: Volume = None,
    every: Annotated[bool, typer.Option("--all", help="End every pause.")] = False,
) -> None:
    """End the pause that was made with the same flags."""
    from ghostctl.pauses import resume

    raise typer.Exit(resume(_settings(files, namespace), node, volume, every))


@app.command()
def doctor(
    files: Files = None,
    namespace: Namespace = None,
    role: Annotated[Role | None, typer.Option(help="Require just what this service needs.")] = None,
) -> None:
    """Check settings, TLS, permissions and node mapping.

    Exit status: 0, or 1 if a check failed, 2 usage or settings.
    """
    from ghostctl.doctor import run

    raise typer.Exit(run(_settings(files, namespace), role))


@app.command()
def demo(
    scenario: Annotated[
        str, typer.Option(metavar="NAME", help="What to simulate; `list` shows the names.")
    ] = "crowded-vm",
    keep_running: Annotated[
        bool, typer.Option("--keep-running", help="Leave the endpoints up until Ctrl-C.")
    ] = False,
    files: Annotated[
        list[Path] | None,
        typer.Option("--config.file", "-c", metavar="FILE", help="Ignored: it uses no cluster."),
    ] = None,
) -> None:
    """Run it all against a simulated cluster, on loopback."""
    from ghostctl.demo.story import run

    raise typer.Exit(run(scenario, keep_running))


def main() -> None:
    try:
        app(prog_name="ghostctl")
    except (SettingsError, ApiError) as error:
        print(f"ghostctl: {printable(str(error))}", file=sys.stderr)
        sys.exit(Exit.USAGE if isinstance(error, SettingsError) else Exit.UNREADABLE)
    except OSError as error:
        print(f"ghostctl: {printable(str(error))}", file=sys.stderr, flush=True)
        os._exit(Exit.USAGE)  # A normal exit would try the output that failed once more.


if __name__ == "__main__":
    main()
