"""Finds a cheaper node for a node's pods under `replace-nodes`, and follows the request for it.

fleetpack calls no cloud. It creates a placeholder pod that only a cheaper type of node can run,
and the autoscaler starts such a node. Until the placeholder has a suitable node, no workload is
touched, so giving up costs no more than deleting the placeholder.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

from msgspec.structs import replace

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.node_sets import NodeSets
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.gpus.amounts import CARD
from fleetpack.model.capacity_types import capacity_type
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.model.nodes import Node
from fleetpack.model.placeholders import Swap, SwapRequest
from fleetpack.model.pods import Pod
from fleetpack.model.resources import PODS
from fleetpack.model.rules import SPOT_SUFFIX, PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.growth import pod_waiting_for

REST_AFTER_FAILURE = timedelta(hours=6)
_TIME_FOR_LABELS = timedelta(minutes=2)  # for a new node's GPUs to be labelled

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_HOSTNAME = "kubernetes.io/hostname"
# The new node gets the old node's value for each of these labels. Autoscalers know them all
# before a node has started.
_CARD_LABELS = (
    "karpenter.k8s.aws/instance-gpu-name",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
)
_KEPT_LABELS = (
    *_CARD_LABELS,
    "topology.kubernetes.io/zone",
    "kubernetes.io/arch",
    "karpenter.sh/nodepool",
    "karpenter.sh/capacity-type",
    "eks.amazonaws.com/capacityType",
    "cloud.google.com/gke-spot",
    "kubernetes.azure.com/scalesetpriority",
    "kai.scheduler/node-pool",
)
# GPU Feature Discovery sets this once a node runs, so an autoscaler may not know it.
_PRODUCT = "nvidia.com/gpu.product"


class Offer(NamedTuple):
    """A cheaper node. Where several types would do, the figures are those of the dearest."""

    swap: Swap
    gpus: int
    price: Decimal


class GivenUp(NamedTuple):
    """The reason why a request for a cheaper node ends without a drain."""

    why: str
    failed: bool = True  # asking again soon would end the same way


class _Type(NamedTuple):
    price: Decimal
    name: str
    gpus: int


def cheaper_node(fleet: Fleet, index: int, policy: PoolRules) -> Offer | None:
    """Return the cheaper priced node that the pods of a node would fit on, if there is one.

    A type that the cluster runs shows its size and its card. Of any other type only the price is
    known, so it is tried only for a node that is at most half used, and only with a label that
    makes the autoscaler choose the same card.
    """
    node = fleet.nodes[index]
    labels, price = node.node.metadata.labels, policy.price_of(node.node)
    infos = [info for info in node.pod_infos if not (info.pod.terminating or info.pod.is_static)]
    if not (price and node.model and infos) or capacity_type(labels) == "prepaid":
        return None
    if node.way != "kai" or GPU_RESOURCE not in node.node.status.allocatable:
        return None  # a placeholder can ask only for whole cards
    cards = _cards_needed(infos)
    seen, unseen = [], []
    for name, cost in _cheaper_types(node.node, policy, infos, price):
        alike = nodes_of_types(fleet, [name])
        if lower_priority_pod(alike, 0):
            continue
        if model := next((other for other in alike if _would_do(other, node, infos, cards)), None):
            seen.append(_Type(cost, name, model.gpus))
        elif not alike and 2 * cards <= node.gpus:
            guess = max(math.ceil(node.gpus * cost / price), cards)
            unseen.append(_Type(cost, name, guess))
    selector = _selector(node.node, policy, infos)
    if not seen and selector.keys().isdisjoint(_CARD_LABELS):
        if _PRODUCT not in labels:
            return None
        selector[_PRODUCT] = labels[_PRODUCT]
    if not (cards and (types := [min(seen)] if seen else sorted(unseen))):
        return None
    requests = {name: _quantity(name, amount) for name, amount in _needs(infos).items() if amount}
    swap = Swap(tuple(kind.name for kind in types), selector, requests | {GPU_RESOURCE: str(cards)})
    return Offer(swap, types[-1].gpus, types[-1].price)


def placeholder_of(snapshot: Snapshot, request: SwapRequest) -> Pod | None:
    """Return the request's placeholder, unless it has gone or ended."""
    namespace, _, name = request.placeholder.partition("/")
    pod: Pod | None = snapshot.find(PODS, name, namespace)
    return pod if pod and not (pod.finished or pod.terminating) else None


def arrived_swap(fleet: Fleet, policy: PoolRules) -> tuple[int, int] | None:
    """Return the old node and the new, if the policy's placeholder has got a node that will do."""
    snapshot = fleet.snapshot
    request = snapshot.history.swaps.get(policy.policy) if policy.replace_nodes else None
    placeholder = request and placeholder_of(snapshot, request)
    if not (request and placeholder):
        return None
    old, new = fleet.index.get(request.node), fleet.index.get(placeholder.spec.node_name)
    if old is None or new is None or not fleet.running >> new & 1:
        return None
    was = fleet.nodes[old]
    return (old, new) if was.in_use and _is_better(fleet.nodes[new], was, policy) else None


