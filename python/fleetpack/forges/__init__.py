"""Reads and comments on pull requests on GitHub, GitLab and Gitea. A forge is such a Git host.

`connect` works out the host's kind and API from the repository's URL, and returns a `Forge`. That
class holds the rules that all hosts share: one comment of ours for each pull request, and no write
unless something has changed. `github` and `gitlab` add each host's routes, and `transport` does the
HTTP, with its rate limits and pages.
"""

from fleetpack.forges.discovery import connect
from fleetpack.forges.forge import (
    MAX_COMMENT_BYTES,
    Comment,
    Forge,
    ForgeAccessError,
    ForgeError,
    ForgeNotFoundError,
    ForgeUnavailableError,
    PullRequest,
    Status,
    TokenCheck,
)
from fleetpack.support.ci import CiJob, detect_ci

__all__ = [
    "MAX_COMMENT_BYTES",
    "CiJob",
    "Comment",
    "Forge",
    "ForgeAccessError",
    "ForgeError",
    "ForgeNotFoundError",
    "ForgeUnavailableError",
    "PullRequest",
    "Status",
    "TokenCheck",
    "connect",
    "detect_ci",
]
