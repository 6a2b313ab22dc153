"""Checks the credentials, and asks the API server which of the job's permissions are granted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import ForbiddenError, NotFoundError
from fleetpack.doctor.checks import Check
from fleetpack.install.deployed import DeployedJob
from fleetpack.install.installation import STEPS, AccessStep, Grant, user_name
from fleetpack.install.permissions import permissions
from fleetpack.model.resources import Resource
from fleetpack.support.fields import Json, lookup
from fleetpack.support.wording import counted, listed

_WHO = Resource("authentication.k8s.io", "v1", "SelfSubjectReview", "selfsubjectreviews")
_MAY_I = Resource(
    "authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews"
)
_MAY_THEY = Resource("authorization.k8s.io", "v1", "SubjectAccessReview", "subjectaccessreviews")
_PARALLEL_QUESTIONS = 8

_Action = tuple[str, Target]  # a verb, and what it acts on


@dataclass(frozen=True)
class Subject:
    """Whose permissions are checked: those of the job's ServiceAccount, or else the caller's."""

    cluster: Cluster
    namespace: str
    job: DeployedJob | None = None

    def __str__(self) -> str:
        if self.job:
            return f"the ServiceAccount {self.namespace}/{self.job.service_account}"
        return "you"

    @property
    def user(self) -> str:
        """Return the job's user name, or nothing if the subject is the caller."""
        return user_name(self.namespace, self.job.service_account) if self.job else ""

    def remedy(self, step: AccessStep, allow: str = "") -> str:
        """Say how to grant a step, and the powers in `allow`, with the tool that has the job."""
        if self.job and any("helm" in manager for manager in self.job.other_managers):
            values = f"step={step}" + (f" and allow={{{allow}}}" if allow else "")
            return f"Upgrade to this release's chart, with {values}"
        if self.job and self.job.other_managers:
            powers = f", with {allow}" if allow else ""
            return (
                f"Have {listed(self.job.other_managers)} apply this release's roles for the "
                f"{step} step{powers}"
            )
        options = f"--step {step}" + (f" --allow {allow}" if allow else "")
        binding = "" if self.job else ", and bind its roles to these credentials"
        return f"As an administrator, run `fleetpack install {options}`{binding}"

    def may(self, verb: str, target: Target) -> bool:
        spec: Json = {
            "resourceAttributes": {
                "verb": verb,
                "group": target.resource.group,
                "resource": target.resource.plural,
                "subresource": target.subresource,
                "namespace": target.namespace,
                "name": target.name,
            }
        }
        if self.job:
            accounts = "system:serviceaccounts"
            spec["user"] = self.user
            spec["groups"] = [accounts, f"{accounts}:{self.namespace}", "system:authenticated"]
        reply = self.cluster.create(Target(_MAY_THEY if self.job else _MAY_I), {"spec": spec})
        return bool(lookup(reply, "status", "allowed"))


def may_ask_about_others(cluster: Cluster) -> bool:
    return Subject(cluster, "").may("create", Target(_MAY_THEY))


def check_credentials(cluster: Cluster) -> Check:
    cluster.served_versions()
    try:
        user = lookup(cluster.create(Target(_WHO), {}), "status", "userInfo", "username")
    except (ForbiddenError, NotFoundError):  # before Kubernetes 1.28
        user = None
    known_as = f", and knows you as {user}" if user else ""
    return Check("cluster", "ok", f"{cluster.transport.server} answers{known_as}")


def check_permissions(subject: Subject, required: AccessStep) -> Iterator[Check]:
    """Report on every step's permissions. Only the steps up to `required` can fail."""
    for step in STEPS:
        if not (missing := missing_permissions(subject, step)):
            count = counted(len(_actions(step, subject)), "permission")
            yield Check("permissions", "ok", f"{step}: all {count} are granted to {subject}")
        elif STEPS.index(step) > STEPS.index(required):
            message = f"{step}: not granted to {subject}"
            yield Check("permissions", "skipped", message, subject.remedy(step))
        else:
            message = f"{step}: {subject} may not {missing}"
            yield Check("permissions", "failed", message, subject.remedy(required))


def missing_permissions(subject: Subject, grant: Grant) -> str:
    """Say in words which permissions of a step or a power the subject lacks, if any."""
    return _spelled(_refused(subject, _actions(grant, subject)))


def _actions(grant: Grant, subject: Subject) -> list[_Action]:
    home = subject.namespace
    return [
        (verb, Target(each.resource, name, home if each.in_own_namespace else "", each.subresource))
        for each in permissions(grant)
        for verb in each.verbs
        for name in each.names or ("",)
    ]


def _refused(subject: Subject, actions: Sequence[_Action]) -> list[_Action]:
    with ThreadPoolExecutor(_PARALLEL_QUESTIONS) as pool:
        answers = list(pool.map(lambda action: subject.may(*action), actions))
    return [action for action, allowed in zip(actions, answers, strict=True) if not allowed]


def _spelled(actions: Sequence[_Action]) -> str:
    verbs: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for verb, target in actions:
        what = Target(target.resource, "", target.namespace, target.subresource).action("")
        verbs[what][verb] = None
    return "; ".join(f"{', '.join(some)} {what}" for what, some in verbs.items())
