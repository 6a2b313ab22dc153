"""Seeded random fleets, judged by sums that share nothing with the product."""

import random
import signal
import threading
from collections import Counter, defaultdict
from fractions import Fraction

import pytest

from fleetpack.model.rules import Limit
from fleetpack.planning.moves.planner import consolidate
from tests.support.fleet_room import FleetRoom
from tests.support.objects import merged, node, pod, snapshot
from tests.support.random_scenes import random_node, random_pod, zonal_volumes
from tests.support.scenes import plan, reservation, rules

SHARES = ("0.11", "0.2", "0.25", "0.33", "0.4", "0.5", "0.56", "0.6", "0.875")


class Machine:
    """A node, with what is free on it."""

    def __init__(self, rng, name):
        self.name, self.memory = name, rng.choice([16000, 24000, 40000])
        self.cards = [Fraction(1)] * rng.choice([1, 2, 4])
        self.cpu, self.slots = rng.choice([6, 12, 24]), rng.choice([8, 14, 110])
        self.document = node(
            name,
            len(self.cards),
            cpu=str(self.cpu),
            labels={"nvidia.com/gpu.memory": str(self.memory)},
            status={"allocatable": {"pods": str(self.slots)}},
        )

    def pieces(self, need):
        kind, size, count, _ = need
        return [Fraction(size) / (self.memory if kind == "gpu-memory" else 1)] * count

    def admit(self, rng, name, need):
        """The documents of a pod on random cards, or none if it doesn't fit."""
        kind, size, count, cpu = need
        fitting = [i for i, free in enumerate(self.cards) if count and free >= self.pieces(need)[0]]
        if len(fitting) < count or cpu > self.cpu or self.slots <= count:
            return []
        cards, shared = rng.sample(fitting, count), kind.startswith("gpu-")
        holders = [reservation(self.name, c) for c in cards if shared and self.cards[c] == 1]
        for card, piece in zip(cards, self.pieces(need), strict=True):
            self.cards[card] -= piece
        self.cpu, self.slots = self.cpu - cpu, self.slots - 1 - len(holders)
        options = {"gpus": count, "labels": {}}
        if shared:
            groups = [f"{self.name}-card-{card}" for card in cards]
            options = {
                "annotations": {kind: size, "gpu-fraction-num-devices": str(count)},
                "labels": {f"runai-gpu-group/{group}": group for group in groups},
            }
        options["labels"]["tier"] = name[-1]
        return [pod(name, self.name, cpu=str(cpu), **options), *holders]

    def takes(self, needs):
        def packs(wanted, cards):
            if not wanted:
                return True
            (pieces, used), *rest = wanted
            for card, free in enumerate(cards):
                if card not in used and free >= pieces[0]:
                    remainder = [(pieces[1:], {*used, card})] if pieces[1:] else []
                    left = [*cards[:card], free - pieces[0], *cards[card + 1 :]]
                    if packs(remainder + rest, left):
                        return True
            return False

        pieces = sorted(filter(None, map(self.pieces, needs)), reverse=True)
        return (
            sum(cpu for *_, cpu in needs) <= self.cpu
            and len(needs) <= self.slots
            and packs([(each, set()) for each in pieces], self.cards)
        )


def random_need(rng):
    kinds = [("gpu-fraction", rng.choice(SHARES), rng.choice([1, 1, 1, 2]))] * 4
    kinds += [("gpu-memory", rng.choice(["4000", "8000"]), 1), ("whole", "1", 1), ("none", "0", 0)]
    return (*rng.choice(kinds), rng.randint(0, 4))


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_no_first_fit_plan_overfills_a_card_or_a_node(first_seed):
    drains_seen = 0
    for seed in range(first_seed, first_seed + 50):
        rng = random.Random(seed)
        machines = {f"n{i}": Machine(rng, f"n{i}") for i in range(rng.randint(2, 12))}
        scene, needs, homes = [m.document for m in machines.values()], {}, defaultdict(set)
        for index in range(3 * len(machines)):
            machine, need = rng.choice([*machines.values()]), random_need(rng)
            if documents := machine.admit(rng, f"p{index}", need):
                scene += documents
                needs[f"team/p{index}"] = need
                homes[machine.name].add(f"team/p{index}")
        result = plan(*scene, max_nodes=Limit(2))
        drains = (*result.drains, *result.later)
        drains_seen += len(drains)

        arrivals = defaultdict(list)
        for drain in drains:
            assert {move.pod for move in drain.moves} == homes[drain.node], seed
            for move in drain.moves:
                arrivals[move.to].append(needs[move.pod])
        for name, arriving in arrivals.items():
            assert name in {entry.node for entry in result.kept}, seed
            assert min(machines[name].cards) < 1, seed
            assert machines[name].takes(arriving), seed
        assert sorted(entry.node for entry in (*drains, *result.kept)) == sorted(machines)
        assert all(used <= 1000 for usage in result.nodes for used in usage.after), seed
    assert drains_seen > 50


def constrained_fleet(rng):
    scene = [random_node(rng, f"n{index}") for index in range(12)] + list(zonal_volumes())
    for index in range(30):
        owned = pod(f"p{index}", f"n{rng.randrange(12)}", rng.choice([None, *SHARES[:4]]))
        document = merged(owned, random_pod(rng, f"p{index}"))
        document["spec"]["containers"][0]["resources"].pop("limits", None)
        scene.append(document)
    return scene


@pytest.mark.parametrize("strategy", ["first-fit", "optimal"])
def test_a_plan_under_every_constraint_can_be_carried_out_a_pod_at_a_time(strategy):
    moved = Counter()
    for seed in range(40):
        state = snapshot(*constrained_fleet(random.Random(seed)))
        (result,) = consolidate([rules(strategy=strategy)], state, effort=0.05)
        room, pods = FleetRoom(state), {found.key: found for found in state.pods}
        for drain in (*result.drains, *result.later):
            room.close(drain.node)
            for move in drain.moves:
                room.remove(pods[move.pod])
                # Which card a pod gets is the test above's concern.
                why = room.misfit(pods[move.pod], move.to)
                assert why in (None, "too little room on the cards", "no pod slot"), (seed, move)
                if why is None:
                    room.place(pods[move.pod], move.to)
                moved[why] += 1
    assert moved[None] > 50


def test_the_order_of_the_input_does_not_change_the_plan():
    for seed in range(20):
        rng = random.Random(seed)
        scene = constrained_fleet(rng)
        assert plan(*scene) == plan(*rng.sample(scene, len(scene))), seed


def test_ctrl_c_stops_a_search_that_would_run_for_hours():
    rng = random.Random(0)
    scene = [node(f"n{index}", 2) for index in range(120)]
    for index in range(240):
        share, cpu = rng.randint(20, 70) / 100, str(rng.randint(1, 15))
        scene.append(pod(f"p{index}", f"n{index // 2}", share, card=index % 2, cpu=cpu))
    state = snapshot(*scene)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            consolidate([rules(strategy="optimal")], state, effort=1e6)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
