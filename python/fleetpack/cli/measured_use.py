"""The options of `scan --prometheus`, and the progress bar that shows while it reads."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fleetpack.cli.options import option
from fleetpack.support.errors import UsageError

if TYPE_CHECKING:
    from fleetpack.model.usage import Measurements

Url = Annotated[
    str | None,
    option("--prometheus", "Also judge requests by the GPU use measured here.", metavar="URL"),
]
Since = Annotated[
    str | None,
    option("--since", "How far back to look, such as 36h or 2w. Default: 7d.", metavar="PERIOD"),
]
TokenFile = Annotated[
    Path | None, option("--prometheus-token-file", "Holds a bearer token.", metavar="FILE")
]
CaFile = Annotated[
    Path | None, option("--prometheus-ca-file", "A private certificate authority.", metavar="FILE")
]
Headers = Annotated[
    list[str] | None,
    option("--prometheus-header", "Such as X-Scope-OrgID:team. Repeatable.", metavar="NAME:VALUE"),
]

_HOURS_IN = {"w": 7 * 24, "d": 24, "h": 1}
_PERIOD = re.compile(r"(?:[0-9]{1,5}[wdh]){1,3}")
_MOST_DAYS = 92


def usage_reader(
    url: str | None,
    since: str | None,
    token_file: Path | None,
    ca_file: Path | None,
    headers: Sequence[str] | None,
) -> "Callable[[], Measurements] | None":
    """Check the options, and return the function that reads the use. None without a URL."""
    if url is None:
        if since or token_file or ca_file or headers:
            raise UsageError("--since and the --prometheus-* options need --prometheus URL")
        return None
    from rich.console import Console
    from rich.progress import Progress

    from fleetpack.support.times import now
    from fleetpack.usage.prometheus import Prometheus
    from fleetpack.usage.reading import read_usage

    hours = _hours("7d" if since is None else since)
    server = Prometheus(url, token_file, ca_file, headers or ())

    def read() -> "Measurements":
        console, unseen = Console(stderr=True), not sys.stderr.isatty()
        with closing(server), Progress(console=console, transient=True, disable=unseen) as bar:
            task = bar.add_task("Asking Prometheus", total=None)
            return read_usage(
                server, hours, now(), lambda done, all: bar.update(task, completed=done, total=all)
            )

    return read


def _hours(text: str) -> int:
    parts = re.findall(r"([0-9]+)(.)", text) if _PERIOD.fullmatch(text) else []
    hours = sum(int(count) * _HOURS_IN[unit] for count, unit in parts)
    if not 0 < hours <= 24 * _MOST_DAYS:
        raise UsageError(
            f"--since must be from 1h to {_MOST_DAYS}d, in whole hours, days or weeks, such as 7d"
        )
    return hours
