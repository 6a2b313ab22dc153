"""Words the warnings that go with a plan: what it could not know, and what it will cost."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.storage import Storage
from fleetpack.gpus.counted import MEMORY_WARNING
from fleetpack.model import resources
from fleetpack.model.consolidations import Drain, Move
from fleetpack.model.names import POD_GROUP_ANNOTATION, PREFIX
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.moves.candidates import Pool
from fleetpack.planning.moves.pack import Packing
from fleetpack.rules.destinations import card_change
from fleetpack.rules.goals import evacuated_nodes
from fleetpack.rules.landing.overbooking import forgotten_pod_warnings
from fleetpack.rules.rule_sets import rule_set, with_full_rules
from fleetpack.rules.unchecked import unchecked
from fleetpack.rules.volumes import volume_blockers
from fleetpack.rules.work import work_blockers
from fleetpack.support.wording import counted, listed
from fleetpack.workloads.kinds import workload_of

_HARMS: dict[str, str] = {
    Reason.LOCAL_STORAGE: "loses the data in local volumes",
    Reason.PINNED_VOLUME: "evicts pods whose volumes no other node can mount",
    Reason.RUNNING_JOB: "stops running Jobs, which lose their progress",
    Reason.MULTI_NODE: "breaks up Ray clusters and models that span pods",
    Reason.GANG: "breaks up gangs",
    Reason.VIRTUAL_MACHINE: "evicts virtual machines",
}


def blind_spots(packing: Packing, pool: Pool) -> Iterator[str]:
    """Yield what the plan could not check for the pool, because the snapshot lacks a kind."""
    snapshot = packing.fleet.snapshot
    for resource in (resources.NODES, resources.PODS):
        if not snapshot.captured(resource):
            yield f"the snapshot has no {resource.kind}s, so nothing is known of the pool's use"
            return
    if not pool.nodes:
        return
    if not snapshot.captured(resources.BUDGETS):
        yield "the snapshot has no PodDisruptionBudgets (PDBs), so any of them may refuse a drain"
    movable = [pod for found in pool.drainable.values() for pod in found.pods]
    if not snapshot.captured(resources.DEPLOYMENTS):  # which is then why some pods can't surge
        blockers = (each for found in pool.blockers.values() for each in found)
        down = {
            each.pod for each in blockers if each.reason in (Reason.DOWNTIME, Reason.CANNOT_SURGE)
        }
        pod_infos = (each for node in pool.blockers for each in packing.fleet.nodes[node].pod_infos)
        movable += (info.pod for info in pod_infos if info.pod.key in down)
    yield from unchecked(snapshot, movable, pool.rules)
    yield from forgotten_pod_warnings(packing.fleet.nodes[node] for node in pool.nodes)
    if not rule_set(pool.rules).protects_pods:
        return
    pods = [info.pod for node in pool.nodes for info in packing.fleet.nodes[node].pod_infos]
    has_volumes = snapshot.captured(resources.VOLUMES) and snapshot.captured(resources.CLAIMS)
    if not has_volumes and any(map(_claims_volume, pods)):
        yield "the snapshot lacks PersistentVolumes or their claims, so pods that use one stay"
    if not snapshot.captured(resources.POD_GROUPS) and any(map(_names_pod_group, pods)):
        yield "the snapshot has no PodGroups, so every group of several pods counts as a gang"
    if not snapshot.captured(resources.NAMESPACES) and any(map(_selects_namespaces, pods)):
        yield "the snapshot has no Namespaces, so namespace selectors are read at their strictest"
    if packing.unreadable_pending:
        unreadable = listed(sorted(packing.unreadable_pending))
        yield f"no room is held for pending pods whose requests are unreadable: {unreadable}"


def evacuation_doubts(fleet: Fleet, rules: PoolRules, drains: Sequence[Drain]) -> Iterator[str]:
    """Warn of an `evacuate` that names no node, and of the empty nodes that the drains open."""
    if rules.evacuate is not None and not evacuated_nodes(fleet, rules):
        yield f"{PREFIX}evacuate matches no node of the pool; correct it, or remove it"
    if opened := [node for drain in drains for node in drain.opens]:
        yield (
            f"the evacuation takes {counted(sum(node.gpus for node in opened), 'GPU')} on empty "
            f"nodes into use ({listed([node.node for node in opened])}); the GPUs freed and "
            "the saving are net of that"
        )


def losses(node: str, lost: Sequence[Pod], stranded: Sequence[Pod]) -> Iterator[str]:
    """Warn of a drain's `lost` pods, which have no controller, and `stranded` pods without room."""
    if ownerless := [pod.key for pod in lost if not pod.is_static]:
        yield f"draining {node} evicts ownerless pods that will not return: {listed(ownerless)}"
    if static := [pod.key for pod in lost if pod.is_static]:
        yield f"static pods keep running on {node} when they are evicted: {listed(static)}"
    if stranded:
        yield (
            f"draining {node} would strand {listed([pod.key for pod in stranded])}: gpu-only "
            "ignores single cards, CPU, memory and scheduling constraints, and first-fit does not"
        )


