"""Checks the CRDs, the job and its Secret, and how the last pass went."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import ForbiddenError
from fleetpack.cluster.lease import read_lease
from fleetpack.doctor.checks import Check
from fleetpack.drains.journal import owner_of
from fleetpack.install.deployed import DeployedJob
from fleetpack.install.foundations import differs, is_established, may_upgrade
from fleetpack.install.installation import Installation
from fleetpack.install.workloads import PROXY_KEY
from fleetpack.kinds.base import Kind
from fleetpack.kinds.crds import definition
from fleetpack.kinds.registry import KINDS
from fleetpack.model.resources import CRDS, NAMESPACES, SECRETS
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.fields import Json, lookup
from fleetpack.support.repository_url import RepositoryUrl
from fleetpack.support.times import timestamp
from fleetpack.support.wording import listed

_INSTALL = "Run `fleetpack install --crds-only`"


def check_definitions(cluster: Cluster, used_kinds: Collection[str]) -> Iterator[Check]:
    """Check each kind's CRD. A missing CRD is a fault if Git uses its kind, or if all are."""
    crds = {kind: cluster.get(Target(CRDS, kind.resource.full_name), dict) for kind in KINDS}
    for kind, crd in crds.items():
        name = kind.resource.full_name
        if crd:
            yield _check_definition(kind, crd)
        elif kind.resource.kind in used_kinds:
            yield Check("crds", "failed", f"{name} is missing", _install_crd(kind))
        else:
            yield Check("crds", "ok", f"{name} is not installed, and no manifest needs it")
    if not (used_kinds or any(crds.values())):
        remedy = f"{_INSTALL}, or give the chart crds.enabled=true"
        yield Check("crds", "failed", "none of fleetpack's kinds has a CRD", remedy)


def _check_definition(kind: Kind[Any], crd: Json) -> Check:
    name, known = kind.resource.full_name, (kind.resource.version, *kind.other_versions)
    served = [version["name"] for version in crd["spec"]["versions"] if version["served"]]
    if not is_established(crd):
        remedy = f"See `kubectl describe crd {name}`"
        return Check("crds", "failed", f"the cluster has not accepted {name}", remedy)
    if not set(served) & set(known):
        message = f"{name} is served as {listed(served) or 'no version'}, not {listed(known)}"
        return Check("crds", "failed", message, "Upgrade fleetpack, or the vendor's CRD")
    if not may_upgrade(crd):
        return Check("crds", "ok", f"{name} is installed, by Helm or another tool")
    if differs(crd, definition(kind)):
        message = f"{name} is from another fleetpack release"
        return Check("crds", "warning", message, _install_crd(kind))
    return Check("crds", "ok", f"{name} is installed")


def _install_crd(kind: Kind[Any]) -> str:
    name = kind.resource.kind
    return (
        f"Run `fleetpack install --crds-only --crds {name}`, or give the chart "
        f"crds.enabled=true and crds.kinds.{name}=true"
    )


def check_job(cluster: Cluster, job: DeployedJob | None) -> Iterator[Check]:
    if job is None:
        remedy = "If it runs in another namespace, pass --namespace"
        yield Check("job", "skipped", "no CronJob or Deployment of fleetpack is readable", remedy)
        return
    settings = job.settings
    if not settings.repo:
        remedy = "Run `fleetpack install --repo URL --image IMAGE`"
        if job.other_managers:
            remedy = f"Set the repository in what {listed(job.other_managers)} applies"
        yield Check("job", "warning", f"{job.title} has no repository", remedy)
        return
    if job.suspended:
        yield Check("job", "warning", f"{job.title} is suspended", "Resume it, or no pass runs")
    what = f"a {settings.workload} at the {settings.step} step"
    yield Check("job", "ok", f"{what} follows {settings.repo}")
    with suppress(ForbiddenError):
        yield from _check_git_secret(cluster, settings)


def _check_git_secret(cluster: Cluster, installation: Installation) -> Iterator[Check]:
    scheme, name = RepositoryUrl.parse(installation.repo).scheme, installation.git_secret
    keys = {"ssh": ["ssh-privatekey", "known_hosts"], "file": [], "git": []}.get(scheme, ["token"])
    if scheme == "ssh" and "--pull-requests" in installation.arguments:
        keys.append("token")
    if installation.proxy_in_secret:
        keys.append(PROXY_KEY)
    if not (name and keys):
        return
    secret = cluster.get(Target(SECRETS, name, installation.namespace), dict)
    title = f"the Secret {installation.namespace}/{name}"
    if missing := [key for key in keys if not lookup(secret, "data", key)]:
        files = " ".join(f"--from-file={key}=FILE" for key in keys)
        command = f"kubectl -n {installation.namespace} create secret generic {name} {files}"
        fault = f"lacks {listed(missing)}" if secret else "does not exist"
        yield Check("job", "failed", f"{title} {fault}", f"Create it afresh: `{command}`")
    else:
        yield Check("job", "ok", f"{title} has {listed(keys)}")


def check_leftovers(snapshot: Snapshot, job: DeployedJob | None) -> Iterator[Check]:
    """Fail if nodes are still closed by a job that has since lost the right to open them."""
    if job is None or job.settings.step == "evict":
        return
    if closed := [n.name for n in snapshot.nodes if owner_of(n) == job.settings.namespace]:
        message = (
            f"a drain's marks are left on {listed(closed)}, and at the {job.settings.step} step "
            "the job may not remove them"
        )
        yield Check("job", "failed", message, "Run `fleetpack cleanup`")


def check_state(cluster: Cluster, namespace: str, snapshot: Snapshot) -> Iterator[Check]:
    if all(found.metadata.name != namespace for found in snapshot.objects(NAMESPACES)):
        yield Check("job", "failed", f"the namespace {namespace} does not exist", _INSTALL)
    if snapshot.pause and snapshot.pause.active(snapshot.time):
        yield Check("job", "warning", str(snapshot.pause), "`fleetpack resume` lifts it")
    lease = read_lease(cluster, namespace)
    if last := lease.last_pass if lease else None:
        which = f"the last pass ({timestamp(last.time)})"
        if last.succeeded:
            yield Check("job", "ok", f"{which} succeeded")
        else:
            message = f"{which} failed: {'; '.join(last.errors)}"
            yield Check("job", "warning", message, "See the job's log")
