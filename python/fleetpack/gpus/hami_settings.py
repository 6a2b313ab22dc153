"""Reads how HAMi's scheduler is set up, from the command line of its pod."""

import re
from collections.abc import Iterator
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from fleetpack.model.containers import Container
from fleetpack.model.owners import Owner
from fleetpack.model.pods import Pod
from fleetpack.model.resources import DEPLOYMENTS, PODS
from fleetpack.model.rules import HamiPlacement, Placement
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.times import parse_duration

_RELEASE = re.compile(r":v?([0-9]{1,4})\.([0-9]{1,4})\.[^/]*$")


class Settings(NamedTuple):
    """The settings of one HAMi scheduler. The defaults are HAMi's own."""

    name: str = ""  # the `schedulerName` that it gives to pods
    placement: HamiPlacement = HamiPlacement("binpack", "spread")
    lock_timeout: timedelta = timedelta(minutes=5)
    release: tuple[int, ...] = ()  # major and minor, if the image's tag has them


def settings_of(snapshot: Snapshot, scheduler_name: str = "") -> Settings:
    """Return the settings of the HAMi scheduler with that name, or else of any, or the defaults.

    A running pod tells best, and the newest one during a rollout. A snapshot without the
    scheduler's pods may still have its Deployment.
    """
    pods = sorted(snapshot.grouped(PODS, _pod_runs_hami, ""), key=_age)
    containers = [each for pod in reversed(pods) for each in pod.spec.containers]
    if not containers:
        owners = snapshot.grouped(DEPLOYMENTS, _deployment_runs_hami, "")
        containers = [each for owner in owners for each in _template_containers(owner)]
    found = [_parse(each.hami_flags, each.image) for each in containers if each.hami_flags]
    named = (settings for settings in found if settings.name == scheduler_name)
    return next(named, found[0] if found else Settings())


def node_placement(policy: str) -> Placement:
    """Return what HAMi makes of a policy for nodes. Any unknown word means `binpack`."""
    return "spread" if policy == "spread" else "binpack"


def card_placement(policy: str) -> Placement:
    """Return what HAMi makes of a list of policies for cards, in which the first order counts."""
    orders = (word for word in map(str.strip, policy.split(",")) if word in ("binpack", "spread"))
    return "binpack" if next(orders, "") == "binpack" else "spread"


@lru_cache(maxsize=16)
def _parse(given: tuple[tuple[str, str], ...], image: str) -> Settings:
    flags, release = dict(given), _RELEASE.search(image)
    try:
        lock_timeout = parse_duration(flags.get("node-lock-timeout", ""))
    except ValueError:
        lock_timeout = Settings().lock_timeout
    placement = HamiPlacement(
        node_placement(flags.get("node-scheduler-policy", "")),
        card_placement(flags.get("gpu-scheduler-policy", "")),
    )
    numbers = tuple(map(int, release.groups())) if release else ()
    return Settings(flags.get("scheduler-name", ""), placement, lock_timeout, numbers)


def _age(pod: Pod) -> tuple[float, str]:
    created = pod.metadata.creation_timestamp
    return created.timestamp() if created else 0, pod.key


def _pod_runs_hami(pod: Pod) -> Iterator[str]:
    for container in pod.spec.containers:
        if container.hami_flags and pod.status.phase == "Running" and not pod.terminating:
            yield ""


def _deployment_runs_hami(owner: Owner) -> Iterator[str]:
    if any(container.hami_flags for container in _template_containers(owner)):
        yield ""


def _template_containers(owner: Owner) -> tuple[Container, ...]:
    return owner.spec.template.spec.containers if owner.spec.template else ()
