"""The `status` command, which shows the last pass and the drains under way."""

from fleetpack.cli import options
from fleetpack.cli.options import Format
from fleetpack.cluster.connection import Connection, connect
from fleetpack.model.names import DEFAULT_NAMESPACE


def status(
    output: options.Output = Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Show the last pass, any pause, and the drains under way.

    \b
    Example:
      fleetpack status -o json
    """
    from fleetpack.report.cluster_status import status_document
    from fleetpack.run.cluster_status import read_cluster_status

    with connect(Connection(kubeconfig, context, namespace)) as cluster:
        found = read_cluster_status(cluster, namespace)
    options.show_result(found, status_document(found), output)
