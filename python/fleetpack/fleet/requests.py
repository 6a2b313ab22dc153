"""Adds up a pod's effective requests, as kube-scheduler does."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from fleetpack.gpus.amounts import amounts
from fleetpack.model.containers import Container, Resources
from fleetpack.model.pods import ContainerStatus, Pod, PodStatus


def effective_requests(pod: Pod) -> dict[str, int]:
    """Return what the pod holds of each resource, in the units of `amount`.

    Raises UnreadableError if a quantity makes no sense.
    """
    spec, status = pod.spec, pod.status
    statuses = {s.name: s for s in (*status.container_statuses, *status.init_container_statuses)}
    infeasible = resize_is_infeasible(pod)

    sidecars: dict[str, int] = {}
    init_peak: dict[str, int] = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            sidecars = _sum([sidecars, _reserved(container, statuses, infeasible)])
        else:
            init_peak = _peak([init_peak, _sum([sidecars, amounts(container.asked)])])
    apps = (_reserved(container, statuses, infeasible) for container in spec.containers)
    requests = _peak([_sum([sidecars, *apps]), init_peak])

    if spec.resources:
        whole = _pod_level(spec.resources, status, infeasible)
        # KAI adds up the containers and the kubelet goes by the pod level, so allow for both.
        by_pod_level = spec.scheduler_name == "default-scheduler"
        requests = requests | whole if by_pod_level else _peak([requests, whole])
    return _sum([requests, amounts(spec.overhead)])


def at_limits(pod: Pod) -> Pod:
    """Return the pod as if it requested its limits, which add up by the same rules."""

    def limits(found: Resources | None) -> Resources | None:
        return Resources(requests=found.limits) if found else None

    spec = pod.spec.with_containers(lambda each: replace(each, resources=limits(each.resources)))
    spec.resources = limits(spec.resources)
    return Pod(pod.metadata, spec, PodStatus())


def resize_is_infeasible(pod: Pod) -> bool:
    """Return whether the kubelet has refused the pod's in-place resize for good."""
    for condition in pod.status.conditions:
        if condition.type == "PodResizePending":
            return condition.reason == "Infeasible"
    return False


def _pod_level(resources: Resources, status: PodStatus, infeasible: bool) -> dict[str, int]:
    """Return what the pod requests as a whole, or the most that it holds during a resize."""
    wanted = amounts(resources.requests)
    reserved = wanted | _granted(status, wanted, infeasible)
    return {
        name: reserved[name]
        for name in wanted
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    }


def _reserved(
    container: Container, statuses: Mapping[str, ContainerStatus], infeasible: bool
) -> dict[str, int]:
    """Return the container's requests, or the most that it holds during an in-place resize."""
    wanted, status = amounts(container.asked), statuses.get(container.name)
    # Only CPU and memory can be resized, and statuses may leave the other resources out.
    return wanted | _granted(status, wanted, infeasible) if status else wanted


def _granted(
    status: ContainerStatus | PodStatus, wanted: dict[str, int], infeasible: bool
) -> dict[str, int]:
    """Return the most that the kubelet has granted or may yet grant."""
    if status.resources is None:
        return {}
    granted = [amounts(status.resources.requests), amounts(status.allocated_resources)]
    return _peak(granted if infeasible else [wanted, *granted])


def _sum(lists: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: dict[str, int] = {}
    for each in lists:
        for name, value in each.items():
            total[name] = total.get(name, 0) + value
    return total


def _peak(lists: Iterable[Mapping[str, int]]) -> dict[str, int]:
    peak: dict[str, int] = {}
    for each in lists:
        for name, value in each.items():
            peak[name] = max(peak.get(name, 0), value)
    return peak
