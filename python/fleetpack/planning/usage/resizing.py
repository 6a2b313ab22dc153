"""Makes the snapshot that the cluster would give once some workloads had followed the advice."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from fleetpack.fleet.node_sets import members
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.gpus import hami
from fleetpack.gpus.demand import DEVICES, FRACTION, MEMORY
from fleetpack.gpus.kai import card_groups
from fleetpack.gpus.signs import CONTAINER_PREFIX, devices_of, is_accelerator, is_reservation
from fleetpack.model.containers import Container, Resources
from fleetpack.model.owners import Owner
from fleetpack.model.pods import Pod
from fleetpack.model.resources import PODS
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.usage.histories import Replica
from fleetpack.planning.usage.judge import Judged
from fleetpack.planning.usage.sizes import NewRequest
from fleetpack.workloads.kinds import OWNER_RESOURCES

_KAI_SCHEDULER = "kai-scheduler"


def can_be_tried(judged: Judged) -> bool:
    """Return whether the pool could take the advice as it is, with no card split anew."""
    size = judged.size
    return judged.row.verdict == "idle" or bool(size and (size.annotations or size.limits))


def with_advice(
    snapshot: Snapshot, followed: Sequence[Judged], pools: Mapping[str, Sequence[Occupancy]]
) -> Snapshot:
    """Return `snapshot` without the idle workloads' pods, and with the other pods resized.

    `pools` gives each node's pool, by the node's name.
    """
    changed: dict[str, Pod | None] = {}
    taken: Counter[tuple[str, str]] = Counter()  # MIG instances, by node and resource
    for judged in followed:
        for replica in judged.history.replicas:
            pod, size = replica.info.pod, judged.size
            if size is None:
                changed[pod.key] = None
            elif home := _home(replica, size, pools.get(pod.spec.node_name, ()), taken):
                changed[pod.key] = _resized(replica, size, home)
    pods = [kept for pod in snapshot.pods if (kept := changed.get(pod.key, pod))]
    items = {**snapshot.items, PODS.key: list(_without_spare_reservations(pods, snapshot, changed))}
    owners = {(j.history.ref.namespace, j.history.ref.name) for j in followed}
    owners |= {
        (pod.metadata.namespace, pod.metadata.controller.name)
        for pod in changed.values()
        if pod and pod.metadata.controller
    }
    for key in {resource.key for resource in OWNER_RESOURCES} & items.keys():
        items[key] = [_rolled_out(owner, owners) for owner in items[key]]
    return dataclasses.replace(snapshot, items=items)


def _home(
    replica: Replica, size: NewRequest, pool: Sequence[Occupancy], taken: Counter[tuple[str, str]]
) -> str | None:
    """Return the node on which the resized pod would run, or None if no node has its instance."""
    if replica.node.way != "mig":
        return replica.node.node.name
    [(resource, _)] = size.limits
    for node in sorted(pool, key=lambda node: (node is not replica.node, not node.in_use)):
        if node.free.get(resource, 0) > taken[node.node.name, resource]:
            taken[node.node.name, resource] += 1
            return node.node.name
    return None


def _resized(replica: Replica, size: NewRequest, home: str) -> Pod:
    info, node = replica
    pod, limits = info.pod, dict(size.limits)
    annotations = {
        key: text
        for key, text in pod.metadata.annotations.items()
        if key not in (FRACTION, MEMORY, DEVICES) and not key.startswith(CONTAINER_PREFIX)
    } | dict(size.annotations)
    with_gpu = next((c for c in pod.spec.containers if devices_of(c)), pod.spec.containers[0])
    spec = replace(
        pod.spec,
        node_name=home,
        scheduler_name=_KAI_SCHEDULER if size.annotations else pod.spec.scheduler_name,
        containers=tuple(_asking(c, limits if c is with_gpu else {}) for c in pod.spec.containers),
        init_containers=tuple(_asking(c, {}) for c in pod.spec.init_containers),
    )
    if node.way == "hami":
        cards = [node.layout.named[card].id for card in members(info.cards)][: size.cards]
        take = f"NVIDIA,{limits[hami.DIALECT.memory]},{limits.get(hami.DIALECT.cores, 0)}"
        annotations[hami.DIALECT.allocated] = "".join(f"{card},{take}:" for card in cards) + ";"
    # What the kubelet has granted would otherwise count beside the new request.
    status = replace(
        pod.status,
        container_statuses=tuple(
            replace(each, resources=None, allocated_resources=None)
            for each in pod.status.container_statuses
        ),
    )
    metadata = replace(pod.metadata, annotations=annotations)
    return replace(pod, metadata=metadata, spec=spec, status=status)


def _asking(container: Container, limits: Mapping[str, int]) -> Container:
    """Return the container with these GPU resources in place of its own."""
    present = container.resources or Resources()
    wanted = {name: str(count) for name, count in limits.items()}
    requests, other_limits = (
        {name: size for name, size in sizes.items() if not is_accelerator(name)} | wanted
        for sizes in (present.requests, present.limits)
    )
    return replace(container, resources=Resources(requests=requests, limits=other_limits))


def _without_spare_reservations(
    pods: Sequence[Pod], before: Snapshot, changed: Mapping[str, Pod | None]
) -> Iterator[Pod]:
    """Return the pods without the reservation pods of cards that the advice leaves unshared.

    KAI deletes a card's reservation pod once the last sharer has gone.
    """
    left = {group for pod in before.pods if pod.key in changed for group in card_groups(pod)}
    left -= {group for pod in pods if not is_reservation(pod) for group in card_groups(pod)}
    return (pod for pod in pods if not (is_reservation(pod) and left & set(card_groups(pod))))


def _rolled_out(owner: object, changed: set[tuple[str, str]]) -> object:
    """Drop a changed owner's old template, or the planner would see its pods as out of date."""
    if isinstance(owner, Owner) and (owner.metadata.namespace, owner.metadata.name) in changed:
        return replace(owner, spec=replace(owner.spec, template=None))
    return owner
