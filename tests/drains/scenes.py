"""A drain of `source`, and its next step on a cluster made of documents."""

from datetime import timedelta

from msgspec.structs import replace

from fleetpack.drains.actions import View
from fleetpack.drains.replacements import observe
from fleetpack.drains.step import step
from fleetpack.drains.turns import moves_in_flight, replicas_out
from fleetpack.model.consolidations import Move
from fleetpack.model.journal import JOURNAL_FORMAT, Journal, TrackedMove
from fleetpack.model.names import DRAINING_TAINT
from fleetpack.rules.landing.lookahead import Lookahead
from fleetpack.rules.recovery import begin
from tests.support.objects import NOW, merged, node, pod, snapshot
from tests.support.scenes import rules as evicting_rules

TIMEOUT = timedelta(minutes=5)
LATE = NOW + TIMEOUT
WEB = "team/Deployment/web"
DRAINING = {"taints": [{"key": DRAINING_TAINT, "effect": "NoSchedule"}]}
SOURCE = node("source", 2, spec=DRAINING)
BUSY = (node("busy", 2), pod("resident", "busy", 0.2, card=0))
EVICTED = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}


def rules(**options):
    return evicting_rules(**{"policy": "p"} | options)


def web(name, on="source", *, app="web", created="11:00:00", revision="r1", **overrides):
    """A pod of the Deployment `app`."""
    labels = {"app": app, "pod-template-hash": revision}
    document = pod(name, on, 0.2, workload=f"{app}-{revision}", labels=labels)
    document["metadata"]["creationTimestamp"] = f"2026-06-01T{created}Z"
    return merged(document, overrides)


def new(name="new", on="busy", **overrides):
    return web(name, on, created="12:00:01", **overrides)


def detached(name):
    document = web(name)
    metadata = document["metadata"]
    metadata["labels"]["fleetpack.dev/detached"] = metadata["labels"].pop("pod-template-hash")
    metadata["ownerReferences"][0]["controller"] = False
    return document


def deployment(replicas, app="web", **spec):
    template = web("template", "", app=app)
    template["metadata"] = {"labels": {"app": app}, "annotations": {"gpu-fraction": "0.2"}}
    counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": app, "namespace": "team"},
        "spec": {"replicas": replicas, "template": template, **spec},
        "status": dict.fromkeys(counts, replicas),
    }


def move(name, state="planned", *, app="web", turn=0, method="evict", only=False, **fields):
    plan = Move(
        f"team/{name}",
        "busy",
        f"uid-team-{name}",
        f"team/Deployment/{app}",
        only_replica=only,
        source="source",
        method=method,
        turn=turn,
    )
    if state != "planned":
        begun = {"since": NOW, "youngest_created": NOW, "owner": f"uid-{app}-r1"}
        fields = begun | {"evicted": state in ("evicted", "done")} | fields
    return TrackedMove(plan=plan, state=state, **fields)


def evicted(moved, *others):
    """The move of the pod `moved`, begun among the `others`."""
    start, planned = snapshot(moved, *others), move("any")
    old = start.pods[0]
    plan = replace(planned.plan, pod=old.key, uid=old.metadata.uid, workload=old.workload)
    begun = begin(replace(planned, plan=plan), old, start, NOW)
    return replace(begun, state="evicted", evicted=True)


def journal(*moves, **fields):
    usual = {"id": "1", "node": "source", "phase": "draining", "policy": "p", "started": NOW}
    owner = {"format": JOURNAL_FORMAT, "instance": "fleetpack", "node_uid": "uid-source"}
    return Journal(moves=moves, **owner, **usual | fields)


def observed(drain, *documents, at=NOW, **state):
    return observe(drain, snapshot(*documents, **state), rules(), at, TIMEOUT / 2)


def next_step(drain, *documents, at=NOW, source=SOURCE, policy=None, stalled=False, **view):
    """`stalled` says that the drain has been waiting since NOW."""
    state = snapshot(*filter(None, [source]), *BUSY, *documents, time=at)
    policy = policy or rules()
    drain = observe(drain, state, policy, at, TIMEOUT / 2)
    counts = {"moving": moves_in_flight([drain]), "out": replicas_out([drain], state)}
    given = {"rules": policy, "lookahead": Lookahead(state)} | counts | view
    drain = replace(drain, stalled_since=NOW if stalled else None)
    return step(drain, View(snapshot=state, timeout=TIMEOUT, **given), at)
