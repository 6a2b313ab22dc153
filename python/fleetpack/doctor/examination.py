"""Runs all of `doctor`'s checks in turn, and skips a check that depends on a failed one."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from fleetpack.cluster.capture import capture
from fleetpack.cluster.client import Cluster
from fleetpack.cluster.connection import Connection, connect
from fleetpack.cluster.errors import ForbiddenError
from fleetpack.doctor import access, controllers, setup, sources
from fleetpack.doctor.autoscalers import check_autoscalers
from fleetpack.doctor.checks import Check, Diagnosis, catching
from fleetpack.doctor.powers import check_powers
from fleetpack.git.repository import Repository
from fleetpack.install.deployed import DeployedJob, find_job
from fleetpack.install.installation import AccessStep, Installation
from fleetpack.install.installer import version_warning
from fleetpack.model.desired import Desired
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.needs import needs
from fleetpack.planning.planner import pair_up, pools_and_prices
from fleetpack.planning.steps import desired_in
from fleetpack.run.options import PassOptions
from fleetpack.run.source import read_revision
from fleetpack.support.tokens import Token

_CLUSTER_REMEDY = "Check KUBECONFIG, --kubeconfig and --context: `kubectl auth whoami` must work"
_ACCESS_REMEDY = "Grant the observe step's permissions: see `fleetpack install --print --crds none`"
_GIT_TIMEOUT = 30


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What to check. A field that is None is taken from the job in the cluster."""

    connection: Connection
    step: AccessStep | None = None
    own_permissions: bool = False
    repo: str | None = None
    branch: str | None = None
    path: str | None = None
    forge: str | None = None
    api_url: str | None = None


def examine(scope: Scope) -> Diagnosis:
    with ExitStack() as opened:
        checks = tuple(_Examination(scope, opened).checks())
    return Diagnosis(healthy=all(check.result != "failed" for check in checks), checks=checks)


class _Examination:
    def __init__(self, scope: Scope, opened: ExitStack) -> None:
        self._scope = scope
        self._opened = opened
        self._namespace = scope.connection.namespace
        self._subject: access.Subject | None = None  # set once the cluster has answered
        self._deployed: DeployedJob | None = None
        self._snapshot: Snapshot | None = None
        self._desired = Desired()

    @property
    def _job(self) -> Installation:
        return self._deployed.settings if self._deployed else Installation()

    @property
    def _step(self) -> AccessStep:
        return self._scope.step or self._job.step

    def checks(self) -> Iterator[Check]:
        yield from catching("cluster", self._connect, _CLUSTER_REMEDY)
        if subject := self._subject:
            yield from self._cluster_checks(subject.cluster, subject)
        yield from self._git_checks()
        if subject:
            used = {manifest.ref.kind for manifest in self._desired.manifests}
            yield from catching(
                "crds", lambda: setup.check_definitions(subject.cluster, used), _ACCESS_REMEDY
            )
        if subject and (snapshot := self._snapshot):
            cluster, desired = subject.cluster, self._desired
            yield from catching(
                "palette", lambda: sources.check_palette(cluster, subject, desired, snapshot)
            )
            pools = [rules for rules, _ in pools_and_prices(pair_up(desired, snapshot))[0]]
            if self._step == "evict":
                connection = self._scope.connection
                yield from catching(
                    "permissions", lambda: check_powers(subject, connection, snapshot, pools)
                )
            yield from catching("controllers", lambda: self._controllers(cluster, snapshot, pools))
        else:
            yield Check("palette", "skipped", "the cluster could not be read")
            yield Check("controllers", "skipped", "the cluster could not be read")

    def _controllers(
        self, cluster: Cluster, snapshot: Snapshot, pools: Sequence[PoolRules]
    ) -> list[Check]:
        found = [
            *controllers.check_controllers(snapshot, self._namespace, self._job),
            *check_autoscalers(cluster, snapshot, pools),
        ]
        return found or [Check("controllers", "ok", "no other controller is in the way")]

    def _connect(self) -> Iterator[Check]:
        cluster = self._opened.enter_context(connect(self._scope.connection)).without_retries()
        yield access.check_credentials(cluster)
        if warning := version_warning(cluster):
            yield Check("cluster", "warning", warning, "Upgrade Kubernetes")
        with suppress(ForbiddenError):  # the check of permissions names what is missing
            self._deployed = find_job(cluster, self._namespace)
        about_job = bool(self._deployed) and not self._scope.own_permissions
        is_job = about_job and access.may_ask_about_others(cluster)
        self._subject = access.Subject(cluster, self._namespace, self._deployed if is_job else None)

    def _cluster_checks(self, cluster: Cluster, subject: access.Subject) -> Iterator[Check]:
        def read() -> Iterator[Check]:
            self._snapshot = capture(cluster, needs(), self._namespace)
            yield from setup.check_state(cluster, self._namespace, self._snapshot)
            yield from setup.check_leftovers(self._snapshot, self._deployed)

        yield from catching("permissions", lambda: access.check_permissions(subject, self._step))
        yield from catching("job", lambda: setup.check_job(cluster, self._deployed))
        yield from catching("cluster", read)

    def _git_checks(self) -> Iterator[Check]:
        scope = self._scope
        if not (repo := scope.repo or self._job.repo):
            yield Check("git", "skipped", "no repository is known", "Pass --repo")
            yield Check("forge", "skipped", "no repository is known", "Pass --repo")
            return
        yield from catching("git", lambda: self._read_and_write(repo), sources.GIT_REMEDY)
        forge, api_url = scope.forge, scope.api_url
        if repo == self._job.repo and Token.from_environment("FLEETPACK_TOKEN"):
            forge = forge or self._job.argument("--forge")
            api_url = api_url or self._job.argument("--api-url")
        yield from catching(
            "forge", lambda: sources.check_forge(repo, forge, api_url), sources.FORGE_REMEDY
        )

    def _read_and_write(self, repo: str) -> Iterator[Check]:
        scope = self._scope
        job = Installation() if scope.repo else self._job
        options = PassOptions(
            branch=scope.branch or job.branch or None,
            path=scope.path or job.path or ".",
            from_cluster=not job.reads_manifests,
        )
        with Repository(repo, timeout=_GIT_TIMEOUT) as repository:
            revision = read_revision(repository, options)
            if options.from_cluster and self._snapshot:
                revision = replace(revision, desired=desired_in(self._snapshot))
            self._desired = revision.desired
            yield from sources.check_revision(revision, self._snapshot, options.from_cluster)
            yield sources.check_push(repository, required=self._step != "observe")
