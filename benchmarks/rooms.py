"""`make-room` against OR-Tools CP-SAT on seeded small pools, and its time on a trace fleet.

python -m benchmarks.rooms [TRACE]
"""

import argparse
import json
import random
import tempfile
from collections import Counter, defaultdict
from itertools import count
from pathlib import Path

import msgspec
from ortools.sat.python import cp_model

import fleetpack
from benchmarks import exact, make_fleet, measure, referee
from benchmarks.make_fleet import Json, Node, Shape

WAITING_PODS = 50
WORK_ON_CHAINS = 0.3  # deterministic seconds; proving that no chain helps can take minutes
SOLVABLE = "Moves off one node make room"
EIGHT_GPUS = Shape(32_000, 128 * 1024, 8, 1000)


def waiting_pod(name: str, shape: Shape, rng: random.Random) -> Json:
    requests = {"cpu": f"{shape.cpu}m", "memory": f"{shape.memory}Mi"}
    if not shape.shared:
        requests["nvidia.com/gpu"] = str(shape.gpus)
    pod = make_fleet.pod(Node("", "", 0, 0, 0, 0, 0, []), "waiting", name, requests, rng)
    if shape.shared:
        pod["metadata"]["annotations"]["gpu-fraction"] = str(shape.milli / 1000)
    pod["spec"]["schedulerName"] = "kai-scheduler"
    verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    verdict["lastTransitionTime"] = "2020-01-01T00:00:00Z"
    pod["status"] = {"phase": "Pending", "conditions": [verdict]}
    return make_fleet.owned_by(pod, "ReplicaSet", name)


