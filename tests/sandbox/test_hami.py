"""The replay against real HAMi. The live tests run only where the user supplies its scheduler."""

import os
import random
from contextlib import suppress

import pytest

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.node_sets import members
from fleetpack.fleet.occupancy import occupancy_of
from fleetpack.fleet.sharing_quotas import SharingQuotas
from fleetpack.model.consolidations import Move
from fleetpack.rules.landing.hosts import Hosts
from fleetpack.rules.landing.moving_pod import MovingPod
from fleetpack.rules.landing.overbooking import is_on_overbooked_card
from fleetpack.rules.landing.replay import Replay
from fleetpack.sandbox.errors import ApiError, SandboxUnavailableError
from fleetpack.sandbox.hami import CORES, GPU, MEMORY, PROGRAM_VARIABLE, chosen_program
from tests.support.objects import snapshot
from tests.support.scenes import rules

needs_hami = pytest.mark.skipif(
    not os.environ.get(PROGRAM_VARIABLE), reason=f"{PROGRAM_VARIABLE} is not set"
)


def test_a_missing_program_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv(PROGRAM_VARIABLE, str(tmp_path))
    with pytest.raises(SandboxUnavailableError, match=PROGRAM_VARIABLE):
        chosen_program()


def now(sandbox):
    kinds = ("Node", "Pod", "Deployment", "ResourceQuota")
    return snapshot(*(item for kind in kinds for item in sandbox.api.list(kind)))


def pod_of(taken, app):
    (found,) = (pod for pod in taken.pods if pod.metadata.labels.get("app") == app)
    return found


def foresee(sandbox, app):
    """The replay's landing, or obstacle, for another pod like the one of `app`."""
    taken = now(sandbox)
    pod, hosts = pod_of(taken, app), Hosts(Fleet(taken))
    home = hosts.fleet.index[pod.spec.node_name]
    (info,) = (each for each in hosts.fleet.nodes[home].pod_infos if each.pod is pod)
    move = Move(pod.key, None, source=pod.spec.node_name, method="surge")
    replay = Replay(hosts, [MovingPod(move, info, rules())], [], rules())
    replay.core.set_closed([home], True)
    route = replay.route([0])
    if not isinstance(route, list):
        return route
    return hosts.fleet.names[route[0].node], list(members(route[0].cards))


@needs_hami
@pytest.mark.parametrize(("nodes", "cards"), [("binpack", "spread"), ("spread", "binpack")])
def test_pods_get_the_node_and_the_cards_that_the_replay_names(sandbox, nodes, cards):
    rng, numa = random.Random(nodes), {"annotations": {"nvidia.com/numa-bind": "true"}}
    with sandbox.hami(nodes=nodes, cards=cards) as hami:
        for name in ("source", "a", "b"):
            hami.add_node(name, cards=4, numa_groups=2, pool="a")
        for name, mib in (("a", 1100), ("b", 2300)):
            hami.add_deployment(f"resident-{name}", {MEMORY: mib}, on=name)
        for number in range(12):
            size = {MEMORY: rng.randint(1000, 4000), CORES: rng.choice([0, 10])}
            containers, shape = [([size], {}), ([size | {GPU: 2}], numa), ([size] * 2, {})][
                number % 3
            ]
            hami.add_deployment(f"old-{number}", *containers, on="source", **shape)
            foreseen = foresee(sandbox, f"old-{number}")
            sandbox.kubectl("cordon", "source")
            (node,) = hami.add_deployment(f"new-{number}", *containers, **shape)
            sandbox.kubectl("uncordon", "source")
            held = occupancy_of(now(sandbox), node).pod_infos
            (new,) = (each for each in held if each.pod.metadata.labels["app"] == f"new-{number}")
            assert (node, list(members(new.cards))) == foreseen, containers


@needs_hami
def test_the_replay_foresees_the_overbooking_of_a_forgotten_pods_card(sandbox):
    with sandbox.hami() as hami:
        for name in ("source", "forgetful", "other"):
            hami.add_node(name, pool="a")
        hami.add_deployment("api", {MEMORY: 8000}, on="forgetful")
        hami.add_deployment("llm", {MEMORY: 14000}, on="forgetful", init_containers=[{}])
        hami.add_deployment("small", {MEMORY: 6000}, on="other")
        hami.add_deployment("old", {MEMORY: 9000}, on="source")
        assert "card of forgetful" in foresee(sandbox, "old").message
        sandbox.kubectl("cordon", "source")
        hami.add_deployment("new", {MEMORY: 9000})
        taken = now(sandbox)
        assert is_on_overbooked_card(taken, pod_of(taken, "new"))
        assert not is_on_overbooked_card(taken, pod_of(taken, "small"))


@needs_hami
@pytest.mark.parametrize(
    ("most", "beside", "after"), [(17000, True, True), (13000, False, True), (12999, False, False)]
)
def test_hami_admits_a_replacement_just_when_its_quota_is_said_to(sandbox, most, beside, after):
    def admits_another():
        pod = {
            "metadata": {"name": "another"},
            "spec": sandbox.api.get("Deployment", "web")["spec"]["template"]["spec"],
        }
        with suppress(ApiError):
            path = sandbox.api.path("Pod", None, "default")
            return bool(sandbox.api.request("POST", path, pod, params={"dryRun": "All"}))
        return False

    with sandbox.hami() as hami:
        hami.add_node("a")
        hami.add_deployment("api", {MEMORY: 9000})
        hami.add_deployment("web", {MEMORY: 4000})
        # The quota is full at first, so that a refusal shows that HAMi has seen it.
        quota = {"kind": "ResourceQuota", "metadata": {"name": "gpu"}}
        sandbox.api.create(quota | {"spec": {"hard": {f"limits.{MEMORY}": most - 4000 * beside}}})
        sandbox.wait_until(lambda: not admits_another(), "HAMi to see the quota")
        sandbox.api.patch("ResourceQuota", "gpu", {"spec": {"hard": {f"limits.{MEMORY}": most}}})
        sandbox.wait_until(lambda: admits_another() == beside, "HAMi to judge a surge")
        taken = now(sandbox)
        quotas, web = SharingQuotas(taken), pod_of(taken, "web")
        assert [not quotas.refusal(web, beside=each) for each in (True, False)] == [beside, after]

        sandbox.api.patch("Deployment", "web", {"spec": {"replicas": 0}})
        sandbox.wait_until(lambda: not sandbox.fleet.pods("web"), "the old pod to go")
        sandbox.wait_until(lambda: admits_another() == after, "HAMi to judge a replacement")
