"""The `install` command, which applies or prints the CRDs, the roles and the job."""

import logging
from collections.abc import Sequence
from datetime import timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetpack.cli import options
from fleetpack.cli.options import duration_option, option
from fleetpack.cli.reconcile import check_options
from fleetpack.cluster.connection import Connection, connect
from fleetpack.model.names import DEFAULT_NAMESPACE
from fleetpack.support.errors import UsageError
from fleetpack.support.redaction import redact
from fleetpack.support.wording import did_you_mean, listed

if TYPE_CHECKING:
    from fleetpack.install.installation import Installation

log = logging.getLogger(__name__)

# Options of `reconcile` that the job gets from install's own, or from its pod.
_NOT_PASSED_ON = (
    *("--repo", "--branch", "--path", "--cluster-name", "--pass-budget", "--namespace", "-n"),
    *("--dry-run", "--watch", "--metrics-address", "--kubeconfig", "--context"),
)


class Step(StrEnum):
    OBSERVE = "observe"
    APPLY = "apply"
    EVICT = "evict"


class Workload(StrEnum):
    CRONJOB = "cronjob"
    DEPLOYMENT = "deployment"


def install(
    command: typer.Context,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(help="More options for the job's `reconcile`.", metavar="[-- OPTION...]"),
    ] = None,
    repo: Annotated[str | None, option("--repo", "The repo to follow.", metavar="URL")] = None,
    branch: options.Branch = None,
    path: Annotated[
        str | None, option("--path", "The repo's folder of manifests.", metavar="DIR")
    ] = None,
    cluster_name: Annotated[
        str | None, option("--cluster-name", "Names this cluster's reports.", metavar="NAME")
    ] = None,
    step: Annotated[
        Step | None, option("--step", "What the job may do, and does. At first: observe.")
    ] = None,
    allow: Annotated[
        str | None,
        option("--allow", "steer, surge, or none. At first: both.", metavar="POWER,..."),
    ] = None,
    from_cluster: Annotated[
        bool | None,
        typer.Option(
            "--from-cluster/--no-from-cluster",
            help="Read no manifests: take the objects that another tool applied.",
            envvar="FLEETPACK_FROM_CLUSTER",
            show_envvar=False,
        ),
    ] = None,
    workload: Annotated[
        Workload | None, option("--workload", "A deployment runs --watch. At first: cronjob.")
    ] = None,
    image: Annotated[
        str | None, option("--image", "Built from the Dockerfile.", metavar="IMAGE")
    ] = None,
    schedule: Annotated[
        str | None, option("--schedule", 'At first: "*/5 * * * *".', metavar="CRON")
    ] = None,
    pass_budget: Annotated[
        str | None, duration_option("--pass-budget", "Also sets the job's deadline. At first: 5m.")
    ] = None,
    git_secret: Annotated[
        str | None,
        option(
            "--git-secret", 'Git credentials; "" for none. At first: fleetpack-git.', metavar="NAME"
        ),
    ] = None,
    palette_secrets: Annotated[
        list[str] | None,
        option("--palette-secret", "A Secret that Computes need. Repeatable.", metavar="NS/NAME"),
    ] = None,
    gpu_models: Annotated[
        str | None, option("--gpu-models", 'More GPU models; "" for none.', metavar="FILE")
    ] = None,
    ca_file: Annotated[
        str | None, option("--ca-file", 'The Git host\'s private CA; "" for none.', metavar="FILE")
    ] = None,
    proxy: Annotated[
        str | None, option("--proxy", 'For Git, its host and Palette; "" for none.', metavar="URL")
    ] = None,
    no_proxy: Annotated[
        str | None, option("--no-proxy", "Hosts to reach without it.", metavar="HOST,...")
    ] = None,
    no_options: Annotated[
        bool, option("--no-options", "Drop what earlier runs gave after --.")
    ] = False,
    reset: Annotated[bool, option("--reset", "Forget the options of earlier runs.")] = False,
    crds: Annotated[
        str | None,
        option(
            "--crds",
            "The kinds whose CRDs to include, all or none. --print needs it. At first: all.",
            metavar="KIND,...",
        ),
    ] = None,
    crds_only: Annotated[bool, option("--crds-only", "Only the CRDs and the namespace.")] = False,
    no_crds: Annotated[bool, option("--no-crds", "All but the CRDs.")] = False,
    only_print: Annotated[
        bool, option("--print", "Print the manifests instead. Needs no cluster.")
    ] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Set up the CRDs, the permissions and the job. Never replaces a vendor's CRD.

    Run it again to change the job: options that you leave out stay as they were.

    \b
    Example:
      fleetpack install --repo https://git.example.com/platform/fleet.git --image IMAGE
      fleetpack install --step evict -- --prune --max-evictions 20
    """
    if crds_only and no_crds:
        raise UsageError("--crds-only and --no-crds leave nothing to install")
    if no_crds and crds is not None:
        raise UsageError("give either --crds or --no-crds")
    if only_print and crds is None and not no_crds:
        raise UsageError(_choose_crds())
    connection = None if only_print else Connection(kubeconfig, context, namespace)
    if crds_only:
        _install_foundations(namespace, crds, connection)
        return
    if pass_budget is not None:
        options.duration(pass_budget, "--pass-budget", least=timedelta(seconds=1))
    given = {
        "repo": repo,
        "branch": branch,
        "path": path,
        "cluster_name": cluster_name,
        "step": step and step.value,
        "workload": workload and workload.value,
        "image": image,
        "schedule": schedule,
        "pass_budget": pass_budget,
        "git_secret": git_secret,
        "palette_secrets": tuple(palette_secrets) if palette_secrets else None,
        "allow": allow,
        "crds": crds,
        "from_cluster": from_cluster,
        "gpu_models": gpu_models,
        "authorities": ca_file,
        "proxy": proxy,
        "no_proxy": no_proxy,
        "arguments": _checked(arguments or (), command) if arguments or no_options else None,
    }
    if connection:
        _advise(_install(connection, given, reset=reset, crds=not no_crds))
    else:
        _advise(_print(namespace, given, crds=not no_crds))


def forget(
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Delete the ConfigMaps and the Lease of a job that is gone. The chart's last hook runs this.

    \b
    Example:
      fleetpack forget --namespace fleetpack
    """
    from fleetpack.install.state import forget_state

    with connect(Connection(kubeconfig, context, namespace)) as cluster:
        for line in forget_state(cluster, namespace):
            options.show(line)


