"""Which pods start their replacement first, and what a budget says to each method."""

import pytest

from fleetpack.model.history import History
from fleetpack.planning.moves.planner import consolidate
from fleetpack.rules.inspection import inspect_drain
from tests.support.objects import snapshot
from tests.support.owners import (
    HASH,
    ROLLOUT_HASH,
    deployment,
    member,
    queue,
    queued,
    quota,
    replica,
    rollout,
    stage,
    stateful_set,
    thing,
)
from tests.support.scenes import budget, kept, mounts, plan, rules, volume, whole

A, B = replica("a", "source"), replica("b", "far")
UID = A["metadata"]["uid"]
ONLY, PAIR = [A, deployment()], [A, B, deployment(2)]
CPU, MEMORY = ({"type": "Resource", "resource": {"name": name}} for name in ("cpu", "memory"))
BY_HASH = {"matchLabels": {HASH: "abc"}}


def methods(*scene, **options):
    return [move.method for drain in plan(*stage(*scene), **options).drains for move in drain.moves]


def needs_all(count, **spec):
    counts = dict.fromkeys(("currentHealthy", "desiredHealthy", "expectedPods"), count)
    return budget("web", 0, {"app": "web"}, spec=spec or {"minAvailable": count}, **counts)


def with_claim(mode):
    disk, claim = volume("disk")
    claim["spec"]["accessModes"] = [mode]
    return [replica("a", "source", spec=mounts("disk")), deployment(), disk, claim]


def several(count, **strategy):
    others = (replica(f"b{n}", "far") for n in range(1, count))
    return [A, *others, deployment(count, spec={"strategy": strategy})]


def autoscaler(*metrics, most=5, of="web"):
    target = {"kind": "Deployment", "name": of}
    spec = {"scaleTargetRef": target, "maxReplicas": most, "metrics": list(metrics)}
    return thing("autoscaling/v2", "HorizontalPodAutoscaler", "hpa", spec=spec)


def outside(target):
    return {"type": "External", "external": {"target": {"type": target}}}


def network_policy(namespace="team", **spec):
    return thing("networking.k8s.io/v1", "NetworkPolicy", "np", namespace, spec=spec)


@pytest.mark.parametrize(
    ("scene", "surge", "expected"),
    [
        (ONLY, "never", ["evict"]),
        (ONLY, "needed", ["surge"]),
        (PAIR, "needed", ["surge"]),  # a quarter of two replicas rounds down to none
        (several(3), "needed", ["surge"]),
        (several(4), "needed", ["evict"]),
        (several(4), "always", ["surge"]),
        (several(2, rollingUpdate={"maxUnavailable": 1}), "needed", ["evict"]),
        (several(2, rollingUpdate={"maxUnavailable": "50%"}), "needed", ["evict"]),
        (several(9, rollingUpdate={"maxUnavailable": 0}), "needed", ["surge"]),
        (several(9, rollingUpdate={"maxUnavailable": "10%"}), "needed", ["surge"]),
        (several(2, rollingUpdate={"maxSurge": 0}), "needed", ["evict"]),
        (several(2, type="Recreate"), "needed", ["evict"]),
        ([*PAIR, autoscaler(MEMORY)], "needed", ["evict"]),
        ([*ONLY, autoscaler()], "needed", ["surge"]),
        ([*ONLY, autoscaler(CPU, outside("AverageValue"))], "needed", ["surge"]),
        ([*ONLY, autoscaler(MEMORY, most=1)], "needed", ["surge"]),
        ([*ONLY, autoscaler(MEMORY, of="other")], "needed", ["surge"]),
        (rollout(), "needed", ["surge"]),
        ([*ONLY, needs_all(1)], "never", []),
        ([*ONLY, needs_all(1)], "needed", ["surge"]),
        ([*PAIR, needs_all(2)], "needed", ["surge"]),
        ([*ONLY, needs_all(1, maxUnavailable=0)], "always", []),
        ([*ONLY, needs_all(1, maxUnavailable="0%")], "always", []),
        ([*ONLY, needs_all(1, minAvailable="100%")], "always", []),
        (
            [*ONLY, budget("web", 0, currentHealthy=1, desiredHealthy=2, expectedPods=1)],
            "always",
            [],
        ),
        (
            [A, deployment(metadata={"labels": {"fleetpack.dev/do-not-disrupt": "true"}})],
            "always",
            [],
        ),
        (with_claim("ReadWriteMany"), "needed", ["surge"]),
        (
            [*ONLY, thing("v1", "Service", "web", spec={"selector": {"app": "web"}})],
            "needed",
            ["surge"],
        ),
        (
            [*ONLY, thing("v1", "Service", "old", spec={"selector": {HASH: "x"}})],
            "needed",
            ["surge"],
        ),
    ],
)
def test_the_method_follows_the_option_and_the_budget(scene, surge, expected):
    assert methods(*scene, surge=surge) == expected


