"""Tells the nodes on which a replacement is welcome from the others that its scheduler may choose.

A scheduler takes any node that fits. A move is worth making only if the replacement lands in the
pool, on a node that is in use and as good as the one that the pod leaves.
"""

from functools import cached_property

from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.node_sets import members
from fleetpack.fleet.queues import is_kai_pod
from fleetpack.gpus import hami
from fleetpack.gpus.demand import GpuDemand
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.reasons import Reason
from fleetpack.rules.destinations import as_good_as_source, card_change, why_worse
from fleetpack.rules.fit.single import may_have_cards, offers_by_name
from fleetpack.rules.goals import GOALS
from fleetpack.rules.landing.hosts import Hosts
from fleetpack.rules.landing.moving_pod import MovingPod


class Places:
    """Answers with sets of nodes, for one replay.

    Pods can land only on the `running` nodes, and no move may land on a `reserved` node.
    """

    def __init__(self, hosts: Hosts, running: int, reserved: int) -> None:
        self._hosts, self._fleet = hosts, hosts.fleet
        self._running, self._reserved = running, reserved
        self._pools: dict[str, int] = {}  # by policy
        self._strays: dict[tuple[GpuDemand, int, bool], int] = {}
        self._full: dict[tuple[str, int], int] = {}  # the nodes that can't attach so many more

    def welcome(self, moving: MovingPod) -> int:
        """Return the nodes on which the pod's replacement may land, if it fits."""
        fleet, info, goal = self._fleet, moving.info, GOALS[moving.goal]
        nodes = self._running & ~self._reserved & ~self._unattachable(info)
        if moving.manner != "regardless":
            nodes &= as_good_as_source(fleet, info, moving.rules, goal)
        if not goal.opens_empty_nodes:
            nodes &= ~self._hosts.idle
        if not info.footprint.gpu.count:
            return nodes
        if info.footprint.gpu.way == "hami":
            nodes &= ~fleet.sets.of(self._locks)
        if not goal.opens_empty_nodes:
            nodes &= self._pool(moving)
        return nodes & self._hosts.known

    def strays(self, info: PodInfo) -> int:
        """Return the nodes that the pod's scheduler may choose, though fit would rule them out."""
        return self._with_other_gpus(info) | self._unattachable(info)

    def why_unwelcome(self, moving: MovingPod, index: int) -> Obstacle:
        """Return the obstacle for a replacement that may land on that unwelcome node."""
        fleet, info, goal = self._fleet, moving.info, GOALS[moving.goal]
        pod, in_pool = info.pod, moving.rules.selects(fleet.nodes[index].node)
        scheduler, name = pod.spec.scheduler_name, fleet.names[index]
        may = f"{scheduler} may put {pod.key} on"
        uses_gpu, or_steer = info.footprint.gpu.count > 0, moving.steer_advice(", or ")
        option = None if moving.rules.steer else ("steer", "true")
        worse = why_worse(fleet, info, moving.rules, goal, index)
        if self._hosts.idle >> index & 1 and not goal.opens_empty_nodes:
            worse = card_change(
                fleet, info, index
            )  # otherwise its being empty is the better reason
        reason: str
        if info.footprint.gpu.way == "hami" and index in self._locks:
            lock = f"{self._locks[index]} has HAMi's lock"
            message = f"{may} {name}, and keep it Pending while {lock}"
            return Obstacle(Reason.WOULD_WAIT, message, pod.key, passing=True)
        if self._reserved >> index & 1:
            reason = Reason.WOULD_LAND_ON_RESERVED
            message = f"{may} {name}, which is being evacuated or cleared for a waiting pod"
            message += moving.steer_advice("; ")
        elif self._unattachable(info) >> index & 1:
            reason = Reason.WOULD_NOT_LAND
            message = f"{may} {name}, which can attach no more volumes; keep the pod off that node"
            message += or_steer
        elif uses_gpu and not goal.opens_empty_nodes and not in_pool:
            reason = Reason.WOULD_LEAVE_POOL
            message = f"{may} {name}, outside the pool; give the pod a node selector for the pool"
            message += or_steer
        elif uses_gpu and not self._hosts.known >> index & 1:
            reason = Reason.WOULD_LAND_UNMODELLED
            message = f"{may} {name}, whose free GPUs we can't tell; keep the pod off that node"
            message += or_steer
        elif worse:
            reason = worse.reason
            message = f"{worse.message}, and {scheduler} may put it there; "
            message += f"keep the pod off such nodes{or_steer}"
        elif in_pool:
            reason, option = Reason.WOULD_OPEN_NODE, ("close-empty-nodes", "true")
            message = (
                f"{may} the empty node {name}, which would save nothing; remove that node, or set "
                f'{PREFIX}close-empty-nodes: "true" on its pool\'s policy'
            )
        else:
            reason = Reason.WOULD_OPEN_NODE
            message = (
                f"{may} the empty node {name}, outside the pool; keep the pod off it{or_steer}"
            )
        return Obstacle(reason, message, pod.key, option=option)

    def _pool(self, moving: MovingPod) -> int:
        if moving.rules.policy not in self._pools:
            self._pools[moving.rules.policy] = self._fleet.sets.pool(moving.rules.selector)
        return self._pools[moving.rules.policy]

    def _with_other_gpus(self, info: PodInfo) -> int:
        """Return the nodes that seem to have room for the pod, on GPUs that it can't be fitted to.

        Their cards are of another kind than the pod's, or their use is unknown.
        """
        fleet, gpu = self._fleet, info.footprint.gpu
        unknown = self._running & ~self._hosts.known
        if not gpu.count or not (unknown or fleet.serving(gpu) != fleet.sets.all):
            return 0
        # Such a pod asks for a resource by name, which other nodes may offer in another way.
        by_name = bool(gpu.units) or gpu.way == "kai"
        by_name = by_name or (gpu.way == "dra" and not info.pod.spec.resource_claims)
        _, suiting, _ = key = gpu, fleet.suiting(info.pod), by_name
        if key not in self._strays:
            alike = members(unknown & suiting & fleet.serving(gpu))
            roomy = fleet.sets.of(i for i in alike if may_have_cards(fleet.nodes[i], gpu))
            if by_name:
                others = members(self._running & suiting & ~fleet.serving(gpu))
                roomy |= fleet.sets.of(i for i in others if offers_by_name(fleet.nodes[i], gpu))
            self._strays[key] = roomy
        return self._strays[key]

    def _unattachable(self, info: PodInfo) -> int:
        """Return the nodes on which KAI may bind the pod, though they can attach no more volumes.

        KAI ignores that limit, so the pod would never start there.
        """
        fleet, pod, gpu = self._fleet, info.pod, info.footprint.gpu
        wanted = fleet.storage.attachments(pod)
        if not (wanted and pod.spec.node_name and is_kai_pod(pod)):
            return 0
        full = 0
        for resource, count in wanted:
            if (resource, count) not in self._full:
                left = (fleet.storage.attachable(name, resource) for name in fleet.names)
                self._full[resource, count] = fleet.sets.of(
                    index for index, room in enumerate(left) if room < count
                )
            full |= self._full[resource, count]
        nodes = members(full & self._running & fleet.suiting(pod) & fleet.serving(gpu))
        return fleet.sets.of(
            i for i in nodes if may_have_cards(fleet.nodes[i], gpu, gpu.share or 1)
        )

    @cached_property
    def _locks(self) -> dict[int, str]:
        """Return what has locked each node on which HAMi can bind no pod just now."""
        nodes = ((i, each.node) for i, each in enumerate(self._fleet.nodes) if each.way == "hami")
        lockers = {index: hami.locked_by(node, self._fleet.snapshot) for index, node in nodes}
        return {index: locker for index, locker in lockers.items() if locker}
