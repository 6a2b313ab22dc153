"""Steers ordinary scale-downs, so that they empty nodes without an eviction.

A ReplicaSet that shrinks removes pods from the nodes that run the most of its replicas, which
leaves a few pods on every node. It looks at `pod-deletion-cost` first, though. So each ReplicaSet's
pods get costs in the order of their nodes, and the pods on the nodes nearest to empty go first.

The costs are small negative numbers, so a new pod, which has none, is the last to go. They are
written with leading zeros, as in "-003". Kubernetes reads that as -3, and the zeros mark the cost
as ours without a second annotation.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cache, partial
from typing import NamedTuple

from fleetpack.fleet.footprints import Footprints
from fleetpack.fleet.occupancy import occupancy_of
from fleetpack.model.names import DELETION_COST
from fleetpack.model.pods import Pod
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.opt_outs import node_opt_outs, pod_opt_outs
from fleetpack.rules.rule_sets import rule_set
from fleetpack.workloads.kinds import workload_of

MOST_WRITES = 200  # in one pass
MOST_RANKED = 50  # pods of one ReplicaSet; a scale-down by more takes the rest in the usual order

_OURS = re.compile(r"-00[0-9]+")
_HOSTNAME, _ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"

_Rank = tuple[bool, Fraction, int, str]


class CostChange(NamedTuple):
    """A deletion cost to write on a pod, or to remove from the pod."""

    pod: Pod
    cost: str | None  # None removes the annotation


def has_our_cost(pod: Pod) -> bool:
    """Return whether fleetpack wrote the pod's deletion cost."""
    return _OURS.fullmatch(pod.metadata.annotations.get(DELETION_COST, "")) is not None


def cost_changes(
    snapshot: Snapshot, policies: Collection[PoolRules], in_force: Collection[str]
) -> list[CostChange]:
    """Return the annotations that the next pass writes or removes.

    `in_force` names the policies that may act. Removals come first. A ReplicaSet's changes are
    made all or none, because half of a new order could gather its last replicas on one node.
    """
    steering = {rules.policy for rules in policies if _steers(rules) and rules.policy in in_force}
    pods = [pod for pod in snapshot.pods if not (pod.finished or pod.terminating)]
    pool = _Pools(snapshot, policies, steering)
    groups = _replica_sets(pods) if steering else {}
    steered = [group for _, group in sorted(groups.items()) if pool.may_steer(group)]
    kept = {pod.metadata.uid for group in steered for pod in group}
    stale = (pod for pod in pods if pod.metadata.uid not in kept and has_our_cost(pod))
    changes = [CostChange(pod, None) for pod in stale][:MOST_WRITES]
    surging = {pod.workload for pod in pods if pod.is_detached}
    for group in steered:
        if len(changes) >= MOST_WRITES or group[0].workload in surging:
            continue
        own = list(_changes_for(_removal_order(group, pool)))
        if len(changes) + len(own) <= MOST_WRITES:
            changes += own
    return changes


def _steers(rules: PoolRules) -> bool:
    return rules.steer and rule_set(rules).checks_fit


def _replica_sets(pods: Sequence[Pod]) -> dict[str, list[Pod]]:
    """Return the pods by their ReplicaSet. No other built-in owner reads the annotation."""
    groups = defaultdict(list)
    for pod in pods:
        owner = pod.metadata.controller
        if owner and owner.kind == "ReplicaSet":
            groups[f"{pod.metadata.namespace}/{owner.name}"].append(pod)
    return groups


