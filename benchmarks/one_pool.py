"""`plan`, and the decision before each eviction, for 5,000 nodes in one pool.

python -m benchmarks.one_pool TRACE
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from benchmarks import measure, referee
from benchmarks.make_fleet import POOL_LABEL, Json, Recipe, make_fleet, policy, trace_folder
from benchmarks.soak import without_shares
from fleetpack.drains.actions import Close, Evict, View
from fleetpack.drains.step import step
from fleetpack.manifests.loader import load_paths
from fleetpack.model.consolidations import Drain
from fleetpack.model.journal import JOURNAL_FORMAT, Journal, TrackedMove
from fleetpack.model.names import DRAINING_TAINT
from fleetpack.model.nodes import Taint
from fleetpack.model.plan import Plan
from fleetpack.model.resources import NODES, PODS
from fleetpack.model.snapshot import LiveSnapshot
from fleetpack.planning.planner import pair_up, pools_and_prices
from fleetpack.rules.landing.lookahead import Lookahead
from fleetpack.snapshots.files import read_snapshots

NODE_COUNT, COPIES, DAEMONS = 5000, 5, 26
DECISIONS = 60
# Without a cooldown the next pass is the whole plan, so all of it is rehearsed.
OPTIONS = {"cooldown": "0s", "whole-gpu-nodes": "true", "close-empty-nodes": "true"}
COLUMNS = ("Scheduler", "Pods", "Next pass", "GPUs freed", "Wall time", "CPU time", "Peak memory")
COLUMNS += ("First eviction", "Median eviction", "Slowest eviction")


class WholeGpuNode(referee.Node):
    @property
    def candidate(self) -> bool:
        return 0 < self.utilization < referee.THRESHOLD


class Cluster:
    """The plan's cluster as a drain sees it. Each replacement lands at once, where predicted."""

    def __init__(self, file: Path) -> None:
        read = read_snapshots([file])
        self.items = {key: list(items) for key, items in read.items.items()}
        self.snapshot = LiveSnapshot(time=read.time, items=self.items)
        self.changed: set[str] = set()

    def taint(self, name: str) -> None:
        node = self.snapshot.nodes_by_name[name]
        spec = replace(node.spec, taints=(Taint(DRAINING_TAINT, effect="NoSchedule"),))
        self._swap(NODES, node, replace(node, spec=spec))
        self.changed.add(name)

    def move(self, move: TrackedMove) -> None:
        namespace, _, name = move.plan.pod.partition("/")
        pod = self.snapshot.find(PODS, name, namespace)
        labels = {key: text for key, text in pod.metadata.labels.items() if "gpu-group" not in key}
        metadata = replace(pod.metadata, name=f"{name}-new", uid=f"new-{name}", labels=labels)
        spec = replace(pod.spec, node_name=move.plan.predicted)
        self._swap(PODS, pod, replace(pod, metadata=metadata, spec=spec))
        self.changed |= {"", move.plan.source, spec.node_name}

    def _swap(self, resource, old, new) -> None:
        items = self.items[resource.key]
        items[next(at for at, item in enumerate(items) if item is old)] = new
        self.snapshot.swap(resource, old, new)


def one_pool(trace: Path) -> list[Json]:
    items = make_fleet(trace, Recipe(scale=COPIES, nodes=NODE_COUNT // COPIES, daemons=DAEMONS))
    for item in items["items"]:
        for labels in (item["metadata"]["labels"], item["spec"].get("nodeSelector", {})):
            if POOL_LABEL in labels:
                labels[POOL_LABEL] = "all"
    return items["items"]


def journal_of(drain: Drain, moves: list[TrackedMove], cluster: Cluster) -> Journal:
    return Journal(
        format=JOURNAL_FORMAT,
        instance="fleetpack",
        id=drain.node,
        phase="draining",
        node=drain.node,
        node_uid=cluster.snapshot.nodes_by_name[drain.node].metadata.uid,
        policy="pool-all",
        started=cluster.snapshot.time,
        moves=tuple(moves),
    )


def decisions(manifests: Path, file: Path, drains: tuple[Drain, ...]) -> Iterator[float]:
    """Yield the CPU seconds of each decision on a move, with the time to take in changes."""
    cluster = Cluster(file)
    snapshot, start = cluster.snapshot, time.process_time()
    ((rules, _),), _ = pools_and_prices(pair_up(load_paths([manifests]), snapshot))
    lookahead = Lookahead(snapshot)
    for place, drain in enumerate(drains):
        cluster.taint(drain.node)
        left = [TrackedMove(plan=move) for move in sorted(drain.moves, key=lambda m: m.turn)]
        while left:
            lookahead.refresh(snapshot, cluster.changed)
            cluster.changed.clear()
            rest = [
                d for d in drains[place + 1 :] if not snapshot.nodes_by_name[d.node].spec.taints
            ]
            view = View(
                snapshot=snapshot,
                timeout=rules.requeue_after,
                rules=rules,
                lookahead=lookahead,
                others=[move for other in drains[place + 1 :] for move in other.moves],
                closable={*lookahead.closable(rules), *(other.node for other in rest)},
            )
            action = step(journal_of(drain, left, cluster), view, snapshot.time)
            yield time.process_time() - start
            if isinstance(action, Close):
                for name in action.nodes:
                    cluster.taint(name)
            elif isinstance(action, Evict):
                cluster.move(action.move)
                left = [move for move in left if move.plan.uid != action.move.plan.uid]
            else:
                raise SystemExit(f"the drain of {drain.node} departs from the plan: {action}")
            start = time.process_time()


def run(scheduler: str, items: list[Json], scratch: Path) -> None:
    file, manifests = scratch / "snapshot.json", scratch / "policy.yaml"
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    manifests.write_text(policy("all", "optimal", OPTIONS))
    usage = measure.fleetpack("plan", manifests, "--snapshot", file, "-o", "json")
    nodes = referee.read_fleet({"items": items})
    nodes = {name: WholeGpuNode(**vars(node)) for name, node in nodes.items()}
    freed, _, faults = referee.score(nodes, json.loads(usage.stdout))
    if faults:
        raise SystemExit(f"the plan is unsound: {faults[:20]}")
    (plan,) = msgspec.json.decode(usage.stdout, type=Plan).consolidations
    first, *others = islice(decisions(manifests, file, plan.drains), DECISIONS)
    measure.print_row(
        scheduler,
        len(items) - len(nodes),
        f"{len(plan.drains):,} nodes",
        freed,
        *(f"{usage.wall:.1f} s", f"{usage.cpu:.1f} s", f"{usage.peak_mib:.0f} MiB"),
        f"{first:.1f} s",
        *(f"{1000 * seconds:.0f} ms" for seconds in (statistics.median(others), max(others))),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=trace_folder)
    items = one_pool(parser.parse_args().trace)
    measure.print_header(*COLUMNS)
    with tempfile.TemporaryDirectory() as scratch:
        run("KAI", items, Path(scratch))
        run("kube-scheduler", without_shares(items, "default-scheduler"), Path(scratch))


if __name__ == "__main__":
    main()