def why_given_up(
    fleet: Fleet, policy: PoolRules, request: SwapRequest, placeholder: Pod, is_planned: bool
) -> GivenUp | None:
    """Return why the placeholder should go without a drain, or None while there is hope.

    `is_planned` says whether the plan has a drain to the placeholder's node, for a later pass.
    """
    now, old = fleet.snapshot.time, fleet.index.get(request.node)
    if old is None or not fleet.nodes[old].in_use:
        return GivenUp("the node has emptied by itself", failed=False)
    if pod := pod_waiting_for(fleet, policy):
        return GivenUp(f"{pod.key} needs the new node more", failed=False)
    new = fleet.index.get(placeholder.spec.node_name)
    if new is None:
        return GivenUp("no node has come") if now >= request.until else None
    if is_planned:
        return GivenUp("its drain could not start in time") if now >= request.until else None
    was, came = fleet.nodes[old], fleet.nodes[new]
    is_labelled = came.model and policy.selects(came.node)
    since = placeholder.status.start_time
    if is_labelled and not _is_better(came, was, policy):
        return GivenUp(f"{came.node.name} is no cheaper, or has another card")
    if is_labelled and _cards_needed(was.pod_infos) > came.gpus:
        return GivenUp(f"its pods have outgrown {came.node.name}", failed=False)
    if now >= request.until or (since and now >= since + _TIME_FOR_LABELS):
        # Pods that are still starting have come since, and are no fault of the new node.
        is_settled = all(info.pod.ready for info in was.pod_infos)
        return GivenUp(f"its pods can't move to {came.node.name}", failed=is_settled)
    return None


def _is_better(new: Occupancy, old: Occupancy, policy: PoolRules) -> bool:
    before, after = policy.price_of(old.node), policy.price_of(new.node)
    return before is not None and after is not None and after < before and new.model == old.model


def lower_priority_pod(nodes: Iterable[Occupancy], priority: int) -> Pod | None:
    """Return a pod of these nodes that the scheduler could preempt for one of that priority."""
    pods = (info.pod for node in nodes for info in node.pod_infos)
    return next((pod for pod in pods if pod.spec.priority < priority), None)


def nodes_of_types(fleet: Fleet, types: Iterable[str]) -> list[Occupancy]:
    """Return the nodes that a placeholder for those instance types might be scheduled to."""
    by_type = fleet.sets.by_value(INSTANCE_TYPE)
    return [fleet.nodes[index] for name in types for index in by_type.get(name, ())]


def _cheaper_types(
    node: Node, policy: PoolRules, infos: Sequence[PodInfo], price: Decimal
) -> Iterator[tuple[str, Decimal]]:
    """Yield the cheaper types that are paid for as the node is, and that pool and pods admit."""
    is_spot = capacity_type(node.metadata.labels) == "spot"
    for key, cost in policy.cost_per_hour.items():
        name = key.removesuffix(SPOT_SUFFIX)
        if name and cost < price and key.endswith(SPOT_SUFFIX) == is_spot:
            labels = node.metadata.labels | {INSTANCE_TYPE: name, _HOSTNAME: ""}
            new = replace(node, metadata=replace(node.metadata, name="", labels=labels))
            sets = NodeSets([new])
            if policy.selects(new) and all(sets.selected(info.pod.spec) for info in infos):
                yield name, cost


def _would_do(other: Occupancy, node: Occupancy, infos: Sequence[PodInfo], cards: int) -> bool:
    """Return whether a new node like `other`, with its DaemonSets, could take all the pods."""
    if (other.way, other.model) != (node.way, node.model) or other.gpus < cards:
        return False
    if other.layout.profile.may_be_smaller_than(node.layout.profile):
        return False
    room = Counter(other.free)
    room.update(_needs(other.pod_infos))
    has_slots = len(infos) < room["pods"] + len(other.pod_infos)
    return has_slots and all(amount <= room[name] for name, amount in _needs(infos).items())


def _cards_needed(infos: Sequence[PodInfo]) -> int:
    """Return how many cards the pods take if the largest shares are placed first."""
    free: list[int] = []
    for info in sorted(infos, key=lambda info: -info.piece):
        wanted = info.footprint.gpu.count
        fitting = [card for card, room in enumerate(free) if room >= info.piece][:wanted]
        for card in fitting:
            free[card] -= info.piece
        free += [CARD - info.piece] * (wanted - len(fitting))
    return len(free)


def _needs(infos: Iterable[PodInfo]) -> Counter[str]:
    """Return what the pods ask for in all, apart from GPUs."""
    needs = Counter[str]()
    for footprint in (info.footprint for info in infos):
        needs.update({"cpu": footprint.cpu, "memory": footprint.memory, **dict(footprint.extra)})
    return needs


def _quantity(name: str, amount: int) -> str:
    return f"{amount}m" if name == "cpu" else str(amount)


def _selector(node: Node, policy: PoolRules, infos: Sequence[PodInfo]) -> dict[str, str]:
    """Return the node's values for the labels that its pool, its pods and the cloud go by."""
    pool = policy.selector
    keys = {*_KEPT_LABELS, *pool.match_labels, *(term.key for term in pool.match_expressions)}
    for spec in (info.pod.spec for info in infos):
        keys.update(spec.node_selector)
        affinity = spec.affinity and spec.affinity.node_affinity
        terms = affinity.required.node_selector_terms if affinity and affinity.required else ()
        keys.update(rule.key for term in terms for rule in term.match_expressions)
    labels: Mapping[str, str] = node.metadata.labels
    known = (key for key in keys - {INSTANCE_TYPE, _HOSTNAME} if not key.startswith("nvidia.com/"))
    return {key: labels[key] for key in sorted(known) if key in labels}
