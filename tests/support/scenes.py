"""Short ways to plan a small pool and to read the answer."""

from dataclasses import replace
from datetime import timedelta

import pytest

from fleetpack.model.rules import Limit, PoolRules
from fleetpack.model.selectors import LabelSelector
from fleetpack.planning.moves.planner import consolidate
from fleetpack.rules.needs import NEEDS
from tests.support.objects import POOL_LABEL, node, pod, snapshot

ALL_NODES = Limit(100, percent=True)
NO_REST = timedelta(0)
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SAFE_TO_EVICT = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
STRATEGIES = ("gpu-only", "first-fit", "optimal")
every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


def default_rules(pool="a", **options):
    """Return the rules of a policy that has no annotations but `options`."""
    named = {"policy": f"pool-{pool}", "selector": LabelSelector({POOL_LABEL: pool})}
    return PoolRules(**named | options)


def rules(pool="a", **options):
    """Return rules that consent to plain evictions, so that a test meets only its own rule."""
    evicting = {"downtime": "allow", "surge": "never", "steer": False, "min_ready": NO_REST}
    return default_rules(pool, **{"strategy": "first-fit"} | evicting | options)


def whole(*documents, **state):
    """Return the snapshot of a job that may read every kind."""
    taken = snapshot(*documents, **state)
    return replace(taken, items={need.resource.key: [] for need in NEEDS} | dict(taken.items))


def plan(*documents, state=None, **options):
    """Plan one pool. `options` are fields of PoolRules, and `state` has fields of Snapshot."""
    (consolidation,) = consolidate([rules(**options)], whole(*documents, **(state or {})))
    return consolidation


def default_plan(*documents, state=None, **options):
    """Plan as `plan` does, for a policy that has no annotations but `options`."""
    (consolidation,) = consolidate([default_rules(**options)], whole(*documents, **(state or {})))
    return consolidation


def pair(*, source=None, target=None, **mover):
    """Return `source` with the small pod `mover`, and `target`, which has room and stays."""
    return [
        node("source", **source or {}),
        node("target", **target or {}),
        pod("mover", "source", **{"fraction": 0.1} | mover),
        pod("resident", "target", 0.8),
    ]


def drained(consolidation):
    return [drain.node for drain in consolidation.drains]


def moves(consolidation):
    drains = (*consolidation.drains, *consolidation.later)
    return {move.pod.partition("/")[2]: move.to for drain in drains for move in drain.moves}


def kept(consolidation, name="source"):
    (entry,) = (entry for entry in consolidation.kept if entry.node == name)
    return entry


def budget(name, allowed, selector=None, namespace="team", *, spec=None, **status):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": {"matchLabels": selector or {}}, **(spec or {})},
        "status": {"disruptionsAllowed": allowed, **status},
    }


def reservation(on, card=0):
    return pod(
        f"gpu-reservation-{on}-{card}",
        on,
        card=card,
        gpus=1,
        cpu="0",
        memory="0",
        owner=None,
        namespace="kai-resource-reservation",
        workload="kai-resource-reservation",
        annotations={"karpenter.sh/do-not-disrupt": "true"},
    )


def static(name, on, **options):
    return pod(name, on, owner="Node", annotations={"kubernetes.io/config.mirror": "x"}, **options)


def tainted(key):
    return {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}


def beside(app, key=HOST, *, kind="podAffinity", **term):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **term}
    return {"affinity": {kind: {REQUIRED: [term]}}}


def away_from(app, key=HOST, **term):
    return beside(app, key, kind="podAntiAffinity", **term)


def volume(name, namespace="team", **spec):
    """Return a PersistentVolume and its claim, both called `name`."""
    claim = {"name": name, "namespace": namespace}
    return [
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec},
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": claim,
            "spec": {"volumeName": name},
        },
    ]


def scratch(*names):
    return {"volumes": [{"name": name, "emptyDir": {}} for name in names]}


def mounts(claim):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


def nodes_with(key, *values, operator="In"):
    expression = {"key": key, "operator": operator, "values": list(values)}
    return {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}
