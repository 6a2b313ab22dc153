"""Says why each node that the plan does not empty stays, and what would let it go."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from msgspec.structs import replace

from fleetpack._core import Misfit, Quantity
from fleetpack.fleet.footprints import Footprint, PodInfo
from fleetpack.gpus.amounts import CARD
from fleetpack.model.consolidations import Blocker, Drain, Kept, Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.planning.moves.candidates import Pool
from fleetpack.planning.moves.groups import MoveGroup
from fleetpack.planning.moves.pack import Packing
from fleetpack.rules.destinations import as_good_as_source, worse_nodes
from fleetpack.rules.fit.single import has_room
from fleetpack.rules.fit.spread import would_gather
from fleetpack.support.wording import counted, listed

_NOTHING_TO_FREE = (Reason.EMPTY, Reason.NO_GPUS)
_MOST_NAMED = 3  # pods or nodes in one message


class Stays:
    """The reasons of the nodes that stay, given the plan's `drains` and the `refused` groups."""

    def __init__(
        self,
        packing: Packing,
        drains: Mapping[MoveGroup, Drain],
        refused: Mapping[MoveGroup, Obstacle],
    ) -> None:
        self._packing, self._fleet, self._candidates = packing, packing.fleet, packing.candidates
        index = self._fleet.index
        self._drained_by = {index[drain.node]: group.policy for group, drain in drains.items()}
        self._senders: dict[int, dict[str, None]] = defaultdict(dict)  # by receiving node
        for drain in drains.values():
            for move in drain.moves:
                if move.expected_on:
                    self._senders[index[move.expected_on]][drain.node] = None
        self._awaited = self._awaited_pods()
        self._receivers = {
            step.node
            for drain in packing.drains.values()
            for step in (*drain.moves, *drain.assumed)
        }
        self._refusals = {index[g.nodes[0]]: why for g, why in refused.items() if g.drain}
        self._refusals |= packing.vetoed
        self._packer_says: dict[int, list[Obstacle]] = defaultdict(list)
        for stay in packing.stays:
            if stay.pod is None:
                obstacle = self._why_needed(stay.node)
            else:
                obstacle = self._no_room(stay.node, packing.movers[stay.pod], stay.misfits)
            self._packer_says[stay.node].append(obstacle)

    def kept(self, pool: Pool, node: int) -> Kept:
        """Return the entry of a node that the pool's policy does not empty."""
        name, taken_node = self._fleet.names[node], self._candidates.taken.get(node)
        refusal = [self._refusals[node]] if node in self._refusals else []
        if taken_node and taken_node.pool is pool and self._candidates.is_evacuated(node):
            return _evacuated(
                name, pool.rules, refusal + taken_node.staying + self._packer_says[node]
            )
        if policy := self._drained_by.get(node):
            return Kept(name, str(Reason.OTHER_POLICY), drained_by(policy).message)
        return kept_node(
            name, pool.rules, pool.blockers.get(node) or refusal or self._packer_says[node]
        )

    def _awaited_pods(self) -> dict[int, list[str]]:
        """Return, by node, the pods in need of a node for which room is reserved there."""
        packing, index, awaited = self._packing, self._fleet.index, defaultdict(list)
        for reservation in packing.reservations:
            awaited[reservation.node].append(packing.pending[reservation.pod].pod.key)
        rooms = {room.node: room.pod for room in self._candidates.rooms}
        promised = self._candidates.nominated | rooms
        return awaited | {index[name]: [pod] for name, pod in promised.items() if name in index}

    def _why_needed(self, node: int) -> Obstacle:
        """Return why a candidate stays for the sake of other pods."""
        if node not in self._receivers:
            pods = self._awaited[node]
            message = f"its room is held for {listed(pods)}, in need of a node"
            return Obstacle(Reason.PENDING_POD, message, pods[0])
        if senders := list(self._senders[node]):
            return Obstacle(Reason.DESTINATION, f"it takes pods from {listed(senders)}")
        message = "its room was meant for pods that now stay or go elsewhere"
        return Obstacle(Reason.DESTINATION, message)

    def _no_room(self, node: int, info: PodInfo, misfits: Sequence[Misfit]) -> Obstacle:
        """Return why the packer found no place for a pod, with a count of nodes for each cause."""
        source, pod = self._candidates.sources[node], info.pod
        if not source.checks_fit:
            message = (
                f"pod {pod.key} ({_gpu_size(info.footprint)}) fits within the allocatable GPUs of "
                "no other node of the pool that has gpu-fraction pods; it needs more room on one "
                "of them"
            )
            return Obstacle(Reason.NO_ROOM, message, pod.key)
        # Rust tries these rules last, so each node that they rule out has room for the pod.
        for misfit in misfits:
            if harm := self._packing.encoding.harm_to_spread(misfit, pod):
                return would_gather(f"pod {pod.key} has room only where it would {harm}", pod)
        causes = Counter[str]()
        for misfit in misfits:
            causes[self._packing.encoding.describe(misfit, pod)] += misfit.nodes
        for cause, count in self._unsuitable(node, info):
            causes[cause] += count
        found = [f"{cause} ({counted(n, 'node')})" for cause, n in causes.most_common() if n]
        where = "of the pool " if info.footprint.gpu.count else ""
        state, room = "in use and open", "more room on a node in use"
        if source.goal.opens_empty_nodes:
            state, room = "open", "another node"
        why = ", ".join(found) or f"no other node {where}is {state} to new pods"
        advice = f"it needs smaller requests, looser constraints or {room}"
        if rivals := self._rivals(node, info):
            pods = f"pod{'s' * (len(rivals) > 1)} {listed(rivals)}"
            advice = f"room that it could use is held for the waiting {pods}"
        message = f"pod {pod.key} ({_size(info.footprint)}) has nowhere to go: {why}; {advice}"
        return Obstacle(Reason.NO_ROOM, message, pod.key)

    def _rivals(self, source: int, info: PodInfo) -> list[str]:
        """Return the waiting pods whose reserved room would otherwise take this pod."""
        if not self._awaited:
            return []
        fleet, drained = self._fleet, self._candidates.sources[source]
        nodes = fleet.suiting(info.pod) & ~(1 << source)
        nodes &= as_good_as_source(fleet, info, drained.rules, drained.goal)
        if info.footprint.gpu.count:
            nodes &= drained.pool.selected
        rivals = []
        for index, pods in self._awaited.items():
            node = fleet.nodes[index]
            if nodes >> index & 1 and not node.idle and has_room(node, info.footprint):
                rivals += pods
        return sorted(rivals)

    def _unsuitable(self, source: int, info: PodInfo) -> Iterator[tuple[str, int]]:
        """Count the destinations that Rust never saw, since the pod's constraints rule them out."""
        fleet, pod, gpu = self._fleet, info.pod, info.footprint.gpu
        nodes = self._candidates.destinations_of(source, gpu=gpu.count > 0) & ~(1 << source)
        for cause, suiting in (
            ("ruled out by its node selector or affinity", fleet.sets.selected(pod.spec)),
            ("a taint that it does not tolerate", fleet.sets.tolerated(pod.spec.tolerations)),
            ("in another of KAI's node pools", fleet.in_shard(pod)),
            ("out of its volumes' reach", fleet.reaching_volumes(pod)),
            ("another kind of card or slice", fleet.serving(gpu)),
        ):
            yield cause, (nodes & ~suiting).bit_count()
            nodes &= suiting
        drained = self._candidates.sources[source]
        for cause, worse in worse_nodes(fleet, info, drained.rules, drained.goal):
            yield cause, (nodes & worse).bit_count()


