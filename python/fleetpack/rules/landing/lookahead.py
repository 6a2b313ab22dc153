"""Checks the moves that a pass has left against the cluster as it is now.

The fleet is read once. After that only the nodes that have changed are read again, and only the
moves that the next move can affect are replayed.
"""

from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from fleetpack._core import Landing
from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.node_sets import members
from fleetpack.gpus.ways import EVERY_NODE
from fleetpack.model.consolidations import GoalName, Move, Obstacle
from fleetpack.model.names import DRAINED_TAINTS, DRAINING_TAINTS
from fleetpack.model.nodes import Toleration
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.goals import GOALS, evacuated_nodes
from fleetpack.rules.landing.hosts import Hosts
from fleetpack.rules.landing.moving_pod import MovingPod
from fleetpack.rules.landing.replay import Replay, pod_info
from fleetpack.rules.waiting import pending_pod_infos

_MOST_JUMPED = 12  # moves that are replayed because the first would overtake them
_OURS = tuple(Toleration(key, "Exists") for key in (*DRAINING_TAINTS, *DRAINED_TAINTS))


class Clearance(NamedTuple):
    """The permission for one move to go now, with what has to be done first."""

    node: str | None  # where the replacement will land; None if there will be none
    close: frozenset[str] = frozenset()  # the nodes to close first
    steered: bool = False  # whether to put an anchor on `move.to`


class Lookahead:
    """A drain's view of the fleet, which replays each move just before the drain makes it."""

    def __init__(self, snapshot: Snapshot) -> None:
        fleet = Fleet(snapshot)
        _ = fleet.residents.index  # now, so that no eviction waits for it
        self._hosts = Hosts(fleet)
        self._snapshot = snapshot
        self._changed: set[str] = set()

    def refresh(self, snapshot: Snapshot, nodes: Collection[str]) -> None:
        """Note a newer snapshot, which is read when the next question comes.

        `nodes` are those whose Node, pods or devices changed. The name "" stands for Pending pods.
        """
        self._snapshot = snapshot
        self._changed.update(nodes)
        if EVERY_NODE in nodes:
            self._changed.update(snapshot.nodes_by_name)

    def closable(self, rules: PoolRules) -> frozenset[str]:
        """Return the open nodes that a drain may close, if they would draw a replacement.

        They are the nodes that fleetpack has emptied, those that the policy evacuates, and under
        `close-empty-nodes` or `steer` the pool's other empty nodes.
        """
        hosts = self._current()
        return frozenset(hosts.fleet.names[node] for node in members(hosts.closable(rules)))

    def check(
        self, moves: Sequence[Move], rules: PoolRules, goal: GoalName, closable: Collection[str]
    ) -> Clearance | Obstacle:
        """Return a clearance if the first of `moves` may go now, or else what stands in its way.

        The move may go if its replacement lands well, and so do those of its node's other pods and
        of the moves with an earlier turn. The sources of all `moves` count as closed, and so do the
        `closable` nodes. The clearance names the few of those that must really be closed.
        """
        hosts, first = self._current(), moves[0]
        if pod_info(hosts, first) is None:
            return Clearance(None)
        own = [move for move in moves if move.source == first.source]
        moving_pods = [
            MovingPod(move, info, rules, goal, steer=move.steered)
            for move in (*own, *_affected(hosts, moves, own, rules))
            if (info := pod_info(hosts, move))
        ]
        evacuated = evacuated_nodes(hosts.fleet, rules)
        replay = Replay(
            hosts, moving_pods, pending_pod_infos(hosts.fleet).pod_infos, rules, reserved=evacuated
        )
        index, names = hosts.fleet.index, hosts.fleet.names
        closed = {move.source for move in moves}
        if GOALS[goal].opens_empty_nodes:
            open_to_it = {names[node] for node in members(hosts.idle & ~evacuated)}
            closable = [name for name in closable if name in closed or name not in open_to_it]
        closed.update(closable)
        replay.core.set_closed([index[name] for name in closed if name in index], True)
        replay.core.seat_all(replay.pending)
        start = replay.core.mark()
        landing = _first_landing(replay)
        if isinstance(landing, Obstacle):
            return landing
        if landing.node is None:
            return Clearance(None)
        replay.core.undo(start)
        spare = [index[name] for name in closable if name in index and name != first.source]
        rivals = replay.core.rivals(landing, spare) if spare else ()
        return Clearance(names[landing.node], frozenset(names[n] for n in rivals), landing.steered)

    def wanted(self, closed: Collection[str], rules: PoolRules) -> tuple[str, Pod] | None:
        """Return one of the `closed` nodes with a Pending pod that needs it, or None.

        A pod needs the node if it fits there and on no open node. The drain then opens the node.
        """
        if not (closed and self._snapshot.pods_on("")):
            return None
        hosts = self._current()
        fleet, pending = hosts.fleet, pending_pod_infos(hosts.fleet).pod_infos
        reopenable = [i for name in closed if (i := fleet.index.get(name)) is not None]
        reopenable = [index for index in reopenable if fleet.nodes[index].healthy]
        untainted = fleet.sets.tolerated(()) | ~hosts.emptied
        running = hosts.running & untainted | fleet.sets.of(reopenable)
        replay = Replay(hosts, (), list(map(_tolerant, pending)), rules, running=running)
        replay.core.set_closed(reopenable, True)
        unplaced = replay.core.seat_all(replay.pending)
        replay.core.set_closed(reopenable, False)
        refused = set()
        for number in unplaced:
            pod, shape = pending[number].pod, replay.shape_of(number)
            if not pod.is_daemon and shape not in refused:
                refused.add(shape)
                for node in replay.core.winners(number):
                    if node in reopenable:
                        return fleet.names[node], pod
        return None

    def _current(self) -> Hosts:
        if self._changed - {""} or self._snapshot is not self._hosts.fleet.snapshot:
            self._hosts.refresh(self._snapshot, self._changed)
        self._changed.clear()
        return self._hosts


