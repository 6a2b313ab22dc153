"""A pod's effective requests, as kube-scheduler adds them up."""

from collections.abc import Iterable, Mapping

from fleetpack.gpus.amounts import amount
from fleetpack.model.containers import Container, Resources
from fleetpack.model.objects import ResourceList
from fleetpack.model.pods import ContainerStatus, Pod


def effective_requests(pod: Pod) -> dict[str, int]:
    """What the pod holds of each resource, in the units of `amount`. Raises UnreadableError."""
    spec, status = pod.spec, pod.status
    statuses = {s.name: s for s in (*status.container_statuses, *status.init_container_statuses)}
    infeasible = resize_is_infeasible(pod)

    sidecars: dict[str, int] = {}
    init_peak: dict[str, int] = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            sidecars = _sum([sidecars, _held(container, statuses, infeasible)])
        else:
            init_peak = _peak([init_peak, _sum([sidecars, _requested(container.resources)])])
    apps = (_held(container, statuses, infeasible) for container in spec.containers)
    requests = _peak([_sum([sidecars, *apps]), init_peak])

    if spec.resources and spec.scheduler_name == "default-scheduler":
        requests |= _pod_level(spec.resources)
    elif spec.resources:
        # KAI adds up the containers and the kubelet goes by the pod level, so allow for both.
        requests = _peak([requests, _pod_level(spec.resources)])
    return _sum([requests, _amounts(spec.overhead)])


def resize_is_infeasible(pod: Pod) -> bool:
    for condition in pod.status.conditions:
        if condition.type == "PodResizePending":
            return condition.reason == "Infeasible"
    return False


def _pod_level(resources: Resources) -> dict[str, int]:
    return {
        name: value
        for name, value in _amounts(resources.requests).items()
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    }


def _held(
    container: Container, statuses: Mapping[str, ContainerStatus], infeasible: bool
) -> dict[str, int]:
    """During an in-place resize, the most that the container has or may get."""
    wanted, status = _requested(container.resources), statuses.get(container.name)
    if status is None or status.resources is None:
        return wanted
    granted = [_amounts(status.resources.requests), _amounts(status.allocated_resources)]
    # Only CPU and memory can be resized, and statuses may leave the other resources out.
    return wanted | _peak(granted) if infeasible else _peak([wanted, *granted])


def _requested(resources: Resources | None) -> dict[str, int]:
    """A limit without a request is also the request."""
    return _amounts(resources.limits | resources.requests) if resources else {}


def _amounts(quantities: ResourceList | None) -> dict[str, int]:
    return {name: amount(name, text) for name, text in (quantities or {}).items()}


def _sum(lists: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: dict[str, int] = {}
    for amounts in lists:
        for name, value in amounts.items():
            total[name] = total.get(name, 0) + value
    return total


def _peak(lists: Iterable[Mapping[str, int]]) -> dict[str, int]:
    peak: dict[str, int] = {}
    for amounts in lists:
        for name, value in amounts.items():
            peak[name] = max(peak.get(name, 0), value)
    return peak
