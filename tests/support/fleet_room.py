"""Asks the fit rules about any pod of a snapshot, and moves it by hand."""

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Move
from fleetpack.rules.landing.hosts import Hosts
from fleetpack.rules.landing.moving_pod import MovingPod
from fleetpack.rules.landing.replay import Replay
from fleetpack.rules.waiting import pending_pod_infos
from tests.support.scenes import rules


class FleetRoom:
    def __init__(self, snapshot):
        self._fleet = fleet = Fleet(snapshot)
        hosts = Hosts(fleet)
        moving_pods = [
            MovingPod(Move(info.pod.key, None, source=node.node.name), info, rules())
            for node in fleet.nodes
            for info in node.pod_infos
            if not info.pod.terminating
        ]
        self._replay = Replay(hosts, moving_pods, pending_pod_infos(hosts.fleet).pod_infos, rules())
        self._numbers = {info.pod.key: n for n, info in enumerate(self._replay.pod_infos)}

    def places(self, pod):
        return [name for name in self._fleet.names if self.misfit(pod, name) is None]

    def misfit(self, pod, node):
        return self._replay.why_not(self._numbers[pod.key], self._fleet.index[node])

    def place(self, pod, node):
        assert self._replay.core.place(self._numbers[pod.key], self._fleet.index[node])

    def remove(self, pod):
        self._replay.core.lift(self._numbers[pod.key])

    def close(self, node):
        self._replay.core.set_closed([self._fleet.index[node]], True)
