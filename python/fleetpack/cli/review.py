"""The `review` command, and the options that `reconcile --pull-requests` shares with it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetpack.cli import options
from fleetpack.cli.options import Format, option
from fleetpack.cluster.connection import Connection
from fleetpack.model.names import DEFAULT_CLUSTER_NAME, DEFAULT_NAMESPACE, DEFAULT_REPORT_BRANCH
from fleetpack.support.errors import UsageError

if TYPE_CHECKING:
    from fleetpack.model.review import Review
    from fleetpack.run.options import ReviewSettings

ForgeKind = Annotated[
    str | None,
    option("--forge", "Default: guessed from the URL.", metavar="github|gitlab|gitea"),
]
ApiUrl = Annotated[
    str | None, option("--api-url", "Default: the usual one for the repo's host.", metavar="URL")
]
AllowForks = Annotated[
    bool, option("--allow-forks", "Plan forks' pull requests too. That shows them the cluster.")
]


def review(
    repo: Annotated[
        str | None, option("--repo", "An https or ssh URL. Default: the CI job's.", metavar="URL")
    ] = None,
    pr: Annotated[
        int | None, option("--pr", "The pull request's number. Default: the CI job's.", min=1)
    ] = None,
    forge: ForgeKind = None,
    api_url: ApiUrl = None,
    branch: options.Branch = None,
    path: options.RepoPath = ".",
    cluster_name: options.ClusterName = DEFAULT_CLUSTER_NAME,
    report_branch: options.ReportBranch = DEFAULT_REPORT_BRANCH,
    rendered_base: Annotated[
        Path | None,
        option(
            "--rendered-base",
            "The base branch's manifests, as your CI rendered them: a file or a folder.",
            metavar="PATH",
        ),
    ] = None,
    rendered_head: Annotated[
        Path | None,
        option("--rendered-head", "The same, with the pull request merged.", metavar="PATH"),
    ] = None,
    snapshots: options.Snapshots = None,
    palette_hosts: options.PaletteHosts = None,
    allow_forks: AllowForks = False,
    dry_run: Annotated[bool, option("--dry-run", "Print the comment, and post nothing.")] = False,
    output: Annotated[
        Format | None, option("--output", "Default: text, or markdown with --dry-run.", "-o")
    ] = None,
    effort: options.Effort = 1.0,
    max_evictions: options.MaxEvictions = None,
    gpu_models: options.GpuModels = None,
    own_status: options.OwnStatus = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Tell a pull request what merging it would do. The token is in FLEETPACK_TOKEN.

    \b
    Example:
      fleetpack review --repo https://github.com/example/fleet --pr 12 --snapshot snapshot.json
    """
    from fleetpack.git.repository import Repository
    from fleetpack.run.options import PassOptions
    from fleetpack.run.preview import Inputs
    from fleetpack.run.review import single

    rendered = None
    if rendered_base and rendered_head:
        rendered = single.Rendered(rendered_base, rendered_head)
        if missing := [file for file in rendered if not file.exists()]:
            raise UsageError(f"{missing[0]} does not exist: did the rendering fail?")
    elif rendered_base or rendered_head:
        raise UsageError("--rendered-base and --rendered-head go together")
    url, number = _subject(repo, pr)
    pass_options = PassOptions(
        branch=branch,
        path=path,
        cluster_name=cluster_name,
        report_branch=report_branch,
        palette_hosts=palette_hosts,
        plan=options.plan_settings(effort, gpu_models, own_status, max_evictions),
    )
    inputs = Inputs(
        snapshots=snapshots or (), connection=Connection(kubeconfig, context, namespace)
    )
    shape = output or (Format.MARKDOWN if dry_run else Format.TEXT)
    host = settings(url, forge, api_url, allow_forks)
    with inputs, host.forge, Repository(url) as repository:
        result = single.review_pull_request(
            number,
            repository,
            host,
            inputs,
            pass_options,
            show=lambda found, report_url: _show(found, report_url, shape),
            dry_run=dry_run,
            rendered=rendered,
        )
    raise typer.Exit(single.exit_code(result))


def settings(
    repo: str, forge: str | None, api_url: str | None, allow_forks: bool
) -> "ReviewSettings":
    from fleetpack.forges.discovery import connect
    from fleetpack.run.options import ReviewSettings

    return ReviewSettings(connect(repo, forge=forge, api_url=api_url), allow_forks)


def _subject(repo: str | None, number: int | None) -> tuple[str, int]:
    from fleetpack.support.ci import detect_ci
    from fleetpack.support.repository_url import RepositoryUrl

    job = detect_ci()
    if not (url := repo or (job and job.repo_url)):
        raise UsageError("give --repo: only GitHub Actions and GitLab CI jobs have a default")
    # The job's number means nothing in another repository.
    if job and RepositoryUrl.parse(job.repo_url).identity == RepositoryUrl.parse(url).identity:
        number = number or job.pull_request
    if number is None:
        raise UsageError("give --pr: only a CI job for a pull request of this repo has a default")
    return url, number


def _show(found: "Review", report_url: str, shape: Format) -> None:
    from fleetpack.report.comments import review_comment
    from fleetpack.report.reviews import whole_review

    if shape is Format.MARKDOWN:
        options.show(review_comment(found, report_url))
    else:
        options.show_result(found, whole_review(found), shape)
