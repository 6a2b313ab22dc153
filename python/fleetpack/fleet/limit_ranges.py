"""Works out what a namespace's LimitRanges would do to a pod's replacement.

A LimitRange acts only when a pod is made. A running pod may therefore be older than a bound that
refuses its replacement, or than a default that makes its replacement larger. A pod that lacks a
defaulted request for CPU or memory is packed at its replacement's size. Any other growth keeps the
pod where it is.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from fleetpack.fleet.refusals import Refusal
from fleetpack.fleet.requests import at_limits, effective_requests
from fleetpack.gpus.amounts import UnreadableError, amount, amounts
from fleetpack.model import resources
from fleetpack.model.containers import Container, Resources
from fleetpack.model.owners import PodTemplate
from fleetpack.model.pods import Pod, PodStatus
from fleetpack.model.quotas import LimitRange, LimitRangeItem
from fleetpack.model.reasons import Reason
from fleetpack.model.snapshot import Snapshot


def at_replacement_size(snapshot: Snapshot, pod: Pod) -> Pod:
    """Return the pod with the default requests for CPU and memory that its containers lack."""
    defaults = {
        name: size
        for limit_range in reversed(_limit_ranges(snapshot, pod))  # so that the first counts
        for item in limit_range.spec.limits or ()
        if item.type == "Container"
        for name, size in (item.default | item.default_request).items()
        if name in ("cpu", "memory")
    }
    if not defaults or pod.is_daemon or pod.is_static or pod.terminating:
        return pod

    def filled(container: Container) -> Container:
        present = container.resources or Resources()
        lacking = defaults.keys() - present.asked.keys()
        if not lacking:
            return container
        requests = present.requests | {name: defaults[name] for name in sorted(lacking)}
        return replace(container, resources=replace(present, requests=requests))

    return replace(pod, spec=pod.spec.with_containers(filled))


def with_defaults(snapshot: Snapshot, pod: Pod, template: PodTemplate | None) -> Pod:
    """Return the pod with the sizes that the LimitRanges would give its replacement."""
    for limit_range in _limit_ranges(snapshot, pod):
        pod = _defaulted(pod, template, limit_range)
    return pod


def limit_refusal(snapshot: Snapshot, pod: Pod, template: PodTemplate | None) -> Refusal | None:
    """Return the first LimitRange that would refuse the pod's replacement, or enlarge it."""
    for limit_range in _limit_ranges(snapshot, pod):
        new = with_defaults(snapshot, pod, template)
        try:
            why = next(_objections(limit_range, at_replacement_size(snapshot, pod), new), None)
        except UnreadableError as error:
            why = f"can't be read ({error})"
        if why:
            name = f"the LimitRange {pod.metadata.namespace}/{limit_range.metadata.name}"
            remedy = "bring the pod's template and the LimitRange into line"
            return Refusal(Reason.LIMIT_RANGE, name, why, remedy)
    return None


def _limit_ranges(snapshot: Snapshot, pod: Pod) -> list[LimitRange]:
    found = snapshot.within(resources.LIMIT_RANGES, pod.metadata.namespace)
    return sorted(found, key=lambda limit_range: limit_range.metadata.name) if found else []


def _defaulted(pod: Pod, template: PodTemplate | None, limit_range: LimitRange) -> Pod:
    """Fill in the defaults. What the template leaves open is filled in anew for a replacement."""
    made_from = (*template.spec.containers, *template.spec.init_containers) if template else ()
    stated_by_name = {each.name: each.resources or Resources() for each in made_from}
    items = [item for item in limit_range.spec.limits or () if item.type == "Container"]

    def filled(container: Container) -> Container:
        present = container.resources or Resources()
        stated = stated_by_name.get(container.name, present)
        limits, requests = dict(present.limits), present.asked
        for item in items:
            limits |= {n: size for n, size in item.default.items() if n not in stated.limits}
            requests |= {
                name: size
                for name, size in (item.default | item.default_request).items()
                if name not in stated.asked
            }
        return replace(container, resources=Resources(requests, limits))

    return Pod(pod.metadata, pod.spec.with_containers(filled), PodStatus())


def _objections(limit_range: LimitRange, old: Pod, new: Pod) -> Iterator[str]:
    requests = effective_requests(new)
    for item in limit_range.spec.limits or ():
        if item.type == "Pod":
            yield from _breaches(item, "the pod", requests, effective_requests(at_limits(new)))
        elif item.type == "Container":
            for container in (*new.spec.containers, *new.spec.init_containers):
                size, who = container.resources or Resources(), f"the container {container.name}"
                yield from _breaches(item, who, amounts(size.requests), amounts(size.limits))
    present = effective_requests(old)
    for item in limit_range.spec.limits or ():
        for name in item.default | item.default_request:
            if requests.get(name, 0) > present.get(name, 0):
                yield f"would make a replacement ask for more {name} than the pod has"


def _breaches(
    item: LimitRangeItem, who: str, requests: Mapping[str, int], limits: Mapping[str, int]
) -> Iterator[str]:
    for name, least in item.min.items():
        if requests.get(name, -1) < amount(name, least):
            yield f"wants {who} to request at least {least} {name}"
    for name, most in item.max.items():
        if name not in limits or limits[name] > amount(name, most):
            yield f"wants {who} to have a limit of at most {most} {name}"
    for name, ratio in item.max_limit_request_ratio.items():
        thousandths = amount("cpu", ratio)
        if not 0 < 1000 * limits.get(name, 0) <= thousandths * requests.get(name, 0):
            yield f"wants {who} to have a {name} limit of at most {ratio} times its request"
    for name in item.default:
        if requests.get(name, 0) > limits.get(name, requests.get(name, 0)):
            yield f"would give {who} a {name} limit below its request"
