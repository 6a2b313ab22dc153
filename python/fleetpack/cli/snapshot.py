"""The `snapshot` command, which saves what planning reads from a cluster."""

from pathlib import Path
from typing import Annotated

import typer

from fleetpack.cli import options
from fleetpack.cluster.connection import Connection
from fleetpack.model.names import DEFAULT_NAMESPACE


def snapshot(
    file: Annotated[Path | None, typer.Argument(help="Where to save it. Default: stdout.")] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Save what planning reads from the cluster. It holds no env values and no Secrets.

    \b
    Example:
      fleetpack snapshot snapshot.json
    """
    from fleetpack.run.preview import Inputs
    from fleetpack.snapshots.files import encode_snapshot
    from fleetpack.support.files import save_file

    with Inputs(connection=Connection(kubeconfig, context, namespace)) as inputs:
        content = encode_snapshot(inputs.snapshot())
    if file is None or str(file) == "-":
        print(content.decode(), end="", flush=True)  # as it is: a masked value would be another
    else:
        save_file(file, content)
