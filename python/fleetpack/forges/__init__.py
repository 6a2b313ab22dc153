"""Reads and comments on pull requests on GitHub, GitLab and Gitea. A forge is such a Git host.

`discovery` works out the host's kind and API from the repository's URL, and returns a `Forge`. That
class holds the rules that all hosts share: one comment of ours for each pull request, and no write
unless something has changed. `github` and `gitlab` add each host's routes, and `transport` does the
HTTP, with its rate limits and pages.
"""
