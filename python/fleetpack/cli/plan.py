"""The `plan` and `explain` commands, which show what a pass would do."""

from pathlib import Path
from typing import Annotated

import typer

from fleetpack.cli import options
from fleetpack.cli.options import Format, option, show_result
from fleetpack.cluster.connection import Connection
from fleetpack.model.names import DEFAULT_NAMESPACE
from fleetpack.support.errors import UsageError


def plan(
    path: Annotated[Path | None, typer.Argument(help="A folder of manifests, or one file.")] = None,
    from_cluster: Annotated[
        bool, option("--from-cluster", "Plan the cluster's own objects, instead of a path.")
    ] = False,
    snapshots: options.Snapshots = None,
    palette_hosts: options.PaletteHosts = None,
    output: options.Output = Format.TEXT,
    compare: Annotated[bool, option("--compare", "Set the three strategies side by side.")] = False,
    effort: options.Effort = 1.0,
    max_evictions: options.MaxEvictions = None,
    gpu_models: options.GpuModels = None,
    own_status: options.OwnStatus = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Show what a pass would do. Changes nothing.

    \b
    Example:
      fleetpack plan fleet/ --snapshot snapshot.json -o json
    """
    from fleetpack.report import plans
    from fleetpack.run import preview

    if path is None and not from_cluster:
        raise UsageError("give the path of the manifests, or --from-cluster")
    if path is not None and from_cluster:
        raise UsageError("--from-cluster reads no manifests, so leave out the path")
    inputs = preview.Inputs(
        snapshots=snapshots or (),
        palette_hosts=palette_hosts,
        connection=Connection(kubeconfig, context, namespace),
    )
    settings = options.plan_settings(effort, gpu_models, own_status, max_evictions)
    if compare:
        with inputs:
            comparisons = preview.compare(path, inputs, settings)
        blocks = plans.comparison_document(comparisons)
        show_result(plans.comparison_fields(comparisons), blocks, output)
        return
    with inputs:
        result = preview.preview(path, inputs, settings)
    show_result(result, plans.plan_document(result), output)
    raise typer.Exit(1 if result.errors else 0)


def explain(
    name: Annotated[
        str, typer.Argument(help="A node, or a workload.", metavar="NODE|NAMESPACE/WORKLOAD")
    ],
    path: Annotated[
        Path | None,
        option("--path", "Take the policies from these manifests, not from the cluster."),
    ] = None,
    snapshots: options.Snapshots = None,
    output: options.Output = Format.TEXT,
    effort: options.Effort = 1.0,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Say whether and how a node is emptied or a workload moves, or why not.

    \b
    Example:
      fleetpack explain gpu-3 --path fleet/
      fleetpack explain shop/ranker
    """
    from fleetpack.report.explanations import explanation_document
    from fleetpack.run import preview

    inputs = preview.Inputs(
        snapshots=snapshots or (), connection=Connection(kubeconfig, context, namespace)
    )
    with inputs:
        explanation = preview.explain(name, path, inputs, options.plan_settings(effort))
    show_result(explanation, explanation_document(explanation), output)
