"""Works out a Git host's kind, API and token from a repository's URL and the environment."""

import os
import re
from urllib.parse import urlsplit

from fleetpack.forges.forge import Forge
from fleetpack.forges.github import Gitea, GitHub
from fleetpack.forges.gitlab import GitLab
from fleetpack.forges.transport import Transport
from fleetpack.support.ci import ci_job_for
from fleetpack.support.errors import UsageError
from fleetpack.support.repository_url import RepositoryUrl
from fleetpack.support.tokens import Token

FORGES: dict[str, type[Forge]] = {"github": GitHub, "gitlab": GitLab, "gitea": Gitea}
API_ROUTES = {"github": "/api/v3", "gitlab": "/api/v4", "gitea": "/api/v1"}
HOST_NAMES = {
    "github": re.compile(r"\bgithub\b|\.ghe\.com$"),
    "gitlab": re.compile(r"\bgitlab\b"),
    "gitea": re.compile(r"\b(gitea|forgejo)\b|^codeberg\.org$"),
}
# GitHub's own cloud serves its API from a second host instead of under a path.
GITHUB_CLOUD = re.compile(r"https://(?:api\.|www\.)?(github\.com|[\w-]+\.ghe\.com)")


def connect(
    repo_url: str,
    *,
    forge: str | None = None,
    api_url: str | None = None,
    token: Token | None = None,
    timeout: float = 30,
) -> Forge:
    """Return the client for a repository's host. Nothing is sent yet.

    Whatever is not given comes from the URL, the environment and the CI job.
    """
    url = RepositoryUrl.parse(repo_url)
    if url.scheme == "file" and not api_url:
        raise UsageError(f"{url.address} is a folder: give its host's URL, or add --api-url")
    job = ci_job_for(url)
    api_url = _checked(api_url) if api_url else None
    kind = _kind(forge or (job.forge if job else None), url, api_url)
    api_url = api_url or (job.api_url if job else None)
    site, project = _site_and_project(kind, url, api_url)
    api_url = _api_of(kind, api_url or site)
    token = (
        token
        or Token.from_environment("FLEETPACK_TOKEN")
        or (Token(url.password) if url.password else None)
        or (job.token if job and not job.is_job_token else None)
        or Token.from_environment("FLEETPACK_GIT_TOKEN")
    )
    job_token = False
    if token is None and job:
        token, job_token = job.token, job.is_job_token
    http = Transport(api_url, token, job_token=job_token, timeout=timeout)
    return FORGES[kind](http, project, f"{site}/{project}", os.environ.get("FLEETPACK_FORGE_USER"))


def _checked(api_url: str) -> str:
    try:
        parts = urlsplit(api_url)
        is_valid = parts.scheme in ("https", "http") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[@?#\s]", api_url):
        raise UsageError("--api-url must be like https://host/api/v4, with no credentials in it")
    return api_url.rstrip("/")


def _kind(given: str | None, url: RepositoryUrl, api_url: str | None) -> str:
    if given:
        kind = "gitea" if given.lower() == "forgejo" else given.lower()
        if kind not in FORGES:
            raise UsageError(f"--forge must be github, gitlab or gitea, not {given!r}")
        return kind
    by_route = [kind for kind, route in API_ROUTES.items() if (api_url or "").endswith(route)]
    by_name = [kind for kind, pattern in HOST_NAMES.items() if pattern.search(url.host)]
    if not (kinds := by_route or by_name):
        raise UsageError(
            f"cannot tell what hosts {url.address}: give --forge github, gitlab or gitea"
        )
    return kinds[0]


def _site_and_project(kind: str, url: RepositoryUrl, api_url: str | None) -> tuple[str, str]:
    """Split the repository's web address; a site may be installed under a path."""
    api_site = api_url.removesuffix(API_ROUTES[kind]) if api_url else None
    if url.scheme == "file":  # a mirror, in a folder named like the original
        site, project = api_site or "", "/".join(url.path.split("/")[-2:])
    elif url.scheme not in ("https", "http"):
        site, project = api_site or url.origin, url.path
    elif kind == "gitlab":  # groups nest, so only the API's address can tell the site's path
        prefix = urlsplit(api_site or "").path
        prefix = prefix if f"/{url.path}".startswith(f"{prefix}/") else ""
        site, project = url.origin + prefix, url.path[len(prefix) :]
    else:
        parts = url.path.split("/")
        site, project = "/".join([url.origin, *parts[:-2]]), "/".join(parts[-2:])
    if "/" not in project:
        raise UsageError(f"{url.address} does not end in an owner and a repository's name")
    cloud = GITHUB_CLOUD.fullmatch(site)
    return f"https://{cloud[1]}" if cloud else site, project


def _api_of(kind: str, address: str) -> str:
    """Return the API's address, given either that or the address of the site."""
    if kind == "github" and (cloud := GITHUB_CLOUD.fullmatch(address)):
        return f"https://api.{cloud[1]}"
    return address.removesuffix(API_ROUTES[kind]) + API_ROUTES[kind]