def drained_by(policy: str) -> Obstacle:
    """Return why a policy leaves a node alone that another policy drains."""
    return Obstacle(Reason.OTHER_POLICY, f"the policy {policy} selects it too, and drains it")


def kept_node(name: str, rules: PoolRules, obstacles: Sequence[Obstacle]) -> Kept:
    """Return the plan's entry for a node that stays because of these obstacles.

    Where an option would lift a blocker, the blocker gets the line to write on the policy. One
    line lifts all of the node's blockers that share the option, such as several volumes.
    """
    values: dict[str, list[str]] = defaultdict(list)
    for obstacle in obstacles:
        if obstacle.option:
            values[obstacle.option[0]].append(obstacle.option[1])
    lines = {key: option_line(key, option_value(rules, key, new)) for key, new in values.items()}
    blockers = (
        Blocker(
            str(found.reason),
            found.pod,
            found.message,
            remedy=lines[found.option[0]] if found.option else None,
            cause=found.cause,
            option=found.option,
        )
        for found in obstacles
        if found.reason not in _NOTHING_TO_FREE
    )
    first, *others = obstacles
    message = first.message
    if others:
        reasons = ", ".join(dict.fromkeys(other.reason for other in others))
        message += f" ({counted(len(others), 'more blocker')}: {reasons})"
    return Kept(name, str(first.reason), message, tuple(blockers))


