"""What a CI system tells the job that we run in."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fleetpack.support.repository_url import RepositoryUrl
from fleetpack.support.tokens import Token

ForgeKind = Literal["github", "gitlab", "gitea"]


@dataclass(frozen=True)
class CiJob:
    forge: ForgeKind
    repo_url: str
    api_url: str | None
    pull_request: int | None
    token: Token | None
    is_job_token: bool = False
    """GitLab's `CI_JOB_TOKEN`, which can clone but cannot comment or set a status."""


def detect_ci() -> CiJob | None:
    """Return the job of GitLab CI, or of GitHub's or Gitea's Actions, that we run in, if any."""
    env = os.environ
    if env.get("GITLAB_CI") and env.get("CI_PROJECT_URL"):
        return _gitlab_job()
    if env.get("GITHUB_ACTIONS") and env.get("GITHUB_SERVER_URL") and env.get("GITHUB_REPOSITORY"):
        return _actions_job()
    return None


def ci_job_for(url: RepositoryUrl) -> CiJob | None:
    """Return the CI job if it runs on the host of `url`. Its token must go nowhere else."""
    job = detect_ci()
    return job if job and RepositoryUrl.parse(job.repo_url).origin == url.origin else None


def _gitlab_job() -> CiJob:
    env = os.environ
    access_token = Token.from_environment("GITLAB_TOKEN")
    job_token = Token.from_environment("CI_JOB_TOKEN")
    # In a fork's pipeline, the project is the fork; the merge request is in its target.
    project = env.get("CI_MERGE_REQUEST_PROJECT_URL") or env["CI_PROJECT_URL"]
    return CiJob(
        forge="gitlab",
        repo_url=f"{project}.git",
        api_url=env.get("CI_API_V4_URL"),
        pull_request=_number(env.get("CI_MERGE_REQUEST_IID")),
        token=access_token or job_token,
        is_job_token=access_token is None and job_token is not None,
    )


def _actions_job() -> CiJob:
    env = os.environ
    on_gitea = env.get("GITEA_ACTIONS") or env.get("FORGEJO_ACTIONS")
    ref = re.fullmatch(r"refs/pull/(\d+)/\w+", env.get("GITHUB_REF", ""))
    return CiJob(
        forge="gitea" if on_gitea else "github",
        repo_url=f"{env['GITHUB_SERVER_URL'].rstrip('/')}/{env['GITHUB_REPOSITORY']}.git",
        api_url=env.get("GITHUB_API_URL"),
        # Under `pull_request_target` the ref is the base branch, and only the event has the number.
        pull_request=_number(ref[1] if ref else _number_in_event(env.get("GITHUB_EVENT_PATH"))),
        token=Token.from_environment("GITHUB_TOKEN", "GH_TOKEN", "GITEA_TOKEN", "FORGEJO_TOKEN"),
    )


def _number_in_event(path: str | None) -> object:
    try:
        event = json.loads(Path(path).read_bytes()) if path else {}
        if "pull_request" in event.get("issue", {}):  # a comment on a pull request
            return event["issue"]["number"]
        return event["pull_request"]["number"]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def _number(value: object) -> int | None:
    return int(str(value)) if str(value).isdecimal() else None
