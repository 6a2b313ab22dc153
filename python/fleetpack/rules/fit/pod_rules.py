"""Turns the rules between pods into counters, as kube-scheduler's filters read them.

A counter counts one kind of pod in each domain of a topology, and a rule says what a count must be
where a pod goes. A pod's marks are the counters that count it. See rust/packing/src/rules.rs. Only
the pods that may be placed get rules and marks, so a fleet without such rules costs one look at
each pod.

A `DoNotSchedule` topology spread holds for KAI's pods too, though KAI itself ignores it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

from msgspec.msgpack import encode

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import ANY_ADDRESS, HostPort, PodInfo
from fleetpack.model.affinity import TopologySpread
from fleetpack.model.pods import Pod
from fleetpack.model.selectors import LabelSelector
from fleetpack.rules.fit.problem import Avoid, Counter, Join, Rule, Spread
from fleetpack.rules.fit.terms import Term, Terms, narrowed

EACH_NODE = None  # in place of a topology key


class Neighbours:
    """The rules and marks of the `movers`, by `id(pod)`, and the counters that they refer to.

    No affinity relies on an `unreliable` pod, since that pod may not last. An `unplaced` pod counts
    only where it is put, even if it is still on a node that is being drained.
    """

    def __init__(
        self,
        fleet: Fleet,
        movers: Sequence[PodInfo],
        node_set: Callable[[int], int],
        unreliable: Collection[int] = (),
        unplaced: Collection[int] = (),
    ) -> None:
        self._fleet, self._node_set, self._unreliable = fleet, node_set, unreliable
        self._unplaced = unplaced
        self._doubtful_peers: dict[bytes, set[int]] = {}
        self._movers = {id(mover.pod): mover.pod for mover in movers}
        self.rules: dict[int, dict[Rule, str]] = defaultdict(dict)  # each with its name for people
        self.marks: dict[int, list[int]] = defaultdict(list)
        self.counters: list[Counter] = []
        self.topologies: list[list[int | None]] = []
        self._counter_ids: dict[Hashable, int] = {}
        self._topology_ids: dict[str | None, int] = {}
        self.terms = Terms(fleet, self._movers.values())
        for pod in self._movers.values():
            if pod.spec.affinity:
                self._add_affinity(pod)
            for constraint in pod.spec.topology_spread_constraints:
                self._add_spread(pod, constraint)
        if movers:
            self._add_others_anti_affinity()
            self._add_host_ports([mover for mover in movers if mover.footprint.ports])

    def may_be_placed(self, pod: Pod) -> bool:
        """Return whether the pod is one of the movers, rather than fixed where it is."""
        return id(pod) in self._movers

    def _add_affinity(self, pod: Pod) -> None:
        """Add the pod's required affinity and anti-affinity to other pods."""
        for term in self._avoided_terms(pod):
            counter = self._count_matching("avoid", term.topology_key, [term])
            self.rules[id(pod)][Avoid(counter)] = "its pod anti-affinity"
        affinity = pod.spec.affinity and pod.spec.affinity.pod_affinity
        if affinity and affinity.required:
            # kube-scheduler counts only the pods that match all the terms.
            terms = [self.terms.resolve(term, pod, if_unknown=False) for term in affinity.required]
            counters = (self._count_matching("join", term.topology_key, terms) for term in terms)
            join = Join(tuple(counters), self._may_be_first(pod, terms))
            self.rules[id(pod)][join] = "its pod affinity"

    def _may_be_first(self, pod: Pod, terms: Sequence[Term]) -> bool:
        """Return whether the pod may start with no peer, as the first pod that its terms match.

        An unreliable peer is not counted, but while that peer is there the pod is not the first.
        """
        if not all(term.matches(pod) for term in terms):
            return False
        key = encode(terms)
        if key not in self._doubtful_peers:
            bound = (id(peer) for peer in self._matching(terms) if peer.spec.node_name)
            self._doubtful_peers[key] = {peer for peer in bound if peer in self._unreliable}
        return self._doubtful_peers[key] <= {id(pod)}

    def _matching(self, terms: Sequence[Term]) -> Iterable[Pod]:
        pods = self.terms.matching(terms[0].selector, terms[0].namespaces)
        return (pod for pod in pods if all(term.matches(pod) for term in terms[1:]))

    def _add_others_anti_affinity(self) -> None:
        """Keep each mover away from the pods whose anti-affinity selects it."""
        avoiders: dict[bytes, tuple[Term, dict[int, Pod]]] = {}
        for pod, alike in self.terms.with_affinity_terms():
            for term in self._avoided_terms(pod):
                if self.terms.movers(term):
                    avoiders.setdefault(encode(term), (term, {}))[1].update(alike)
        for term, pods in avoiders.values():
            if repelled := self.terms.movers(term):
                rule = Avoid(self.count(term.topology_key, self._fleet.sets.all, pods.values()))
                for pod in repelled:
                    self.rules[id(pod)][rule] = "another pod's anti-affinity"

    def _add_spread(self, pod: Pod, constraint: TopologySpread) -> None:
        """Add one of the pod's topology spread constraints, unless it is only a preference."""
        if constraint.when_unsatisfiable != "DoNotSchedule":
            return
        selector = narrowed(constraint.label_selector, pod, constraint.match_label_keys)
        nodes, namespace = self._spread_nodes(pod, constraint), pod.metadata.namespace
        key = ("spread", constraint.topology_key, nodes, namespace, encode(selector))
        if key not in self._counter_ids:
            # Here, unlike anywhere else, an empty selector counts no pod.
            counting = None if selector == LabelSelector() else selector
            pods = (p for p in self.terms.matching(counting, [namespace]) if not p.terminating)
            self._counter_ids[key] = self.count(constraint.topology_key, nodes, pods)
        itself = selector is not None and selector.matches(pod.metadata.labels)
        lead = min(max(constraint.max_skew - itself, 0), 2**31)
        rule = Spread(self._counter_ids[key], lead, max(constraint.min_domains or 1, 1))
        self.rules[id(pod)][rule] = f"its topology spread over {constraint.topology_key}"

    def _spread_nodes(self, pod: Pod, constraint: TopologySpread) -> int:
        """Return the set of nodes whose domains the constraint compares."""
        sets = self._fleet.sets
        nodes = sets.all
        for other in pod.spec.topology_spread_constraints:
            if other.when_unsatisfiable == "DoNotSchedule":
                nodes &= sets.labelled(other.topology_key)
        if constraint.node_affinity_policy == "Honor":
            nodes &= sets.selected(pod.spec)
        if constraint.node_taints_policy == "Honor":
            nodes &= sets.tolerated(pod.spec.tolerations, cordons=False)
        return nodes

    def _add_host_ports(self, movers: Sequence[PodInfo]) -> None:
        """Keep each mover off the nodes where one of its host ports is taken."""
        users: dict[HostPort, list[int]] = {
            port: [] for mover in movers for port in mover.footprint.ports
        }
        wanted = {(port.protocol, port.number) for port in users}
        for index, node in enumerate(self._fleet.nodes if movers else ()):
            for port in node.ports:
                if (port.protocol, port.number) in wanted:
                    users.setdefault(port, []).append(index)
        counters: dict[tuple[str, int], dict[str, int]] = defaultdict(dict)
        for port, nodes in users.items():
            counter = self._add_counter(EACH_NODE, self._fleet.sets.all, nodes)
            counters[port.protocol, port.number][port.address] = counter
        for mover in movers:
            for port in mover.footprint.ports:
                by_address = counters[port.protocol, port.number]
                self.marks[id(mover.pod)].append(by_address[port.address])
                for address, counter in by_address.items():
                    if address == port.address or ANY_ADDRESS in (address, port.address):
                        self.rules[id(mover.pod)][Avoid(counter)] = f"host port {port.number}"

    def _count_matching(self, purpose: str, topology_key: str, terms: Sequence[Term]) -> int:
        """Return the counter of the pods that match all the terms, making it if it is new."""
        key = (purpose, topology_key, encode(terms))
        if key not in self._counter_ids:
            ignored = self._unreliable if purpose == "join" else ()
            pods = (pod for pod in self._matching(terms) if id(pod) not in ignored)
            self._counter_ids[key] = self.count(topology_key, self._fleet.sets.all, pods)
        return self._counter_ids[key]

    def count(self, topology_key: str | None, nodes: int, pods: Iterable[Pod]) -> int:
        """Make a counter of these pods over the set of `nodes`, and mark the movers among them."""
        homes: list[int] = []
        counter = self._add_counter(topology_key, nodes, homes)
        for pod in pods:
            if pod.spec.node_name and id(pod) not in self._unplaced:
                homes.append(self._fleet.index[pod.spec.node_name])
            if id(pod) in self._movers:
                self.marks[id(pod)].append(counter)
        return counter

    def _add_counter(self, topology_key: str | None, nodes: int, members: list[int]) -> int:
        if topology_key not in self._topology_ids:
            self._topology_ids[topology_key] = len(self.topologies)
            self.topologies.append(self._fleet.sets.domains(topology_key))
        topology = self._topology_ids[topology_key]
        self.counters.append(Counter(topology, self._node_set(nodes), members))
        return len(self.counters) - 1

    def _avoided_terms(self, pod: Pod) -> list[Term]:
        anti = pod.spec.affinity and pod.spec.affinity.pod_anti_affinity
        required = anti.required if anti else ()
        return [self.terms.resolve(term, pod, if_unknown=True) for term in required]
