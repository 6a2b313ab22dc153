"""The `doctor` command, which checks an installation and says how to mend each fault."""

from typing import Annotated

import typer

from fleetpack.cli import options, review
from fleetpack.cli.install import Step
from fleetpack.cli.options import Format, option
from fleetpack.cluster.connection import Connection
from fleetpack.model.names import DEFAULT_NAMESPACE

_REQUEST_TIMEOUT = 15.0


def doctor(
    repo: Annotated[
        str | None, option("--repo", "Default: the installed job's.", metavar="URL")
    ] = None,
    branch: options.Branch = None,
    path: Annotated[
        str | None, option("--path", "The repo's folder of manifests.", metavar="DIR")
    ] = None,
    step: Annotated[
        Step | None, option("--step", "What must work. Default: the installed job's, or observe.")
    ] = None,
    own_permissions: Annotated[
        bool, option("--own-permissions", "Check yours, not those of the installed job.")
    ] = False,
    forge: review.ForgeKind = None,
    api_url: review.ApiUrl = None,
    output: options.Output = Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Check the cluster, the permissions, Git and Palette, and say how to mend each fault.

    Changes nothing. Exits with 1 if a check fails.

    \b
    Example:
      fleetpack doctor --repo https://git.example.com/platform/fleet.git --step evict
    """
    from fleetpack.doctor.checks import diagnosis_document
    from fleetpack.doctor.examination import Scope, examine

    diagnosis = examine(
        Scope(
            connection=Connection(kubeconfig, context, namespace, _REQUEST_TIMEOUT),
            step=step.value if step else None,
            own_permissions=own_permissions,
            repo=repo,
            branch=branch,
            path=path,
            forge=forge,
            api_url=api_url,
        )
    )
    options.show_result(diagnosis, diagnosis_document(diagnosis), output)
    raise typer.Exit(0 if diagnosis.healthy else 1)
