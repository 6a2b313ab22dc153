"""Options that several commands share. `--some-option` also reads FLEETPACK_SOME_OPTION."""

import math
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetpack.support.errors import UsageError
from fleetpack.support.redaction import redact
from fleetpack.support.times import parse_duration
from fleetpack.support.wording import did_you_mean

if TYPE_CHECKING:
    from fleetpack.planning.settings import PlanSettings
    from fleetpack.report.document import Block


def option(flag: str, help: str, *aliases: str, **settings: Any) -> Any:
    variable = "FLEETPACK_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, *aliases, help=help, envvar=variable, show_envvar=False, **settings)


def duration_option(flag: str, help: str) -> Any:
    """Declare an option that takes a duration as a `str`, which `duration` then parses."""
    return option(flag, help, metavar="DURATION")


def duration(text: str, flag: str, *, least: timedelta = timedelta(0)) -> timedelta:
    try:
        value = parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from error
    if value < least:
        raise UsageError(f"{flag}: {text} is too short; the least is {least.total_seconds():g}s")
    return value


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


Output = Annotated[Format, option("--output", "How to print the result.", "-o")]
Kubeconfig = Annotated[
    Path | None,
    option("--kubeconfig", "Default: KUBECONFIG, ~/.kube/config, or the pod's.", metavar="FILE"),
]
Context = Annotated[str | None, option("--context", "The kubeconfig's context.", metavar="NAME")]
Namespace = Annotated[
    str, option("--namespace", "Where fleetpack keeps its own objects.", "-n", metavar="NAME")
]
Repo = Annotated[str, option("--repo", "An https, ssh or file URL, or a path.", metavar="URL")]
Branch = Annotated[
    str | None, option("--branch", "Default: the remote's default branch.", metavar="NAME")
]
RepoPath = Annotated[str, option("--path", "The repo's folder of manifests.", metavar="DIR")]
ClusterName = Annotated[
    str, option("--cluster-name", "Tells this cluster's reports from others'.", metavar="NAME")
]
ReportBranch = Annotated[
    str, option("--report-branch", "The branch that reports go to.", metavar="NAME")
]
Snapshots = Annotated[
    list[Path] | None,
    option(
        "--snapshot",
        "Read this instead of the cluster: the output of `fleetpack snapshot` or of "
        "`kubectl get -o json|yaml`. Repeatable.",
        metavar="FILE",
    ),
]
PaletteHosts = Annotated[
    Path | None,
    option("--palette-hosts", "Read this saved reply instead of Palette.", metavar="FILE"),
]
GpuModels = Annotated[
    Path | None, option("--gpu-models", "Extends the table of GPU models.", metavar="FILE")
]
Effort = Annotated[
    float,
    option("--effort", "How much work `optimal` does; 2 is twice the usual.", min=0, max=1000),
]
OwnStatus = Annotated[
    list[str] | None,
    option(
        "--own-status",
        "Write this kind's status even where another controller does. Repeatable.",
        metavar="KIND",
    ),
]
MaxEvictions = Annotated[
    int | None, option("--max-evictions", "The most pods that one pass evicts.", min=0)
]


def plan_settings(
    effort: float,
    gpu_models: Path | None = None,
    own_status: Sequence[str] | None = None,
    max_evictions: int | None = None,
) -> "PlanSettings":
    from fleetpack.planning.settings import PlanSettings
    from fleetpack.run.preview import read_gpu_models

    if math.isnan(effort):  # it passes every range check
        raise UsageError("--effort must be a number")
    return PlanSettings(
        effort=effort,
        gpu_models=read_gpu_models(gpu_models) if gpu_models else {},
        own_status=frozenset(map(_kind_name, own_status or ())),
        max_evictions=max_evictions,
    )


def _kind_name(text: str) -> str:
    from fleetpack.kinds.registry import KINDS

    names = [kind.resource.kind for kind in KINDS]
    for name in names:
        if name.lower() == text.lower():
            return name
    hint = did_you_mean(text, names) or f": use one of {', '.join(names)}"
    raise UsageError(f'--own-status: "{text}" is not a kind that fleetpack manages{hint}')


def show(result: str) -> None:
    print(redact(result).rstrip("\n"), flush=True)


def show_result(value: object, blocks: Iterable["Block"], output: str) -> None:
    """Print a command's result in the format `output`, which is the value of a `Format`."""
    from fleetpack.report.output import render

    color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    width = shutil.get_terminal_size((100, 24)).columns
    show(render(value, blocks, Format(output).value, color=color, width=width))
