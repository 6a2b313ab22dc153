"""Works out what schedulers score about each pod, as sets of nodes and groups of pods.

A peer group is the pods that one affinity term or spread constraint counts. Replicas score alike,
so they share one `ScoringProfile`, which is worked out once.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from msgspec.msgpack import encode
from msgspec.structs import replace

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import PodInfo
from fleetpack.model.affinity import PodAffinityTerm, TopologySpread
from fleetpack.model.names import ZONE_LABEL
from fleetpack.model.pods import Pod
from fleetpack.model.selectors import NodeSelector
from fleetpack.rules.fit import problem
from fleetpack.rules.fit.terms import Term, Terms, narrowed
from fleetpack.rules.landing.hosts import load_of
from fleetpack.rules.landing.images import cached_on, images_of
from fleetpack.rules.landing.scene import Scheduler, ScoringProfile, SoftSpread, Weighted

_HOSTNAME = "kubernetes.io/hostname"
_DEFAULT_SPREAD = (TopologySpread(3, _HOSTNAME), TopologySpread(5, ZONE_LABEL))
_SPREAD_BY_DEFAULT = ("ReplicaSet", "StatefulSet", "ReplicationController")
_REQUIRED_TERM_WEIGHT = 1  # hardPodAffinityWeight


class ScoringProfiles:
    """Builds the profiles of some pods: `add` each of the `pods`, and then call `finish`.

    `node_set` gives each set of nodes its number. Pods are known by `id(pod)` here.
    """

    def __init__(self, fleet: Fleet, pods: Sequence[Pod], node_set: Callable[[int], int]) -> None:
        self.peer_groups: list[problem.Counter] = []
        self.topologies: list[list[int | None]] = []
        self._fleet, self._node_set, self._terms = fleet, node_set, Terms(fleet, pods)
        self._added: list[tuple[Pod, ScoringProfile]] = []
        self._drafts: dict[Hashable, ScoringProfile] = {}
        self._images: dict[str, Weighted | None] = {}
        self._group_ids: dict[Hashable, int] = {}
        self._topology_ids: dict[str, int] = {}
        self._marks: dict[int, list[int]] = {id(pod): [] for pod in pods}
        self._soft_taints = [
            entry for entry in fleet.sets.taints if entry[0].effect == "PreferNoSchedule"
        ]

    def add(self, info: PodInfo, scheduler: Scheduler, strays: int) -> None:
        """Add one pod, with its scheduler and the number of its set of stray nodes."""
        pod, spec, metadata = info.pod, info.pod.spec, info.pod.metadata
        limits = (spec.affinity, spec.tolerations, spec.node_selector)
        scope = (spec.affinity or spec.topology_spread_constraints) and metadata.labels
        peers = scheduler.is_kube and (
            spec.topology_spread_constraints or metadata.owner_references
        )
        key = (
            info.footprint,
            scheduler,
            strays,
            spec.volumes and images_of(pod),  # the containers' images are part of the footprint
            encode((limits, metadata.namespace, scope, peers)),
        )
        if key not in self._drafts:
            self._drafts[key] = self._draft(pod, scheduler, strays)
        self._added.append((pod, self._drafts[key]))

    def finish(self) -> tuple[list[ScoringProfile], list[int]]:
        """Return the distinct profiles, and the number of each added pod's profile."""
        pulls = self._others_pulls()
        profiles: list[ScoringProfile] = []
        numbers: dict[Hashable, int] = {}
        found = []
        for pod, draft in self._added:
            marks, theirs = tuple(self._marks[id(pod)]), tuple(pulls.get(id(pod), ()))
            found.append(numbers.setdefault((id(draft), marks, theirs), len(profiles)))
            if found[-1] == len(profiles):
                profiles.append(replace(draft, marks=marks, pulls=(*draft.pulls, *theirs)))
        return profiles, found

    def _draft(self, pod: Pod, scheduler: Scheduler, strays: int) -> ScoringProfile:
        """Return the pod's profile, as far as the pod's own spec decides it."""
        sets, spec = self._fleet.sets, pod.spec
        by_kube = scheduler.is_kube
        affinity = spec.affinity.node_affinity if by_kube and spec.affinity else None
        spreads, spread_over = self._spreads(pod) if by_kube else ((), sets.all)
        return ScoringProfile(
            scheduler=scheduler,
            load=load_of(pod),
            strays=strays,
            suiting=self._node_set(self._fleet.suiting(pod) if scheduler.name == "hami" else 0),
            images=tuple(filter(None, map(self._cached, images_of(pod)))) if by_kube else (),
            containers=len(spec.init_containers) + len(spec.containers),
            soft_taints=tuple(
                self._node_set(nodes)
                for taint, nodes in self._soft_taints
                if by_kube and not taint.tolerated_by(spec.tolerations)
            ),
            preferred=tuple(
                Weighted(
                    self._node_set(sets.matching(NodeSelector((term.preference,)))), term.weight
                )
                for term in (affinity.preferred if affinity else ())
            ),
            pulls=tuple(
                Weighted(self._selected(self._terms.resolve(term, pod, if_unknown=False)), weight)
                for term, weight in _preferences(pod)
            ),
            spreads=spreads,
            spread_over=self._node_set(spread_over),
        )

    def _cached(self, image: str) -> Weighted | None:
        if image not in self._images:
            nodes, size = cached_on(self._fleet, image)
            self._images[image] = Weighted(self._node_set(nodes), size) if nodes else None
        return self._images[image]

    def _selected(self, term: Term) -> int:
        """Return the peer group of the pods that an affinity term selects."""
        key, everywhere = encode(term), self._fleet.sets.all
        if key not in self._group_ids:
            pods = self._terms.matching(term.selector, term.namespaces)
            self._group_ids[key] = self._peer_group(term.topology_key, everywhere, pods)
        return self._group_ids[key]

    def _others_pulls(self) -> dict[int, list[Weighted]]:
        """Return, for each added pod, the peer groups whose own terms attract or repel that pod.

        An anchor that is there now is left out, since it will have gone by the time of the move.
        """
        pulls = defaultdict(list)
        for pod, alike in self._terms.with_affinity_terms():
            for written, weight in () if pod.is_anchor else _scoring_terms(pod):
                term = self._terms.resolve(written, pod, if_unknown=False)
                if movers := self._terms.movers(term):
                    group = self._peer_group(
                        term.topology_key, self._fleet.sets.all, alike.values()
                    )
                    for mover in movers:
                        pulls[id(mover)].append(Weighted(group, weight))
        return pulls

    def _spreads(self, pod: Pod) -> tuple[tuple[SoftSpread, ...], int]:
        """Return the pod's soft spread constraints, and the nodes that have the labels they need.

        A pod that states no constraint gets kube-scheduler's default ones.
        """
        sets, own, owner = (
            self._fleet.sets,
            pod.spec.topology_spread_constraints,
            pod.metadata.controller,
        )
        rules = [rule for rule in own if rule.when_unsatisfiable == "ScheduleAnyway"]
        labelled = sets.all
        for rule in rules:
            labelled &= sets.labelled(rule.topology_key)
        if not own and owner and owner.kind in _SPREAD_BY_DEFAULT:
            rules = [rule for rule in _DEFAULT_SPREAD if sets.labelled(rule.topology_key)]
        spreads = []
        for rule in rules:
            by_hostname, nodes = rule.topology_key == _HOSTNAME, labelled
            if rule.node_affinity_policy == "Honor" and not by_hostname:
                nodes &= sets.selected(pod.spec)
            if rule.node_taints_policy == "Honor" and not by_hostname:
                nodes &= sets.tolerated(pod.spec.tolerations, cordons=False)
            spreads.append(SoftSpread(self._peers(pod, rule, nodes), rule.max_skew, by_hostname))
        return tuple(spreads), labelled

    def _peers(self, pod: Pod, rule: TopologySpread, nodes: int) -> int:
        """Return the peer group of the pods that a spread constraint counts on those nodes."""
        namespace, owners = pod.metadata.namespace, pod.metadata.owner_references
        selector = narrowed(rule.label_selector, pod, rule.match_label_keys)
        by_owner = not pod.spec.topology_spread_constraints
        key = (rule.topology_key, nodes, namespace, encode(owners if by_owner else selector))
        if key not in self._group_ids:
            if by_owner:  # which stands for the owner's selector
                fellows = self._fleet.snapshot.pods_of(pod.workload)
                pods = [p for p in fellows if p.metadata.owner_references == owners]
            else:
                pods = self._terms.matching(selector, [namespace])
            counted = (p for p in pods if not (p.terminating or p.finished))
            self._group_ids[key] = self._peer_group(rule.topology_key, nodes, counted)
        return self._group_ids[key]

    def _peer_group(self, topology_key: str, nodes: int, pods: Iterable[Pod]) -> int:
        """Add a group of pods that are counted by the label's domains, and return its number."""
        if topology_key not in self._topology_ids:
            self._topology_ids[topology_key] = len(self.topologies)
            self.topologies.append(self._fleet.sets.domains(topology_key))
        group, homes, index = len(self.peer_groups), [], self._fleet.index
        for pod in pods:
            if (home := index.get(pod.spec.node_name)) is not None:
                homes.append(home)
            if id(pod) in self._marks:
                self._marks[id(pod)].append(group)
        topology = self._topology_ids[topology_key]
        self.peer_groups.append(problem.Counter(topology, self._node_set(nodes), homes))
        return group


def _preferences(pod: Pod) -> Iterator[tuple[PodAffinityTerm, int]]:
    """Yield the pod's preferred affinity terms with weights, negative for anti-affinity."""
    if affinity := pod.spec.affinity:
        for rules, sign in ((affinity.pod_affinity, 1), (affinity.pod_anti_affinity, -1)):
            for preferred in rules.preferred if rules else ():
                yield preferred.pod_affinity_term, sign * preferred.weight


def _scoring_terms(pod: Pod) -> Iterator[tuple[PodAffinityTerm, int]]:
    """Yield the pod's terms that score other pods. Required affinity counts here too."""
    yield from _preferences(pod)
    if pod.spec.affinity and pod.spec.affinity.pod_affinity:
        for term in pod.spec.affinity.pod_affinity.required:
            yield term, _REQUIRED_TERM_WEIGHT