FROM_AFAR = [{"from": [{"podSelector": BY_HASH, "namespaceSelector": {}}]}]
CANNOT_RUN_TWICE = [
    ([member(0, "source"), stateful_set()], "only the pods of a Deployment"),
    ([*ONLY, autoscaler(CPU, MEMORY)], "HorizontalPodAutoscaler hpa"),
    ([*ONLY, autoscaler({"type": "Pods"})], "HorizontalPodAutoscaler hpa"),
    ([*ONLY, autoscaler(outside("Value"))], "HorizontalPodAutoscaler hpa"),
    (rollout({"blueGreen": {"activeService": "web"}}), "routes traffic"),
    (rollout({"canary": {"stableService": "web"}}), "routes traffic"),
    (rollout({"canary": {"trafficRouting": {"istio": {}}}}), "routes traffic"),
    (rollout({"canary": {"maxSurge": 0}}), "maxSurge: 0"),
    (
        [*rollout(), thing("v1", "Service", "web", spec={"selector": {ROLLOUT_HASH: "abc"}})],
        "Service web selects it by rollouts-pod-template-hash",
    ),
    ([A], "can't be read"),
    ([A, deployment(spec={"strategy": {"type": "Recreate"}})], "Recreate"),
    ([A, deployment(spec={"strategy": {"rollingUpdate": {"maxSurge": 0}}})], "maxSurge: 0"),
    ([A, deployment(spec={"strategy": {"rollingUpdate": {"maxSurge": "0%"}}})], "maxSurge: 0"),
    (with_claim("ReadWriteOnce"), "disk is ReadWriteOnce"),
    (with_claim("ReadWriteOncePod"), "disk is ReadWriteOncePod"),
    ([*ONLY, thing("v1", "Service", "web", spec={"selector": {HASH: "abc"}})], "Service web"),
    ([*ONLY, budget("web", 1, {HASH: "abc"})], "PodDisruptionBudget web"),
    ([*ONLY, network_policy(podSelector=BY_HASH)], "NetworkPolicy team/np"),
    ([*ONLY, network_policy(egress=[{"to": [{"podSelector": BY_HASH}]}])], "NetworkPolicy team/np"),
    ([*ONLY, network_policy("db", ingress=FROM_AFAR)], "NetworkPolicy db/np"),
    ([queued("web", "source", 0.1), deployment(), queue(gpus=0.15)], "queue team can't hold both"),
]


@pytest.mark.parametrize(("scene", "why"), CANNOT_RUN_TWICE)
def test_what_cannot_run_twice_is_evicted_or_under_downtime_never_stays(scene, why):
    assert methods(*scene, surge="always") == ["evict"]
    stays = kept(plan(*stage(*scene), surge="always", downtime="never"))
    assert (stays.reason, why in stays.message) == ("Downtime", True)


def test_without_the_permission_nothing_surges_and_the_plan_says_so():
    denied = {"state": {"history": History(denied=("surge",))}, "surge": "needed"}
    assert methods(*ONLY, **denied) == ["evict"]
    assert "--allow surge" in plan(*stage(*ONLY), **denied).warnings[0]
    assert "--allow surge" in kept(plan(*stage(*ONLY), **denied, downtime="never")).message


def test_without_deployments_in_the_snapshot_nothing_surges_and_the_plan_says_so():
    (result,) = consolidate([rules(surge="needed")], snapshot(*stage(A)))
    assert [move.method for move in result.drains[0].moves] == ["evict"]
    assert "Deployments can't be read" in result.warnings[-1]


def test_downtime_never_spares_only_an_only_replica():
    assert methods(*PAIR, downtime="never") == ["evict"]
    (blocker,) = kept(plan(*stage(*ONLY), downtime="never")).blockers
    assert (blocker.reason, blocker.remedy) == ("Downtime", 'fleetpack.dev/surge: "needed"')


def test_a_budget_that_allows_one_disruption_lets_two_replicas_leave_one_node():
    scene = [A, replica("b", "source"), deployment(2), budget("web", 1, {"app": "web"})]
    assert methods(*scene) == ["evict", "evict"]


def judged(*scene, method, **options):
    found = inspect_drain(whole(*stage(*scene)), "source", rules(**options), methods={UID: method})
    assert {pod.metadata.uid: found.method(pod) for pod in found.pods} == {UID: method}
    return [(blocker.reason, blocker.passing) for blocker in found.blockers]


def test_a_planned_method_is_judged_and_never_changed():
    careful = {"surge": "needed", "downtime": "never"}
    assert judged(*ONLY, method="surge", **careful) == []
    assert judged(*ONLY, method="evict", **careful) == [("Downtime", False)]
    recreated = deployment(spec={"strategy": {"type": "Recreate"}})
    assert judged(A, recreated, method="surge", **careful) == [("CannotSurge", False)]
    full = quota({"pods": "1"}, {"pods": "1"})
    assert judged(*ONLY, full, method="surge", **careful) == [("ResourceQuota", True)]


def test_a_drain_waits_for_a_spent_budget_but_not_for_one_that_can_never_allow():
    spent = budget("web", 0, currentHealthy=2, desiredHealthy=2, expectedPods=3)
    assert judged(*PAIR, spent, method="evict") == [("DisruptionBudget", True)]
    # Between a StatefulSet's old pod and its new one, the budget counts one too few.
    assert judged(*PAIR, needs_all(1), method="evict") == [("DisruptionBudget", True)]
    assert judged(*PAIR, needs_all(2), method="evict") == [("DisruptionBudget", False)]


def test_a_detached_pod_is_neither_ownerless_nor_a_replica():
    old = replica("a", "source")
    old["metadata"]["labels"]["fleetpack.dev/detached"] = old["metadata"]["labels"].pop(HASH)
    old["metadata"]["ownerReferences"][0]["controller"] = False
    scene = [old, replica("new", "target"), deployment(), needs_all(1)]
    assert judged(*scene, method="surge", surge="needed", downtime="never") == []
    assert [blocker.reason for blocker in kept(plan(*stage(*scene))).blockers] == ["Moving"]
    assert inspect_drain(whole(*stage(*scene[:3])), "target", rules()).blockers == []


def test_a_dump_without_deployments_says_so_when_that_keeps_every_node():
    policy = rules(surge="needed", downtime="never")
    (result,) = consolidate([policy], snapshot(*stage(A)))
    assert kept(result).reason == "Downtime"
    assert "no replacement starts first, since Deployments can't be read" in result.warnings
