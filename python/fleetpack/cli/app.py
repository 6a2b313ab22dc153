"""The list of commands."""

from typing import Annotated

import typer

from fleetpack._core import __version__
from fleetpack.cli.demo import demo
from fleetpack.cli.doctor import doctor
from fleetpack.cli.export import export
from fleetpack.cli.install import forget, install
from fleetpack.cli.logs import configure_logging
from fleetpack.cli.pause import cleanup, pause, resume
from fleetpack.cli.plan import explain, plan
from fleetpack.cli.reconcile import reconcile
from fleetpack.cli.review import review
from fleetpack.cli.savings import savings
from fleetpack.cli.scan import scan
from fleetpack.cli.snapshot import snapshot
from fleetpack.cli.status import status
from fleetpack.cli.validate import validate

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fleetpack {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Keep a GPU fleet's resources in Git, and pack its workloads onto fewer nodes.

    \b
    Example:
      fleetpack demo
    """
    configure_logging()


app.command()(demo)
app.command()(scan)
app.command()(validate)
app.command()(plan)
app.command()(reconcile)
app.command()(review)
app.command()(status)
app.command()(explain)
app.command()(savings)
app.command()(pause)
app.command()(resume)
app.command()(cleanup)
app.command()(snapshot)
app.command()(export)
app.command()(install)
app.command()(doctor)
app.command(hidden=True)(forget)
