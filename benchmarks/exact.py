"""`optimal` and its bound against OR-Tools CP-SAT, on seeded small pools. Needs the `bench` extra.

python -m benchmarks.exact
"""

import argparse
import json
import random
import tempfile
from collections import Counter, defaultdict
from itertools import count, islice
from pathlib import Path

import msgspec
from ortools.sat.python import cp_model

import fleetpack
from benchmarks import make_fleet, measure, referee

SHARES = (110, 160, 230, 250, 320, 370, 470, 500, 550, 650, 810)
# More than all of a pool's evictions, so that one objective orders plans as `optimal` does.
OUTAGE_WEIGHT = 200
GPU_WEIGHT = 30 * OUTAGE_WEIGHT  # more than all its outages, of which each shape has at most one
# In the solver's deterministic seconds, so that a busy machine gives the same table.
SOLVER_WORK = 20
# The solver knows no scheduler. Without these, the rehearsal keeps nodes whose pods would stray.
STEERED = {"steer": "true", "close_empty_nodes": "true"}


def random_shape(rng: random.Random) -> make_fleet.Shape:
    shared = (1, rng.choice(SHARES))
    gpus, milli = rng.choices([shared, (1, 1000), (2, 1000), (0, 0)], [14, 4, 1, 1])[0]
    return make_fleet.Shape(
        rng.randrange(1000, 14_000, 100), rng.randrange(2, 56) * 1024, gpus, milli
    )


def random_nodes(rng: random.Random, most: int) -> list[make_fleet.Node]:
    """Return five or more nodes of mixed sizes, where cards, CPU or memory may run out first."""
    sizes = rng.sample((1, 2, 4, 8), rng.randint(1, 3))
    nodes = []
    for index in range(rng.randint(5, most)):
        gpus = rng.choice(sizes)
        cpu, memory = (
            gpus * rng.choice((12, 16, 32)) * 1000,
            gpus * rng.choice((48, 64, 128)) * 1024,
        )
        nodes.append(
            make_fleet.Node(f"n{index}", "a", cpu, memory, gpus, cpu, memory, [1000] * gpus)
        )
    return nodes


def random_pool(seed: int) -> make_fleet.Json:
    rng = random.Random(seed)
    nodes = random_nodes(rng, most=12)
    shapes = [random_shape(rng) for _ in range(rng.randint(6, 20))]
    recipe = make_fleet.Recipe(placement=rng.choice(("spread", "pack")), stay=rng.uniform(0.5, 0.8))
    return make_fleet.populate(nodes, shapes, recipe, rng)


def add_arrivals(model, node: referee.Node, drained, supply: Counter) -> dict:
    """Add and return variables for how many pods of each shape the node and its cards take."""
    takes = {
        shape: model.new_int_var(0, pods, "")
        for shape, pods in supply.items()
        if referee.accepts(node, [shape])
    }
    model.add(sum(s.cpu * taken for s, taken in takes.items()) <= node.cpu * (1 - drained))
    model.add(sum(s.memory * taken for s, taken in takes.items()) <= node.memory * (1 - drained))
    pieces = defaultdict(list)
    for shape, taken in takes.items():
        for piece in referee.pieces(shape):
            pieces[piece].append(taken)
    cards = [{p: model.new_int_var(0, free // p, "") for p in pieces} for free in node.devices]
    for free, card in zip(node.devices, cards, strict=True):
        model.add(sum(piece * held for piece, held in card.items()) <= free * (1 - drained))
    for piece, wanted in pieces.items():
        model.add(sum(card[piece] for card in cards) == sum(wanted))
    return takes


def only_replicas(nodes: dict[str, referee.Node], node: referee.Node) -> int:
    """Count the node's pods that are an only replica. The pods of one shape are one workload."""
    replicas = Counter(shape for other in nodes.values() for shape in other.pods.values())
    return sum(replicas[shape] == 1 for shape in node.pods.values())


def optimum(nodes: dict[str, referee.Node]) -> tuple[int, int, int] | None:
    """Return the most GPUs freed, then the fewest outages and evictions, or None if unproven."""
    model = cp_model.CpModel()
    live = [node for node in nodes.values() if node.destination]
    drains = [(node, model.new_int_var(0, int(node.candidate), "")) for node in live]
    supply = Counter(shape for node in live if node.candidate for shape in node.pods.values())
    arrivals = [add_arrivals(model, node, drained, supply) for node, drained in drains]
    for shape in supply:
        leaving = sum(list(node.pods.values()).count(shape) * drained for node, drained in drains)
        model.add(leaving == sum(takes.get(shape, 0) for takes in arrivals))
    freed = sum(node.gpus * drained for node, drained in drains)
    evictions = sum(len(node.pods) * drained for node, drained in drains)
    outages = sum(only_replicas(nodes, node) * drained for node, drained in drains)
    model.maximize(GPU_WEIGHT * freed - OUTAGE_WEIGHT * outages - evictions)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.linearization_level = 2
    solver.parameters.max_deterministic_time = SOLVER_WORK
    if solver.solve(model) != cp_model.OPTIMAL:
        return None
    return solver.value(freed), solver.value(outages), solver.value(evictions)


def planned(snapshot: make_fleet.Json, strategy: str) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "snapshot.json")
        file.write_text(json.dumps(snapshot))
        manifests = make_fleet.write_policies(
            Path(scratch, "manifests"), snapshot, strategy, **STEERED
        )
        return msgspec.to_builtins(fleetpack.plan(manifests, [file]))


def compare(seed: int) -> dict[str, bool] | None:
    """Return which claims hold for a seed's pool, or None if nothing there can be freed."""
    snapshot = random_pool(seed)
    nodes = referee.read_fleet(snapshot)
    best = optimum(nodes)
    if best == (0, 0, 0):
        return None
    plan = planned(snapshot, "optimal")
    freed, evictions, faults = referee.score(nodes, plan)
    if faults:
        raise SystemExit(f"seed {seed}: {faults}")
    if best is None:
        return {"CP-SAT proves the optimum": False}
    bound = plan["consolidations"][0]["gpusFreedBound"]
    if not freed <= best[0] <= bound:
        raise SystemExit(f"seed {seed}: freed {freed}, optimum {best[0]}, bound {bound}")
    (entry,) = plan["consolidations"]
    drains = (*entry["drains"], *entry["later"])
    outages = sum(only_replicas(nodes, nodes[drain["node"]]) for drain in drains)
    greedy = referee.score(nodes, planned(snapshot, "first-fit"))
    return {
        "CP-SAT proves the optimum": True,
        "`optimal` frees the most GPUs": freed == best[0],
        "It does so with the fewest services down": (freed, outages) == best[:2],
        "And then with the fewest evictions": (freed, outages, evictions) == best,
        "`first-fit` frees the most GPUs": greedy.freed == best[0],
        "The bound is at least the optimum": bound >= best[0],
        "The bound equals the optimum": bound == best[0],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    tally = Counter()
    for outcome in islice(filter(None, map(compare, count(options.first_seed))), options.pools):
        tally.update({claim: int(holds) for claim, holds in outcome.items()})
    measure.print_header("Outcome", f"Pools of {options.pools}")
    for claim, pools in tally.items():
        measure.print_row(claim, pools)


if __name__ == "__main__":
    main()
