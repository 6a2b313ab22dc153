"""Checks that Git, the API of its host, and Palette answer with the credentials at hand."""

from collections import defaultdict
from collections.abc import Iterator

from fleetpack.cluster.client import Cluster, Target
from fleetpack.doctor.access import Subject
from fleetpack.doctor.checks import Check
from fleetpack.forges.discovery import connect
from fleetpack.git.repository import Repository
from fleetpack.model.desired import Desired
from fleetpack.model.edge_hosts import HostSource
from fleetpack.model.resources import SECRETS
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.steps import desired_in
from fleetpack.run.palette_lookup import fetch_hosts, host_sources
from fleetpack.run.source import Revision, require_same_source
from fleetpack.support.errors import FleetpackError
from fleetpack.support.repository_url import RepositoryUrl
from fleetpack.support.tokens import Token
from fleetpack.support.wording import counted, listed

GIT_REMEDY = (
    "Check --repo and --branch. Over https, set FLEETPACK_GIT_TOKEN; over ssh, "
    "FLEETPACK_SSH_KEY_FILE and FLEETPACK_KNOWN_HOSTS_FILE"
)
FORGE_REMEDY = (
    "Put a token that may read pull requests, comment and set statuses in FLEETPACK_TOKEN, "
    "and check --forge and --api-url"
)


def check_revision(
    revision: Revision, snapshot: Snapshot | None, from_cluster: bool
) -> Iterator[Check]:
    desired = revision.desired
    found = f"{revision.source} is readable: {counted(len(desired.manifests), 'manifest')}"
    if from_cluster:
        objects = counted(len(desired.manifests), "object")
        yield Check("git", "ok", f"{revision.source} is readable; the cluster gives {objects}")
    elif desired.errors:
        message = f"{counted(len(desired.errors), 'error')} in Git, such as {desired.errors[0]}"
        yield Check("git", "failed", message, "Run `fleetpack validate` on a checkout")
    elif not desired.manifests:
        remedy = "Check --path, or commit what `fleetpack export` writes"
        yield Check("git", "warning", found, remedy)
    else:
        yield Check("git", "ok", found)
    try:
        require_same_source(snapshot.inventory if snapshot else None, revision.source)
    except FleetpackError as error:
        yield Check("git", "failed", str(error), "Check --repo, --branch and --path")


def check_push(repository: Repository, *, required: bool) -> Check:
    try:
        repository.check_push()
    except FleetpackError as error:
        remedy = "From the apply step on, the token or key needs write access, for the reports"
        return Check("git", "failed" if required else "warning", str(error), remedy)
    return Check("git", "ok", "pushing is allowed; rules for single branches are not tested")


def check_forge(repo: str, kind: str | None, api_url: str | None) -> Iterator[Check]:
    url = RepositoryUrl.parse(repo)
    if url.scheme == "file":
        yield Check("forge", "skipped", "a local repository has no pull requests")
        return
    if not (kind or api_url or Token.from_environment("FLEETPACK_TOKEN")):
        remedy = "To review pull requests, set FLEETPACK_TOKEN"
        yield Check("forge", "skipped", "there is no token", remedy)
        return
    with connect(repo, forge=kind, api_url=api_url) as forge:
        token = forge.check_token()
    who = f"the token is {token.user}'s on {forge.web_url}"
    if token.can_write is False:
        yield Check("forge", "failed", f"{who}, and may only read", FORGE_REMEDY)
    else:
        yield Check("forge", "ok", f"{who}, and can read its pull requests")


def check_palette(
    cluster: Cluster, subject: Subject, desired: Desired, snapshot: Snapshot
) -> Iterator[Check]:
    sources = host_sources(desired if desired.manifests else desired_in(snapshot), snapshot)
    if not sources:
        yield Check("palette", "skipped", "no object needs Palette")
        return
    listings = fetch_hosts(cluster, sources)
    users = defaultdict(list)
    for ref, source in sources.items():
        users[source].append(ref)
    for source, refs in users.items():
        who, listing = listed([str(ref) for ref in refs], most=3), listings[refs[0]]
        secret = f"{source.namespace}/{source.name}" if isinstance(source, HostSource) else ""
        if isinstance(source, HostSource) and not subject.may(
            "get", Target(SECRETS, source.name, source.namespace)
        ):
            message = f"{who}: {subject} may not read the Secret {secret}"
            remedy = f"Run `fleetpack install --palette-secret {secret}`, with any others"
            yield Check("palette", "failed", message, remedy)
        elif listing.failure_reason:
            remedy = "Check the Project and the Settings in its namespace"
            if secret:
                remedy = f"Check hostUrl and apiKey under the key palette of the Secret {secret}"
            yield Check("palette", "failed", f"{who}: {listing.failure_message}", remedy)
        else:
            yield Check("palette", "ok", f"{who}: {counted(len(listing.hosts), 'edge host')}")