def _affected(
    hosts: Hosts, moves: Sequence[Move], own: Sequence[Move], rules: PoolRules
) -> list[Move]:
    """Return the pool's other moves that are due before the last of the node's `own` moves.

    Moves to the same nodes come first, since the list is cut short.
    """
    first, last = own[0], max(move.turn for move in own)
    targets = {move.predicted for move in own}
    earlier = [move for move in moves if move.turn < last and move.source != first.source]
    earlier.sort(key=lambda move: move.predicted not in targets)
    nodes = hosts.fleet.snapshot.nodes_by_name
    ours = (move for move in earlier if move.source in nodes and rules.selects(nodes[move.source]))
    return list(islice(ours, _MOST_JUMPED))


def _first_landing(replay: Replay) -> Landing | Obstacle:
    """Return where the first moving pod lands if it goes now, or why it must not.

    It must not if its own replacement lands badly, or if going out of turn would cost another pod
    its place.
    """
    moving_pods, core = replay.moving_pods, replay.core
    first, start = moving_pods[0].move, core.mark()
    in_turn = sorted(range(len(moving_pods)), key=lambda number: moving_pods[number].move.turn)
    own = [number for number in in_turn if moving_pods[number].move.source == first.source]
    for pods in (in_turn, own) if len(own) < len(moving_pods) else (own,):
        core.undo(start)
        route = replay.route([0, *(number for number in pods if number)], pinned=True)
        if not isinstance(route, Obstacle) and (pods[0] == 0 or _as_steered(replay, route)):
            return route[0]
        core.undo(start)
        other = replay.route(pods)
        if isinstance(other, Obstacle):
            continue  # if other nodes' moves fail either way, that is no concern of this one
        if other[0].pod == 0:
            return other[0]
        if not (isinstance(route, Obstacle) or _as_steered(replay, other)):
            return route[0]
        ahead = moving_pods[other[0].pod].move.pod
        message = f"{ahead} must move before {first.pod}, or a pod would lose its place"
        return Obstacle(Reason.OUT_OF_TURN, message, ahead, passing=True)
    return route if isinstance(route, Obstacle) else route[0]


def _as_steered(replay: Replay, route: Sequence[Landing]) -> bool:
    """Return whether anchors still decide every landing that the plan meant them to."""
    return all(landing.steered == replay.moving_pods[landing.pod].steer for landing in route)


def _tolerant(info: PodInfo) -> PodInfo:
    """Return the pod as if it tolerated fleetpack's own taints, which a drain can remove."""
    spec = info.pod.spec
    spec = replace(spec, tolerations=(*spec.tolerations, *_OURS))
    return replace(info, pod=replace(info.pod, spec=spec))
