"""Applies an installation to a cluster, and removes what an earlier installation had beyond it.

An object that another tool manages is left to that tool.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress

from msgspec.structs import replace

from fleetpack.cluster.client import Cluster, Target, resource_version
from fleetpack.cluster.errors import ConflictError, NotFoundError
from fleetpack.install import rbac
from fleetpack.install.admission import admission_policies
from fleetpack.install.deployed import find_job, other_managers
from fleetpack.install.foundations import create_missing, dry_run_missing
from fleetpack.install.handover import drains_undone, loses_permissions, note_granted
from fleetpack.install.installation import NAME, POWERS, RECORD_ANNOTATION, Installation
from fleetpack.install.workloads import files, workload
from fleetpack.model.objects import Object
from fleetpack.model.resources import Resource
from fleetpack.support.errors import FleetpackError
from fleetpack.support.fields import Json
from fleetpack.support.wording import listed

log = logging.getLogger(__name__)

OLDEST_KUBERNETES = (1, 30)
ACCOUNTS = Resource("", "v1", "ServiceAccount", "serviceaccounts", namespaced=True)


def documents(installation: Installation) -> list[Json]:
    """Return every manifest but the CRDs, in the order in which they are safe to apply.

    The admission policies come before the roles that they narrow, and the job comes last.
    """
    namespace = installation.namespace
    grants = (*installation.steps, *installation.powers)
    return [
        *rbac.account(namespace),
        *(admission_policies(namespace) if installation.powers else ()),
        *(part for grant in grants for part in rbac.roles(grant, namespace)),
        *rbac.secret_roles(installation.palette_secrets, namespace),
        *files(installation),
        workload(installation),
    ]


def read_installation(cluster: Cluster, namespace: str) -> Installation | None:
    """Return the choices of the last `install`, or None if there has been none."""
    account = cluster.get(Target(ACCOUNTS, NAME, namespace), Object)
    text = account.metadata.annotations.get(RECORD_ANNOTATION) if account else None
    return Installation.decode(text) if text else None


def install_foundations(cluster: Cluster, foundations: Sequence[Json]) -> Iterator[str]:
    with _before_any_change(cluster):
        dry_run_missing(cluster, foundations)
    yield from create_missing(cluster, foundations)


def install(
    cluster: Cluster, crds: Sequence[Json], wanted: Installation, before: Installation | None
) -> Iterator[str]:
    """Install, and yield a line for each object. If the cluster would refuse any, write none."""
    if (job := find_job(cluster, wanted.namespace)) and job.other_managers:
        raise FleetpackError(
            f"nothing was changed: {job.title} is managed by {listed(job.other_managers)}, so "
            "change it there. To uninstall, run `fleetpack cleanup`, and then remove it there"
        )
    home, account, *parts = documents(wanted)
    with _before_any_change(cluster):
        dry_run_missing(cluster, crds)
        with _namespace(cluster, home) as line:
            for part in (_with_record(account, wanted), *parts):
                _dry_run(cluster, part)
    yield from create_missing(cluster, crds)
    yield line
    if before is None:
        yield _put(cluster, _with_record(account, wanted))
    with ExitStack() as stack:
        if loses_permissions(before, wanted):
            yield from stack.enter_context(drains_undone(cluster, wanted.namespace))
        for part in parts:
            yield _put(cluster, part)
        for target in _unwanted(wanted, before):
            yield from _remove(cluster, target)
    if wanted.powers:
        note_granted(cluster, wanted)
    if before is not None:  # last, so that running again after a failure removes the same things
        yield _put(cluster, _with_record(account, wanted))


def target_of(document: Json) -> Target:
    group, _, version = document["apiVersion"].rpartition("/")
    kind, metadata = document["kind"], document["metadata"]
    resource = Resource(group, version, kind, f"{kind.lower()}s".replace("policys", "policies"))
    return Target(resource, metadata["name"], metadata.get("namespace", ""))


def _unwanted(wanted: Installation, before: Installation | None) -> list[Target]:
    """Return what to delete: first the other workload, and then the roles that it may have had."""
    other = "deployment" if wanted.workload == "cronjob" else "cronjob"
    largest = replace(before or wanted, step="evict", workload=other, allow=POWERS)
    kept = set(map(target_of, documents(wanted)))
    return [target for target in map(target_of, documents(largest)[::-1]) if target not in kept]


def _with_record(account: Json, installation: Installation) -> Json:
    annotations = {RECORD_ANNOTATION: installation.encode()}
    return {**account, "metadata": {**account["metadata"], "annotations": annotations}}


def version_warning(cluster: Cluster) -> str | None:
    if (version := cluster.version()) >= OLDEST_KUBERNETES:
        return None
    found, oldest = (f"{major}.{minor}" for major, minor in (version, OLDEST_KUBERNETES))
    return f"this is Kubernetes {found}, and fleetpack supports {oldest} and later"


@contextmanager
def _before_any_change(cluster: Cluster) -> Iterator[None]:
    if warning := version_warning(cluster):
        log.warning("%s", warning)
    try:
        yield
    except FleetpackError as error:
        raise FleetpackError(f"nothing was changed: {error}") from error


@contextmanager
def _namespace(cluster: Cluster, home: Json) -> Iterator[str]:
    """Create the namespace if it is missing, and delete it again if the dry runs inside fail.

    A dry run needs its namespace to exist. An existing namespace keeps its Pod Security level,
    because other pods may depend on that level.
    """
    target = target_of(home)
    if cluster.get(target, Object):
        yield f"{_title(target)} exists"
        return
    created = cluster.apply(target, home)
    try:
        yield f"{_title(target)} created"
    except FleetpackError:
        cluster.delete(target, created["metadata"]["uid"])
        raise


def _dry_run(cluster: Cluster, document: Json) -> None:
    target = target_of(document)
    live = cluster.get(target, Object)
    if not (live and other_managers(live)):
        # For a user without the verb `bind`, a binding is checked against its role, which is new.
        with suppress(NotFoundError) if "roleRef" in document else nullcontext():
            _apply(cluster.as_dry_run(), target, document)


def _put(cluster: Cluster, document: Json) -> str:
    target = target_of(document)
    live = cluster.get(target, Object)
    if live and (managers := other_managers(live)):
        log.warning("%s is managed by %s: change it there", _title(target), listed(managers))
        return f"{_title(target)} exists"
    reply = _apply(cluster, target, document)
    if live is None:
        return f"{_title(target)} created"
    same = resource_version(reply) == live.metadata.resource_version
    return f"{_title(target)} {'exists' if same else 'updated'}"


def _apply(cluster: Cluster, target: Target, document: Json) -> Json:
    try:
        return cluster.apply(target, document)
    except NotFoundError as error:
        if "roleRef" in document or not target.namespace:
            raise
        raise FleetpackError(f"create the namespace {target.namespace} first: {error}") from error
    except ConflictError as error:
        # Such as a CronJob that someone has suspended: an upgrade must not set it going again.
        raise FleetpackError(
            f"{_title(target)} has been changed by hand or by another tool. Undo that, or delete "
            f"it so that it is created afresh: {error}"
        ) from error


def _remove(cluster: Cluster, target: Target) -> Iterator[str]:
    live = cluster.get(target, Object)
    if live and not other_managers(live):
        with suppress(NotFoundError):
            cluster.delete(target, live.metadata.uid)
        yield f"{_title(target)} deleted"


def _title(target: Target) -> str:
    return "/".join(filter(None, (target.resource.kind, target.namespace, target.name)))
