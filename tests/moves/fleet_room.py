"""Asks the fit rules about any pod of a snapshot, and moves it by hand."""

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Move
from fleetpack.rules.landing.hosts import Hosts
from fleetpack.rules.landing.replay import Replay, Trip, pending_tenants
from tests.moves.scenes import rules


class FleetRoom:
    def __init__(self, snapshot):
        self._fleet = fleet = Fleet(snapshot)
        hosts = Hosts(fleet)
        trips = [
            Trip(Move(tenant.pod.key, None, source=node.node.name), tenant, rules())
            for node in fleet.nodes
            for tenant in node.tenants
            if not tenant.pod.terminating
        ]
        self._replay = Replay(hosts, trips, pending_tenants(hosts), rules())
        self._numbers = {tenant.pod.key: n for n, tenant in enumerate(self._replay.tenants)}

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
