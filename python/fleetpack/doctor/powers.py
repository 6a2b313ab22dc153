"""Checks that the job can steer and surge, and that admission policies narrow those powers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.connection import Connection
from fleetpack.cluster.credentials import Credentials, load_credentials
from fleetpack.cluster.errors import ClusterError, ConflictError, ForbiddenError, NotFoundError
from fleetpack.cluster.transport import Transport
from fleetpack.doctor.access import Subject, missing_permissions
from fleetpack.doctor.checks import Check
from fleetpack.drains import surge
from fleetpack.install.admission import admission_policies
from fleetpack.install.installation import NAME, POWERS
from fleetpack.install.installer import ACCOUNTS, target_of
from fleetpack.model.history import Power
from fleetpack.model.names import REVISION_LABEL
from fleetpack.model.objects import Object
from fleetpack.model.pods import Pod
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.wording import listed

_PODS_TO_TRY = 5  # a pod may have changed or gone since the snapshot


def check_powers(
    subject: Subject, connection: Connection, snapshot: Snapshot, pools: Sequence[PoolRules]
) -> Iterator[Check]:
    """Report on each power that is granted, and on each that a policy wants and lacks."""
    wanted: Mapping[Power, Sequence[str]] = {
        "steer": [pool.policy for pool in pools if pool.steer],
        "surge": [pool.policy for pool in pools if pool.surge != "never"],
    }
    missing = {power: missing_permissions(subject, power) for power in POWERS}
    for power in POWERS:
        if not missing[power]:
            yield Check("permissions", "ok", f"{power}: granted to {subject}")
        elif wanted[power]:
            message = (
                f"{power}: {subject} may not {missing[power]}, "
                f"so {listed(wanted[power])} can't {power}"
            )
            allow = ",".join(each for each in POWERS if wanted[each] or not missing[each])
            yield Check("permissions", "warning", message, subject.remedy("evict", allow))
    if subject.job and not all(missing.values()):
        with suppress(ForbiddenError):
            yield from _check_policies(subject)
    if not missing["surge"]:
        yield _try_surge(subject, connection, _pods_to_try(snapshot, pools))


def _check_policies(subject: Subject) -> Iterator[Check]:
    """Fail if a policy or its binding is missing. The chart may give their names another prefix."""
    for part in admission_policies(subject.namespace):
        target = target_of(part)
        suffix = target.name.removeprefix(NAME)
        found = subject.cluster.list(Target(target.resource), Object).items
        if not any(each.metadata.name.endswith(suffix) for each in found):
            message = (
                f"{subject} may change pods, but the admission policy that narrows it is missing: "
                f"there is no {target.resource.kind} {target.name}"
            )
            yield Check("permissions", "failed", message, subject.remedy("evict"))


def _pods_to_try(snapshot: Snapshot, pools: Sequence[PoolRules]) -> list[Pod]:
    """Return some pods of Deployments that run on the policies' nodes."""
    nodes = {node.name for node in snapshot.nodes if any(pool.selects(node) for pool in pools)}
    return [
        pod
        for pod in snapshot.pods
        if pod.spec.node_name in nodes
        and REVISION_LABEL in pod.metadata.labels
        and not (pod.terminating or pod.finished)
    ][:_PODS_TO_TRY]


def _try_surge(subject: Subject, connection: Connection, pods: Sequence[Pod]) -> Check:
    """Send a surge's patch as a dry run, because admission can refuse what RBAC allows."""
    if not subject.job:
        return _detach_one(subject.cluster, subject, pods)
    account = Target(ACCOUNTS, subject.job.service_account, subject.namespace)
    if not Subject(subject.cluster, subject.namespace).may("impersonate", account):
        message = f"surge: not tried, since you may not impersonate {subject}"
        return Check("permissions", "skipped", message, "Run `doctor` as an administrator")
    with _impersonating(connection, subject.user) as cluster:
        return _detach_one(cluster, subject, pods)


def _detach_one(cluster: Cluster, subject: Subject, pods: Sequence[Pod]) -> Check:
    for pod in pods:
        try:
            surge.detach(cluster.as_dry_run(), pod)
        except (ConflictError, NotFoundError):
            continue
        except ClusterError as error:
            message = f"surge: a dry run on the pod {pod.key} was refused: {error}"
            remedy = f"Exempt {subject} from what refuses it, or only replicas will stay"
            return Check("permissions", "failed", message, remedy)
        return Check("permissions", "ok", f"surge: a dry run on the pod {pod.key} was admitted")
    return Check("permissions", "ok", "surge: no pool has a Deployment's pod to try it on")


def _impersonating(connection: Connection, user: str) -> Cluster:
    def credentials() -> Credentials:
        own = load_credentials(connection.kubeconfig, connection.context)
        return replace(own, impersonation=(("Impersonate-User", user),))

    return Cluster(Transport(credentials, connection.request_timeout)).without_retries()