def _choose_crds() -> str:
    from fleetpack.install.installation import KIND_NAMES

    return (
        "--print can't see which CRDs the cluster has, so choose with --crds: any of "
        f"{', '.join(KIND_NAMES)}; or all, or none. Leave out a kind whose CRD is a vendor's, "
        "which ours would replace. Include each kind that you have applied from fleetpack before, "
        "or a GitOps tool may prune its CRD and so delete its objects"
    )


def _install_foundations(namespace: str, crds: str | None, connection: Connection | None) -> None:
    from fleetpack.install.choices import choose
    from fleetpack.install.foundations import foundations
    from fleetpack.install.installer import install_foundations

    documents = foundations(namespace, choose(namespace, {"crds": crds}, None).crds)
    if connection:
        with connect(connection) as cluster:
            for line in install_foundations(cluster, documents):
                options.show(line)
        return
    from fleetpack.support.documents.writing import to_yaml

    options.show(to_yaml(documents))


def _install(
    connection: Connection, given: dict[str, Any], *, reset: bool, crds: bool
) -> "Installation":
    from fleetpack.install import installer
    from fleetpack.install.choices import choose
    from fleetpack.install.foundations import definitions

    with connect(connection) as cluster:
        before = installer.read_installation(cluster, connection.namespace)
        wanted = choose(connection.namespace, given, None if reset else before)
        kinds = definitions(wanted.crds) if crds else ()
        for line in installer.install(cluster, kinds, wanted, before):
            options.show(line)
    return wanted


def _print(namespace: str, given: dict[str, Any], *, crds: bool) -> "Installation":
    from fleetpack.install.choices import choose
    from fleetpack.install.foundations import definitions
    from fleetpack.install.installer import documents
    from fleetpack.support.documents.writing import to_yaml

    wanted = choose(namespace, given, None)
    options.show(to_yaml([*(definitions(wanted.crds) if crds else ()), *documents(wanted)]))
    return wanted


def _advise(installation: "Installation") -> None:
    from fleetpack.install.choices import advice
    from fleetpack.install.workloads import job_arguments

    log.info("the job runs: fleetpack %s", " ".join(job_arguments(installation)))
    for line in advice(installation):
        log.info("%s", line)


def _checked(arguments: Sequence[str], command: typer.Context) -> tuple[str, ...]:
    """Return the options for the job's `reconcile`, or refuse what would fail on every run."""
    group: Any = command.find_root().command
    reconcile = group.commands["reconcile"]
    known = [flag for parameter in reconcile.params for flag in parameter.opts]
    flags = [word.partition("=")[0] for word in arguments if word.startswith("-")]
    if ours := [flag for flag in flags if flag in _NOT_PASSED_ON]:
        raise UsageError(f"install sets {listed(ours)} itself: leave that out after --")
    for flag in flags:
        if flag not in known:
            raise UsageError(f"reconcile has no option {flag}{did_you_mean(flag, known)}")
    if any(redact(word) != word for word in arguments):
        raise UsageError("an option after -- holds credentials, which don't belong in a manifest")
    given = reconcile.make_context("reconcile", ["--repo=.", *arguments]).params
    check_options(given)
    options.plan_settings(given["effort"], own_status=given["own_status"])  # refuses bad ones
    return tuple(arguments)
