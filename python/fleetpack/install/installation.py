"""The choices that an installation is made from."""

import re
from itertools import pairwise
from typing import Literal, Self, get_args

import msgspec

from fleetpack._core import __version__
from fleetpack.kinds.registry import KINDS
from fleetpack.model.history import Power
from fleetpack.model.names import DEFAULT_NAMESPACE, PREFIX
from fleetpack.support.errors import UsageError
from fleetpack.support.records import DamagedRecordError, Record, read_versioned

AccessStep = Literal["observe", "apply", "evict"]
STEPS: tuple[AccessStep, ...] = get_args(AccessStep)
POWERS: tuple[Power, ...] = get_args(Power)
KIND_NAMES = tuple(kind.resource.kind for kind in KINDS)
Grant = AccessStep | Power  # each has roles of its own

NAME = "fleetpack"  # of the ServiceAccount and of the job
DEFAULT_IMAGE = f"fleetpack:{__version__}"
# On the ServiceAccount, since the job can't write that: it must not choose its own next step.
RECORD_ANNOTATION = PREFIX + "installation"
_FORMAT = 1

LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
SUBDOMAIN = r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?"
SCHEDULE = r"@[a-z]+( \S+)?|[\w*?/,-]+( +[\w*?/,-]+){4}"


class Installation(Record, frozen=True, kw_only=True):
    """The options of `install`. They are stored, so that a later run needs only what changes."""

    format: int = _FORMAT
    namespace: str = DEFAULT_NAMESPACE
    step: AccessStep = "observe"
    workload: Literal["cronjob", "deployment"] = "cronjob"
    repo: str = ""  # without credentials
    branch: str = ""
    path: str = ""
    cluster_name: str = ""
    image: str = DEFAULT_IMAGE
    schedule: str = "*/5 * * * *"
    pass_budget: str = "5m"
    git_secret: str = "fleetpack-git"  # empty for a repository that needs no credentials
    palette_secrets: tuple[str, ...] = ()  # as namespace/name
    arguments: tuple[str, ...] = ()  # more options for `reconcile`
    allow: tuple[Power, ...] = ()
    allow_chosen: bool = False  # by --allow, so `--step evict` must not widen it
    crds: tuple[str, ...] | None = None  # the kinds whose CRDs are installed; None means all
    from_cluster: bool = False
    gpu_models: str = ""  # the table itself, as JSON
    authorities: str = ""  # private certificate authorities, as PEM
    proxy: str = ""  # without credentials
    proxy_in_secret: bool = False  # it has credentials, so the Git Secret holds its URL
    no_proxy: str = ""
    allow_http: str = ""  # the hosts that may get a token unencrypted

    @property
    def steps(self) -> tuple[AccessStep, ...]:
        """Return the chosen step and the steps before it, whose roles the job also needs."""
        return STEPS[: STEPS.index(self.step) + 1]

    @property
    def powers(self) -> tuple[Power, ...]:
        """Return the granted powers. Below the evict step there are none."""
        return self.allow if self.step == "evict" else ()

    @property
    def reads_manifests(self) -> bool:
        return not self.from_cluster and "--from-cluster" not in self.arguments

    def argument(self, flag: str) -> str | None:
        """Return the last value that `arguments` gives for an option."""
        values = [
            following if word == flag else word.partition("=")[2]
            for word, following in pairwise((*self.arguments, ""))
            if word.partition("=")[0] == flag
        ]
        return values[-1] if values else None

    def check(self) -> None:
        """Raise UsageError for a value that the cluster or the job would refuse."""
        _expect("--namespace", self.namespace, LABEL, "a namespace's name")
        _expect("--image", self.image, r"[\w.\-/:@]+", "an image's name")
        _expect("--schedule", self.schedule, SCHEDULE, 'a cron schedule like "*/5 * * * *"')
        _expect("--git-secret", self.git_secret, f"({SUBDOMAIN})?", "a Secret's name")
        for secret in self.palette_secrets:
            _expect("--palette-secret", secret, f"{LABEL}/{SUBDOMAIN}", "NAMESPACE/NAME")
        _expect("--no-proxy", self.no_proxy, r"[\w.,:/*\[\]-]*", "a list of hosts, with commas")
        if self.proxy_in_secret and not self.git_secret:
            raise UsageError("the proxy's credentials go in the Git Secret: pass --git-secret")
        for flag in ("--prune", "--force-conflicts", "--pull-requests"):
            if flag in self.arguments and not self.reads_manifests:
                raise UsageError(f"--from-cluster reads no manifests, so drop the job's {flag}")
        if self.workload == "deployment" and not self.repo:
            raise UsageError("--workload deployment needs --repo")

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        what = f"the annotation {RECORD_ANNOTATION} on the ServiceAccount {NAME}"
        try:
            stored = read_versioned(what, text, cls, _FORMAT)
        except DamagedRecordError as error:
            raise UsageError(f"{error}: remove it") from error
        # A stored record may name this flag, which `reconcile` would refuse.
        arguments = tuple(word for word in stored.arguments if word != "--status-taints")
        return msgspec.structs.replace(stored, arguments=arguments)


def user_name(namespace: str, service_account: str = NAME) -> str:
    return f"system:serviceaccount:{namespace}:{service_account}"


def _expect(flag: str, value: str, pattern: str, what: str) -> None:
    if not re.fullmatch(pattern, value):
        raise UsageError(f"{flag}: {value!r} is not {what}")