def add_room(model, node: Node, arrivals: list[tuple], pods: list[tuple]) -> None:
    """Require that what comes to the node fits beside those of its pods that stay."""
    present = [*arrivals, *((shape, 1 - goes) for shape, _, goes in pods)]
    model.add(sum(shape.cpu * count for shape, count in present) <= node.cpu)
    model.add(sum(shape.memory * count for shape, count in present) <= node.memory)
    pieces = defaultdict(list)
    for shape, taken in arrivals:
        if shape.gpus:
            pieces[shape.milli].append(shape.gpus * taken)
    cards = [{p: model.new_int_var(0, 1000 // p, "") for p in pieces} for _ in range(node.gpus)]
    for index, card in enumerate(cards):
        staying = sum(shape.milli * (1 - goes) for shape, on, goes in pods if index in on)
        model.add(staying + sum(piece * held for piece, held in card.items()) <= 1000)
    for piece, wanted in pieces.items():
        model.add(sum(card[piece] for card in cards) == sum(wanted))


def fewest_moves(nodes: list[Node], waiting: Shape, *, from_one_node: bool) -> int | None:
    """Return the fewest moves that make room, or None. Raises TimeoutError if that is unproven.

    Without `from_one_node`, any pod may move and may take the room that another leaves, and no
    order in which they can do so is asked for. So no plan of any kind does better.
    """
    model = cp_model.CpModel()
    supply = Counter(shape for node in nodes for shape, _ in node.pods)
    moves, arrivals, targets = defaultdict(dict), defaultdict(dict), []
    for node in nodes:
        is_target = model.new_bool_var("")
        targets.append(is_target)
        takes = {shape: model.new_int_var(0, pods, "") for shape, pods in supply.items()}
        pods = [(shape, devices, model.new_bool_var("")) for shape, devices in node.pods]
        add_room(model, node, [*takes.items(), (waiting, is_target)], pods)
        for shape, taken in takes.items():
            arrivals[shape][node.name] = taken
            moves[shape][node.name] = sum(goes for other, _, goes in pods if other == shape)
        for *_, goes in pods if from_one_node else ():
            model.add_implication(goes, is_target)
    model.add_exactly_one(targets)
    for shape in supply:
        moved = sum(moves[shape].values())
        model.add(moved == sum(arrivals[shape].values()))
        for name, taken in arrivals[shape].items():  # no pod comes back to its own node
            model.add(taken <= moved - moves[shape][name])
    model.minimize(sum(sum(by_node.values()) for by_node in moves.values()))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.linearization_level = 2
    solver.parameters.max_deterministic_time = (
        exact.SOLVER_WORK if from_one_node else WORK_ON_CHAINS
    )
    status = solver.solve(model)
    if status not in (cp_model.OPTIMAL, cp_model.INFEASIBLE):
        raise TimeoutError
    return round(solver.objective_value) if status == cp_model.OPTIMAL else None


def faults(snapshot: Json, rooms: list[Json], waiting: Shape) -> list[str]:
    """Return what the referee finds wrong with the rooms, once the pods that move have left."""
    before = referee.read_fleet(snapshot)
    moves = [(room["node"], move) for room in rooms for move in room["moves"]]
    gone = {move["pod"].partition("/")[2] for _, move in moves}
    rest = [item for item in snapshot["items"] if item["metadata"]["name"] not in gone]
    after, arrivals = referee.read_fleet({"items": rest}), defaultdict(list)
    for source, move in moves:
        arrivals[move["to"]].append(before[source].pods[move["pod"]])
    found = [f"{room['node']} takes a moved pod" for room in rooms if room["node"] in arrivals]
    for room in rooms:
        shape = referee.Shape(waiting.gpus * waiting.milli, waiting.cpu, waiting.memory)
        arrivals[room["node"]].append(shape)
    return found + [
        f"{n} overflows" for n, new in arrivals.items() if not referee.accepts(after[n], new)
    ]


def compare(seed: int) -> dict[str, bool]:
    """Return which claims hold for a seed's pool: none if the pod fits already, or never could."""
    rng = random.Random(seed)
    nodes = exact.random_nodes(rng, most=7)
    recipe = make_fleet.Recipe(
        placement=rng.choice(("spread", "pack")), stay=rng.uniform(0.6, 0.95)
    )
    snapshot = make_fleet.populate(nodes, [exact.random_shape(rng) for _ in range(12)], recipe, rng)
    gpus, milli = rng.choice([(1, 810), (1, 1000), (2, 1000), (4, 1000), (8, 1000)])
    waiting = Shape(gpus * rng.choice((2000, 8000)), gpus * rng.choice((8, 32)) * 1024, gpus, milli)
    used = sum(shape.gpus * shape.milli for node in nodes for shape, _ in node.pods)
    sizes = [node.gpus for node in nodes]
    if gpus > max(sizes) or gpus * milli > 1000 * sum(sizes) - used:
        return {}
    if (best := fewest_moves(nodes, waiting, from_one_node=True)) == 0:
        return {}
    try:
        ideal = best if best == 1 else fewest_moves(nodes, waiting, from_one_node=False)
        beyond = {
            "A chain or swap would need fewer moves": best is not None and ideal < best,
            "Besides: only a chain or swap makes room": best is None and ideal is not None,
        }
    except TimeoutError:
        beyond = {"CP-SAT leaves open what chains and swaps could do": True}
    with tempfile.TemporaryDirectory() as scratch:
        manifests, file = write(Path(scratch), snapshot, [waiting_pod("job", waiting, rng)])
        (plan,) = msgspec.to_builtins(fleetpack.plan(manifests, [file]))["consolidations"]
    rooms = plan["rooms"]
    moves = len(rooms[0]["moves"]) if rooms else None
    if (found := faults(snapshot, rooms, waiting)) or (rooms and (best is None or moves < best)):
        raise SystemExit(f"seed {seed}: {moves} moves, where CP-SAT needs {best}; {found}")
    return {
        SOLVABLE: best is not None,
        "`make-room` finds room": bool(rooms),
        "It needs the fewest moves": bool(rooms) and moves == best,
        **beyond,
    }


def write(
    folder: Path, snapshot: Json, waiting: list[Json], strategy="first-fit"
) -> tuple[Path, Path]:
    file = folder / "snapshot.json"
    file.write_text(json.dumps(snapshot | {"items": snapshot["items"] + waiting}))
    options = {"make_room": "true", "cooldown": "0s"}
    return make_fleet.write_policies(folder / "manifests", snapshot, strategy, **options), file


def time_trace(trace: Path) -> None:
    snapshot, rng = make_fleet.make_fleet(trace, make_fleet.Recipe()), random.Random(1)
    # An empty node would take a waiting pod as it is.
    nodes = referee.read_fleet(snapshot)
    empty = {name for name, node in nodes.items() if not node.destination}
    snapshot["items"] = [
        item
        for item in snapshot["items"]
        if item["spec"].get("nodeName", item["metadata"]["name"]) not in empty
    ]
    waiting = [waiting_pod(f"job-{index}", EIGHT_GPUS, rng) for index in range(WAITING_PODS)]
    print()
    measure.print_header(
        f"{WAITING_PODS} waiting 8-GPU pods", "Rooms", "Moves", "Wall time", "CPU time"
    )
    for strategy in ("first-fit", "optimal"):
        with tempfile.TemporaryDirectory() as scratch:
            manifests, file = write(Path(scratch), snapshot, waiting, strategy)
            usage = measure.fleetpack("plan", manifests, "--snapshot", file, "-o", "json", runs=2)
        rooms = [room for p in json.loads(usage.stdout)["consolidations"] for room in p["rooms"]]
        if found := faults(snapshot, rooms, EIGHT_GPUS):
            raise SystemExit(f"{strategy}: {found}")
        moves = sum(len(room["moves"]) for room in rooms)
        measure.print_row(
            f"`{strategy}`", len(rooms), moves, f"{usage.wall:.2f} s", f"{usage.cpu:.2f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=make_fleet.trace_folder, nargs="?")
    parser.add_argument("--pools", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    tally = Counter()
    seeds = count(options.first_seed)
    while tally[SOLVABLE] < options.pools:
        tally.update({claim: int(holds) for claim, holds in compare(next(seeds)).items()})
    measure.print_header("Outcome", "Pools")
    for claim, pools in tally.items():
        measure.print_row(claim, pools)
    if options.trace:
        time_trace(options.trace)


if __name__ == "__main__":
    main()
