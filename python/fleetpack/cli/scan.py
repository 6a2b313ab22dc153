"""The `scan` command, which says what could be freed and needs no manifest."""

from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import Annotated, cast

from fleetpack.cli import measured_use, options
from fleetpack.cli.options import option
from fleetpack.cluster.connection import Connection
from fleetpack.support.errors import UsageError


class ScanFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    HTML = "html"


def scan(
    snapshots: options.Snapshots = None,
    write: Annotated[
        Path | None,
        option("--write", "Write a policy for each pool here. Overwrites nothing.", metavar="DIR"),
    ] = None,
    cost_per_hour: Annotated[
        list[str] | None,
        option(
            "--cost-per-hour",
            "A node's price, or a list of instance-type=price. Repeatable.",
            metavar="PRICES",
        ),
    ] = None,
    prometheus: measured_use.Url = None,
    since: measured_use.Since = None,
    token_file: measured_use.TokenFile = None,
    ca_file: measured_use.CaFile = None,
    headers: measured_use.Headers = None,
    output: Annotated[
        ScanFormat, option("--output", "How to print the result.", "-o")
    ] = ScanFormat.TEXT,
    effort: options.Effort = 1.0,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Find the GPU pools, and say what could be freed. Needs no manifest, and only reads.

    \b
    Example:
      fleetpack scan --cost-per-hour g6.12xlarge=4.60 --write fleet/
    """
    from fleetpack.kinds.policy_options import OPTIONS
    from fleetpack.report.scans import scan_document
    from fleetpack.run.preview import Inputs
    from fleetpack.run.scan import run_scan

    if not all(text.strip(", ") for text in cost_per_hour or ()):
        raise UsageError("--cost-per-hour is empty: give a price, or leave the option out")
    try:
        given = OPTIONS["cost-per-hour"](",".join(cost_per_hour)) if cost_per_hour else {}
    except ValueError as error:
        raise UsageError(f"--cost-per-hour: {error}") from error
    prices = cast("dict[str, Decimal]", given)
    read_usage = measured_use.usage_reader(prometheus, since, token_file, ca_file, headers)
    with Inputs(snapshots=snapshots or (), connection=Connection(kubeconfig, context)) as inputs:
        found = run_scan(inputs, prices, options.plan_settings(effort).effort, write, read_usage)
    if output is ScanFormat.HTML:
        from fleetpack.report.scan_page import scan_page

        options.show(scan_page(found))
    else:
        blocks = scan_document(found, detailed=output is ScanFormat.MARKDOWN)
        options.show_result(found, blocks, output)