def destroyed(
    snapshot: Snapshot, node: str, pods: Sequence[Pod], rules: PoolRules
) -> Iterator[str]:
    """Warn of what a drain under `gpu-only` destroys, which the full rules would have protected."""
    if rule_set(rules).protects_pods:
        return
    storage, careful = Storage(snapshot), with_full_rules(rules)
    harmed: dict[str, list[str]] = {reason: [] for reason in _HARMS}
    for pod in pods:
        for found in (
            *volume_blockers(storage, pod, careful),
            *work_blockers(pod, workload_of(snapshot, pod), careful),
        ):
            named = found.reason == Reason.LOCAL_STORAGE
            if found.reason in harmed:
                harmed[found.reason].append(f"{pod.key} ({found.cause})" if named else pod.key)
    for reason, keys in harmed.items():
        if keys:
            yield f"draining {node} {_HARMS[reason]}: {listed(list(dict.fromkeys(keys)))}"


def card_risks(
    fleet: Fleet, moves: Iterable[tuple[Move, PodInfo]], rules: PoolRules
) -> Iterator[str]:
    """Warn of pods that move to a smaller card, or to a card whose memory nobody counts."""
    unaccounted = False
    for move, info in moves:
        gpu, target = info.footprint.gpu, move.predicted or move.to
        if not (target and gpu.count):
            continue
        unaccounted = unaccounted or (gpu.way == "time-slicing" and gpu.unaccounted)
        if not rule_set(rules).checks_fit and (
            change := card_change(fleet, info, fleet.index[target])
        ):
            yield f"{change.message}; gpu-only ignores the size of cards, and first-fit does not"
    if unaccounted:
        yield MEMORY_WARNING


def landing_doubts(
    snapshot: Snapshot,
    rules: PoolRules,
    drains: Sequence[Drain],
    to_empty: Collection[str],
    guessed: Collection[str],
) -> Iterator[str]:
    """Warn where a replacement of the next pass's `drains` may not land as planned.

    The whole plan empties the nodes of `to_empty`. The `guessed` pods fit so many nodes that their
    scheduler looks at only a sample.
    """
    moves = [move for drain in drains for move in drain.moves if move.predicted]
    if twice := [f"{m.pod} on {m.predicted}" for m in moves if m.predicted in to_empty]:
        advice = "" if rules.steer else f'; {PREFIX}steer: "true" avoids that'
        yield (
            "some replacements will land on nodes that the plan drains later, and so move again: "
            f"{listed(twice)}{advice}"
        )
    if sampled := [move.pod for move in moves if move.pod in guessed]:
        lost = ", and no anchor can steer them" if rules.steer else ""
        yield (
            f"so many nodes fit {listed(sampled)} that kube-scheduler looks at only some of them; "
            f"their landings are guesses{lost}; a narrower node selector makes them certain"
        )
    if rules.steer and "steer" in snapshot.history.denied:
        yield (
            "the job may not create anchor pods, so no pod is steered; run `fleetpack install "
            "--allow steer`"
        )
    elif rules.steer and (
        loose := [m.pod for m in moves if not m.steered and m.pod not in guessed]
    ):
        yield f"anchors can't steer {listed(loose, 1)}, so the scheduler chooses"


def _claims_volume(pod: Pod) -> bool:
    volumes = pod.spec.volumes
    return bool(volumes) and any(volume.persistent_volume_claim for volume in volumes)


def _names_pod_group(pod: Pod) -> bool:
    return POD_GROUP_ANNOTATION in pod.metadata.annotations


def _selects_namespaces(pod: Pod) -> bool:
    affinity = pod.spec.affinity
    return affinity is not None and any(
        term.namespace_selector
        for rules in (affinity.pod_affinity, affinity.pod_anti_affinity)
        if rules
        for term in rules.required
    )