class _Pools:
    """The nodes whose scale-downs are steered, and the order in which they should empty."""

    def __init__(
        self, snapshot: Snapshot, policies: Collection[PoolRules], steering: Collection[str]
    ) -> None:
        self.snapshot = snapshot
        # Only the nodes that run replicas are read.
        self._occupancy = cache(partial(occupancy_of, snapshot, footprints=Footprints()))
        self._ranks: dict[str, _Rank] = {}
        self._policies: dict[str, list[PoolRules]] = {}
        for node in snapshot.nodes if steering else ():
            selecting = [rules for rules in policies if rules.selects(node)]
            if selecting and all(rules.policy in steering for rules in selecting):
                self._policies[node.name] = selecting

    def may_steer(self, pods: Sequence[Pod]) -> bool:
        """Return whether these replicas are ours to put in order.

        All must run in steered pools. One cost that somebody else has set takes the whole
        ReplicaSet out, since any cost of ours would change what that one means.
        """
        placed = [pod for pod in pods if pod.spec.node_name]
        homes = {pod.spec.node_name for pod in placed}
        if len(homes) < 2 or not homes <= self._policies.keys():
            return False
        if any(DELETION_COST in pod.metadata.annotations and not has_our_cost(pod) for pod in pods):
            return False
        if not all(self._occupancy(home).modelled and self._occupancy(home).gpus for home in homes):
            return False
        workload = workload_of(self.snapshot, pods[0])
        return not any(
            any(pod_opt_outs(pod, workload, rules))
            for pod in placed
            for rules in self._policies[pod.spec.node_name]
        )

    def rank(self, name: str) -> _Rank:
        """Return a key by which the node that is nearest to empty sorts first.

        Every workload must break a tie alike, or each would leave a hole in another node.
        """
        if name not in self._ranks:
            node = self._occupancy(name)
            must_stay = any(node_opt_outs(node.node))
            used = Fraction(node.used, node.gpus)
            self._ranks[name] = (must_stay, used, len(node.pod_infos), name)
        return self._ranks[name]

    def domain(self, pod: Pod, key: str) -> str:
        """Return the node, zone or other topology domain in which the pod runs."""
        name = pod.spec.node_name
        labels = self.snapshot.nodes_by_name[name].metadata.labels
        return name if key == _HOSTNAME else labels.get(key, "")


def _removal_order(pods: Sequence[Pod], pools: _Pools) -> list[Pod]:
    """Return the placed pods in the order in which scale-downs should take them.

    A workload that asks to be spread always loses a pod of its fullest domain. Any other
    keeps two nodes, and two zones if it has them, down to its last two replicas.
    """
    placed = (pod for pod in pods if pod.spec.node_name)
    left = sorted(placed, key=lambda pod: (pools.rank(pod.spec.node_name), _cost(pod), pod.key))
    keys = _spread_keys(left[0])
    if keys:
        order: list[Pod] = []
        counts = {key: Counter(pools.domain(pod, key) for pod in left) for key in keys}
        while left and len(order) <= MOST_RANKED:
            pod = max(left, key=lambda pod: [counts[key][pools.domain(pod, key)] for key in keys])
            for key in keys:
                counts[key][pools.domain(pod, key)] -= 1
            order.append(pod)
            left = [other for other in left if other is not pod]
        return order + left
    last = left.pop()
    apart = (
        pod
        for key in (_ZONE, _HOSTNAME)
        for pod in reversed(left)
        if pools.domain(pod, key) != pools.domain(last, key)
    )
    second = next(apart)
    return [*(pod for pod in left if pod is not second), second, last]


def _spread_keys(pod: Pod) -> list[str]:
    """Return the topology keys over which the pod asks to be spread, with the hostname last."""
    keys = {spread.topology_key for spread in pod.spec.topology_spread_constraints}
    if apart := pod.spec.affinity and pod.spec.affinity.pod_anti_affinity:
        keys.update(term.topology_key for term in apart.required)
        keys.update(term.pod_affinity_term.topology_key for term in apart.preferred)
    return sorted(keys, key=lambda key: (key == _HOSTNAME, key))


def _changes_for(order: Sequence[Pod]) -> Iterator[CostChange]:
    """Yield the cost changes that make scale-downs remove the pods in `order`, first to last.

    Nothing is yielded if the present costs give that order already. The last pod gets no cost, and
    nor does any pod beyond the first `MOST_RANKED`.

    Costs count back from the pods that stay, so a scale-down leaves the others' costs right.
    """
    ranked = min(len(order) - 1, MOST_RANKED)
    costs = [_cost(pod) for pod in order]
    rising = all(costs[place] < costs[place + 1] for place in range(ranked))
    if rising and not any(costs[ranked:]):
        return
    wanted: Mapping[int, int] = {place: place - ranked for place in range(ranked)}
    for place, pod in enumerate(order):
        if (cost := wanted.get(place, 0)) != costs[place]:
            yield CostChange(pod, f"-00{-cost}" if cost else None)


def _cost(pod: Pod) -> int:
    return int(pod.metadata.annotations[DELETION_COST]) if has_our_cost(pod) else 0
