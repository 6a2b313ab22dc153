"""The `export` command, which writes the cluster's objects as manifests."""

from pathlib import Path
from typing import Annotated

import typer

from fleetpack.cli import options
from fleetpack.cli.options import option, show
from fleetpack.cluster.connection import Connection
from fleetpack.model.names import DEFAULT_NAMESPACE


def export(
    directory: Annotated[
        Path, typer.Argument(help="The folder of manifests. It may be new.", metavar="DIR")
    ],
    snapshots: options.Snapshots = None,
    dry_run: Annotated[bool, option("--dry-run", "Say what would be written.")] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Write the cluster's objects as manifests, and a GPUNode for each GPU node without one.

    Manifests that DIR already has are updated in place and keep their comments. No file is
    deleted, and no credential is written.

    \b
    Example:
      fleetpack export fleet/
    """
    from fleetpack.manifests.export import plan_export
    from fleetpack.run.preview import Inputs
    from fleetpack.snapshots.files import read_snapshots

    if snapshots:
        snapshot = read_snapshots(snapshots, required=())
    else:
        with Inputs(connection=Connection(kubeconfig, context, namespace)) as inputs:
            snapshot = inputs.snapshot()
    result = plan_export(directory, snapshot)
    if dry_run:
        result.notes.append("this was a dry run, so nothing was written")
    else:
        result.write()
    show(str(result))