def option_value(rules: PoolRules, key: str, added: Sequence[str]) -> str:
    """Return the value that an option must get. A list keeps the entries that the policy has."""
    lists = {"disposable-volumes": rules.disposable_volumes, "sharing": sorted(rules.sharing)}
    return ",".join(dict.fromkeys((*lists[key], *added))) if key in lists else added[0]


def option_line(key: str, value: str) -> str:
    """Return an option as a line of a policy's annotations."""
    return f'{PREFIX}{key}: "{value}"'


def unfinished_evacuations(kept: Sequence[Kept]) -> str:
    """Return a clause that names the pods which stay on evacuated nodes, or "" if none does."""
    entries = [entry for entry in kept if entry.reason == Reason.EVACUATION_INCOMPLETE]
    parts = []
    for entry in entries[:_MOST_NAMED]:
        pods = dict.fromkeys(f"{b.pod or 'all its pods'} ({b.reason})" for b in entry.blockers)
        parts.append(f"{entry.node} keeps {listed(list(pods), _MOST_NAMED)}")
    if more := entries[_MOST_NAMED:]:
        parts.append(f"pods stay on {counted(len(more), 'more node')}")
    return "; ".join(parts)


def _evacuated(name: str, rules: PoolRules, obstacles: Sequence[Obstacle]) -> Kept:
    """Return the entry of an evacuated node that is empty already, or on which pods stay."""
    if not obstacles:
        message = f"it has no workload, and is closed by {PREFIX}evacuate"
        return Kept(name, str(Reason.EVACUATED), message)
    entry = kept_node(name, rules, obstacles)
    if entry.reason == Reason.LEAVING:
        return entry
    pods = list(dict.fromkeys(obstacle.pod for obstacle in obstacles if obstacle.pod))
    keeps_all = any(obstacle.pod is None for obstacle in obstacles)
    message = f"it keeps {'all its pods' if keeps_all else listed(pods, _MOST_NAMED)}"
    reason = str(Reason.EVACUATION_INCOMPLETE)
    return replace(entry, reason=reason, message=f"{message}: {entry.message}")


def _size(footprint: Footprint) -> str:
    """Return a pod's requests in words, such as "0.5 of a GPU, 2 CPU, 4Gi memory"."""
    parts = (
        footprint.gpu.count and _gpu_size(footprint),
        footprint.cpu and f"{Quantity.from_nanos(footprint.cpu * 10**6)} CPU",
        footprint.memory and f"{Quantity.from_nanos(footprint.memory * 10**9, binary=True)} memory",
    )
    return ", ".join(part for part in parts if isinstance(part, str)) or "no requests"


def _gpu_size(footprint: Footprint) -> str:
    gpu = footprint.gpu
    if gpu.units:
        return ", ".join(f"{count} {resource}" for resource, count in gpu.units)
    if gpu.share == CARD:
        return counted(gpu.count, "GPU")
    piece = f"{gpu.mebibytes} MiB" if gpu.memory else f"{Decimal(gpu.share) / CARD:f}"
    return f"{piece} of {'a GPU' if gpu.count == 1 else f'each of {gpu.count} GPUs'}"
