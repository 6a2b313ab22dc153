"""The `validate` command, which checks manifests without a cluster."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fleetpack.cli.options import option, show
from fleetpack.support.errors import UsageError


class Style(StrEnum):
    TEXT = "text"
    JSON = "json"
    GITHUB = "github"


def validate(
    paths: Annotated[
        list[Path],
        typer.Argument(
            help="Files and folders, or - for stdin. They are checked together, but for overlays.",
            metavar="PATH...",
        ),
    ],
    each: Annotated[
        bool, option("--each", "Check each path on its own, as the folder of one cluster.")
    ] = False,
    output: Annotated[
        Style, option("--output", "How to print the result; github prints annotations.", "-o")
    ] = Style.TEXT,
) -> None:
    """Check manifests, without a cluster. Exits with 2 if any has an error.

    \b
    Example:
      fleetpack validate fleet/ -o github
    """
    from fleetpack.manifests import verdicts

    render = {
        Style.TEXT: verdicts.as_text,
        Style.JSON: verdicts.as_json,
        Style.GITHUB: verdicts.as_github_annotations,
    }[output]
    desired = verdicts.check_paths(paths, each=each)
    show(render(desired))
    raise typer.Exit(UsageError.exit_code if desired.errors else 0)
