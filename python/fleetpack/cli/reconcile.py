"""The `reconcile` command, which makes one pass, or many under `--watch`."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetpack.cli import options, review
from fleetpack.cli.logs import configure_logging
from fleetpack.cli.options import Format, duration, duration_option, option
from fleetpack.cluster.connection import Connection, connect
from fleetpack.model.names import DEFAULT_CLUSTER_NAME, DEFAULT_NAMESPACE, DEFAULT_REPORT_BRANCH
from fleetpack.support.errors import UsageError
from fleetpack.support.times import parse_duration

if TYPE_CHECKING:
    from fleetpack.model.outcome import Outcome
    from fleetpack.run.options import PassOptions
    from fleetpack.run.watch.loop import WatchSettings

_LEAST_SECONDS = {
    "report_interval": 0,
    "poll_interval": 0.1,
    "resync_interval": 0.1,
    "drain_timeout": 1,
    "pass_budget": 1,
    "request_timeout": 1,
    "lease_duration": 1,
}


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def reconcile(
    command: typer.Context,
    repo: options.Repo,
    branch: options.Branch = None,
    path: options.RepoPath = ".",
    cluster_name: options.ClusterName = DEFAULT_CLUSTER_NAME,
    report_branch: options.ReportBranch = DEFAULT_REPORT_BRANCH,
    report_interval: Annotated[
        str, duration_option("--report-interval", "Publish mere changes in usage this often.")
    ] = "1h",
    watch: Annotated[
        bool, option("--watch", "Keep running: follow Git, and run each policy on its timer.")
    ] = False,
    poll_interval: Annotated[
        str, duration_option("--poll-interval", "With --watch: how often to look at Git.")
    ] = "10s",
    resync_interval: Annotated[
        str, duration_option("--resync-interval", "With --watch: the longest gap between passes.")
    ] = "1m",
    metrics_address: Annotated[
        str | None,
        option(
            "--metrics-address",
            "With --watch: serve metrics and probes. PORT is on loopback, :PORT everywhere.",
            metavar="[HOST:]PORT",
        ),
    ] = None,
    metrics_file: Annotated[
        Path | None, option("--metrics-file", "Write metrics after each pass.", metavar="FILE")
    ] = None,
    dry_run: Annotated[bool, option("--dry-run", "Write to neither the cluster nor Git.")] = False,
    no_apply: Annotated[
        bool, option("--no-apply", "Leave applying to another tool, such as Flux.")
    ] = False,
    from_cluster: Annotated[
        bool,
        option("--from-cluster", "Read no manifests: take the objects that another tool applied."),
    ] = False,
    no_evict: Annotated[bool, option("--no-evict", "Do everything but drain.")] = False,
    prune: Annotated[bool, option("--prune", "Delete what was applied and has left Git.")] = False,
    approve_prune: Annotated[
        str | None,
        option("--approve-prune", "Allow the large deletion that printed this.", metavar="TOKEN"),
    ] = None,
    adopt: Annotated[
        bool,
        option("--adopt", "Take over from another repo, branch, path or cluster of this name."),
    ] = False,
    force_conflicts: Annotated[
        bool, option("--force-conflicts", "Take over fields that another manager owns.")
    ] = False,
    own_status: options.OwnStatus = None,
    max_evictions: options.MaxEvictions = None,
    drain_timeout: Annotated[
        str, duration_option("--drain-timeout", "Give up a drain that is stuck this long.")
    ] = "5m",
    pass_budget: Annotated[
        str, duration_option("--pass-budget", "Then leave the drains to the next pass.")
    ] = "5m",
    pull_requests: Annotated[
        bool, option("--pull-requests", "Review the open pull requests, and tell merged ones.")
    ] = False,
    forge: review.ForgeKind = None,
    api_url: review.ApiUrl = None,
    allow_forks: review.AllowForks = False,
    effort: options.Effort = 1.0,
    palette_hosts: options.PaletteHosts = None,
    gpu_models: options.GpuModels = None,
    cache_dir: Annotated[
        Path | None, option("--cache-dir", "Where to keep the clone.", metavar="DIR")
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
    request_timeout: Annotated[
        str, duration_option("--request-timeout", "How long the cluster may take to answer.")
    ] = "30s",
    lease_duration: Annotated[
        str, duration_option("--lease-duration", "How long a killed run keeps others out.")
    ] = "25s",
    output: options.Output = Format.TEXT,
    log_format: Annotated[LogFormat, option("--log-format", "How to log.")] = LogFormat.TEXT,
    verbose: Annotated[bool, option("--verbose", "Log each step.", "-v")] = False,
) -> None:
    """Apply the manifests in Git, write their status, drain nodes, and commit a report.

    \b
    Example:
      fleetpack reconcile --repo git@git.example.com:platform/fleet.git --path gpu --no-evict
    """
    from fleetpack.drains.settings import DrainSettings
    from fleetpack.report.plans import outcome_document, outcome_fields
    from fleetpack.run.options import PassOptions, SyncSettings
    from fleetpack.run.publish import exit_code

    configure_logging(as_json=log_format is LogFormat.JSON, verbose=verbose)
    check_options(command.params)
    plan = options.plan_settings(effort, gpu_models, own_status, max_evictions)
    settings = PassOptions(
        branch=branch,
        path=path,
        from_cluster=from_cluster,
        cluster_name=cluster_name,
        namespace=namespace,
        report_branch=report_branch,
        report_interval=parse_duration(report_interval),
        lease_duration=parse_duration(lease_duration),
        palette_hosts=palette_hosts,
        plan=replace(plan, prune=prune, evict=not no_evict),
        sync=SyncSettings(
            apply=not (no_apply or from_cluster),
            force_conflicts=force_conflicts,
            adopt=adopt,
            prune_token=approve_prune,
        ),
        drain=DrainSettings(
            timeout=parse_duration(drain_timeout),
            pass_budget=parse_duration(pass_budget),
            max_evictions=max_evictions,
            evict=not no_evict,
        ),
        pull_requests=review.settings(repo, forge, api_url, allow_forks) if pull_requests else None,
    )
    timeout = parse_duration(request_timeout).total_seconds()
    outcome = _run(
        Connection(kubeconfig, context, namespace, timeout),
        repo,
        settings,
        cache_dir=cache_dir,
        metrics_file=metrics_file,
        dry_run=dry_run,
        watch=_watch_settings(poll_interval, resync_interval, metrics_address) if watch else None,
    )
    if outcome:
        options.show_result(outcome_fields(outcome), outcome_document(outcome), output)
        raise typer.Exit(exit_code(outcome))


def check_options(given: Mapping[str, Any]) -> None:
    """Raise UsageError if the options, given by parameter name, are invalid or conflict.

    `install` checks the options of its job with this function too.
    """
    if given["metrics_address"] and not given["watch"]:
        raise UsageError("--metrics-address needs --watch; a single pass has --metrics-file")
    if given["approve_prune"] and not given["prune"]:
        raise UsageError("--approve-prune needs --prune")
    if given["no_apply"] and (given["prune"] or given["force_conflicts"]):
        raise UsageError("--no-apply leaves objects alone, so drop --prune and --force-conflicts")
    for name in ("prune", "force_conflicts", "pull_requests") if given["from_cluster"] else ():
        if given[name]:
            raise UsageError(
                f"--from-cluster reads no manifests, so drop --{name.replace('_', '-')}"
            )
    for name, seconds in _LEAST_SECONDS.items():
        duration(given[name], f"--{name.replace('_', '-')}", least=timedelta(seconds=seconds))


def _watch_settings(poll: str, resync: str, address: str | None) -> "WatchSettings":
    from fleetpack.run.watch.loop import WatchSettings
    from fleetpack.run.watch.server import Address

    return WatchSettings(
        poll_interval=parse_duration(poll),
        resync_interval=parse_duration(resync),
        address=Address.parse(address) if address else None,
    )


def _run(
    connection: Connection,
    repo: str,
    settings: "PassOptions",
    *,
    cache_dir: Path | None,
    metrics_file: Path | None,
    dry_run: bool,
    watch: "WatchSettings | None",
) -> "Outcome | None":
    from fleetpack.git.repository import Repository
    from fleetpack.run.once import run_once
    from fleetpack.run.savings import cluster_savings

    metrics = None
    if watch or metrics_file:
        from fleetpack.run.metrics.recorder import Recorder

        metrics = Recorder(settings.drain, metrics_file)
    with (
        metrics.recording_failure() if metrics else nullcontext(),
        Repository(repo, cache_dir=cache_dir) as repository,
        settings.pull_requests.forge if settings.pull_requests else nullcontext(),
        connect(connection) as cluster,
    ):
        if metrics:
            metrics.savings = partial(cluster_savings, repository, settings)
        if not (watch and metrics):
            return run_once(cluster, repository, settings, dry=dry_run, metrics=metrics)
        from fleetpack.run.signals import stop_on_signals
        from fleetpack.run.watch.loop import Watch

        with stop_on_signals() as stop:
            Watch(cluster, repository, settings, replace(watch, dry_run=dry_run), metrics).run(stop)
    return None
