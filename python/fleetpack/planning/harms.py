"""Finds what a plan would cost the workloads that it moves, beyond a restart.

Under a policy's defaults, no plan does any of this harm. So each harm is one that somebody has
consented to, and a reviewer should see it before anything else. The rules that would have kept a
pod in place are asked what its move puts at risk.
"""

from collections.abc import Iterator, Sequence

from fleetpack.fleet.storage import Storage
from fleetpack.model import resources
from fleetpack.model.capacity_types import capacity_type
from fleetpack.model.consolidations import Consolidation, Move, all_drains
from fleetpack.model.names import ZONE_LABEL
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.review import Harm, HarmKind
from fleetpack.model.rules import PoolRules
from fleetpack.model.selectors import LabelSelector
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.owners import missing_evidence
from fleetpack.rules.volumes import volume_blockers
from fleetpack.rules.work import work_blockers
from fleetpack.workloads.base import comes_back, runs_to_completion
from fleetpack.workloads.chain import Siblings
from fleetpack.workloads.kinds import workload_named, workload_of

_DEFAULTS = PoolRules(policy="", selector=LabelSelector())


def harms_of(pools: Sequence[Consolidation], snapshot: Snapshot) -> set[Harm]:
    """Return each harm that the whole plan does, once for each workload."""
    moves = [move for drain in all_drains(pools) for move in drain.moves]
    moves += (move for pool in pools for room in pool.rooms for move in room.moves)
    stranded = {pod for drain in all_drains(pools) for pod in drain.strands}
    storage, siblings = Storage(snapshot), Siblings(snapshot)
    found = set()
    for move in moves:
        namespace, _, name = move.pod.partition("/")
        pod = snapshot.find(resources.PODS, name, namespace)
        if move.pod in stranded:
            found.add(Harm("down", move.workload, "A replacement would find no node."))
        harms = (*_to_service(move, pod, snapshot, siblings), *_to_data(pod, snapshot, storage))
        found.update(Harm(kind, move.workload, message) for kind, message in harms)
    return found | set(_of_new_places(moves, snapshot))


def _of_new_places(moves: Sequence[Move], snapshot: Snapshot) -> Iterator[Harm]:
    """Yield the workloads that end up easier to take down: on spot nodes, or all in one place."""
    labels = {node.name: node.metadata.labels for node in snapshot.nodes}
    targets = {move.pod: move.expected_on for move in moves if move.expected_on in labels}
    for key in {move.workload for move in moves}:
        pods = [p for p in workload_named(snapshot, key).replicas if p.spec.node_name in labels]
        before = [pod.spec.node_name for pod in pods]
        after = [targets.get(pod.key) or pod.spec.node_name for pod in pods]
        if any(
            capacity_type(labels[new]) == "spot" != capacity_type(labels[old])
            for old, new in zip(before, after, strict=True)
        ):
            yield Harm("risk", key, "It moves to a spot node, which the cloud can take back.")
        zones = [{labels[n].get(ZONE_LABEL) for n in nodes} - {None} for nodes in (before, after)]
        if len(set(before)) > len(set(after)) == 1:
            yield Harm("risk", key, "All its replicas end up on one node.")
        elif len(zones[0]) > len(zones[1]) == 1:
            yield Harm("risk", key, "All its replicas end up in one zone.")


def _to_service(
    move: Move, pod: Pod, snapshot: Snapshot, siblings: Siblings
) -> Iterator[tuple[HarmKind, str]]:
    if not comes_back(pod):
        yield "lost", "Its pod has no controller, and will not come back."
    elif move.causes_downtime:
        yield "down", "Its only replica stops before the replacement is Ready."
    elif not runs_to_completion(pod):
        for doubt in missing_evidence(pod, workload_of(snapshot, pod), siblings):
            yield "risk", f"Nothing shows that it keeps serving: {doubt.cause}."


def _to_data(pod: Pod, snapshot: Snapshot, storage: Storage) -> Iterator[tuple[HarmKind, str]]:
    for volume in volume_blockers(storage, pod, _DEFAULTS):
        if volume.reason == Reason.LOCAL_STORAGE:
            yield "data", f"It loses local data: {volume.cause}."
        else:
            yield "risk", f"A replacement may not get its volume: {volume.cause}."
    for work in work_blockers(pod, workload_of(snapshot, pod), _DEFAULTS):
        if work.reason != Reason.OWNERLESS_POD:
            yield "data", f"It loses the running work of {work.cause}."
