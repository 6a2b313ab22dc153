"""GpuConsolidationPolicy's rules and conditions, and the options of every kind."""

from datetime import timedelta

import msgspec
import pytest

from fleetpack.kinds.policy_options import OPTIONS
from fleetpack.kinds.registry import kind_named
from fleetpack.model.consolidations import Consolidation
from fleetpack.model.history import History, LastDrain
from fleetpack.model.nodes import Node
from fleetpack.model.rules import HamiPlacement, Limit
from tests.support.kinds import compute, evaluate, reasons, subject, vm_class
from tests.support.objects import NOW, POOL_LABEL, gpu_node, merged, node, policy

KIND = kind_named("GpuConsolidationPolicy")


def rules(**arguments):
    return KIND.pool_rules(subject(policy(**arguments)))


def complaints(manifest, **metadata):
    checked = subject(merged(manifest, {"metadata": metadata}))
    return [finding.message for finding in kind_named(manifest["kind"]).check(checked)]


def test_the_defaults_are_the_documented_ones():
    found = rules()
    assert (found.threshold_percent, found.requeue_after) == (75, timedelta(minutes=1))
    assert (found.strategy, found.max_nodes) == ("optimal", Limit(1))
    assert (found.downtime, found.surge, found.steer) == ("never", "needed", True)
    assert found.min_ready == timedelta(seconds=30)
    assert (found.cooldown, found.hold_drained) == (timedelta(minutes=10), None)
    assert (found.evict_ownerless, found.whole_gpu_nodes, found.window) == (False, False, None)


@pytest.mark.parametrize(
    ("options", "field", "expected"),
    [
        ({"strategy": "first-fit"}, "strategy", "first-fit"),
        ({"strategy": "gpu-only"}, "downtime", "allow"),
        ({"strategy": "gpu-only"}, "surge", "never"),
        ({"strategy": "gpu-only"}, "steer", False),
        ({"strategy": "gpu-only", "downtime": "never"}, "downtime", "never"),
        ({"min-ready": "2m"}, "min_ready", timedelta(minutes=2)),
        ({"strategy": "gpu-only"}, "evict_ownerless", True),
        ({"strategy": "gpu-only", "ownerless-pods": "block"}, "evict_ownerless", False),
        ({"ownerless-pods": "evict"}, "evict_ownerless", True),
        ({"max-nodes": "10%"}, "max_nodes", Limit(10, percent=True)),
        ({"whole-gpu-nodes": "true"}, "whole_gpu_nodes", True),
        ({"cooldown": "1h30m"}, "cooldown", timedelta(minutes=90)),
        ({"hold-drained": "15m"}, "hold_drained", timedelta(minutes=15)),
        ({"hami-placement": "spread"}, "hami_placement", HamiPlacement("spread")),
        ({"hami-placement": "cards=binpack"}, "hami_placement", HamiPlacement(cards="binpack")),
        ({"kai-placement": "spread"}, "kai_placement", "spread"),
        ({"kube-scheduler-scoring": "most-allocated"}, "kube_scheduler_scoring", "most-allocated"),
    ],
)
def test_each_option_reaches_the_rules(options, field, expected):
    assert complaints(policy(options=options)) == []
    assert getattr(rules(options=options), field) == expected


def test_a_window_reaches_the_rules():
    window = rules(options={"window": "Mon 13:00-15:00 Europe/Berlin"}).window
    assert [window.contains(NOW + timedelta(hours=hours)) for hours in (0, 2)] == [True, False]


def test_expression_values_take_wildcards():
    selector = {"matchExpressions": [{"key": POOL_LABEL, "operator": "In", "values": ["batch-*"]}]}
    nodes = [msgspec.convert(node("n", pool=pool), Node) for pool in ("batch-l4", "serve")]
    assert list(map(rules(nodeSelector=selector).selects, nodes)) == [True, False]


def test_a_policy_without_the_contract_drains_nothing_and_says_why():
    manifest = policy(experimental={"gpuKaiContract": "none"})
    assert KIND.pool_rules(subject(manifest)) is None
    assert reasons(evaluate(manifest)) == {"Available": (False, "ContractNotAccepted")}


def test_a_policy_that_is_leaving_drains_nothing():
    live = merged(policy(), {"metadata": {"deletionTimestamp": "2026-06-01T00:00:00Z"}})
    assert KIND.pool_rules(subject(policy(), live)) is None
    assert reasons(evaluate(policy(), live=live)) == {"Available": (False, "Deleting")}
    assert reasons(evaluate(policy())) == {"Available": (False, "NotInGit")}


@pytest.mark.parametrize(
    ("reason", "available", "result", "drained"),
    [
        ("NoCandidate", True, "drained", (True, "NodeDrained")),
        ("Consolidating", True, "in-progress", (None, "DrainInProgress")),
        ("NoMatchingNodeSelector", False, "released", (False, "DrainReleased")),
    ],
)
def test_conditions_tell_of_the_plan_and_the_last_drain(reason, available, result, drained):
    found = evaluate(
        policy(),
        consolidations={"pool-a": Consolidation(policy="pool-a", reason=reason, message="Why.")},
        state={"history": History(last_drains={"pool-a": LastDrain("n7", NOW, result)})},
    )
    assert reasons(found) == {"Available": (available, reason), "Drained": drained}
    assert found.conditions[0].message == "Why."
    assert "n7" in found.conditions[1].message


@pytest.mark.parametrize(
    ("key", "value", "hint"),
    [
        ("fleetpack.dev/stratgy", "optimal", 'did you mean "fleetpack.dev/strategy"?'),
        ("fleetpack.io/window", "", 'did you mean "fleetpack.dev/window"?'),
        ("fleetpack.dev/zzz", "", "takes close-empty-nodes, cooldown"),
        ("fleetpack.dev/do-not-disrupt", "true", "belongs on a Pod or a Node"),
        ("fleetpack.dev/strategy", "firstfit", 'did you mean "first-fit"?'),
        ("fleetpack.dev/max-nodes", "0", "at least 1"),
        ("fleetpack.dev/max-nodes", "101%", "more than the whole pool"),
        ("fleetpack.dev/cooldown", "-1m", "negative"),
        ("fleetpack.dev/cooldown", "1d", "24h"),
        ("fleetpack.dev/window", "nights", "not a window"),
    ],
)
def test_a_wrong_option_says_what_was_meant(key, value, hint):
    [message] = complaints(policy(), annotations={key: value})
    assert hint in message


@pytest.mark.parametrize("manifest", [policy(), gpu_node(), vm_class(), compute()])
def test_every_kind_checks_our_keys_and_no_others(manifest):
    assert complaints(manifest, annotations={"fleetpack.dev/prune": "false", "a.b/prune": ""}) == []
    assert "did you mean" in complaints(manifest, annotations={"fleetpack.dev/prun": "false"})[0]
    assert "not one of" in complaints(manifest, annotations={"fleetpack.dev/prune": "no"})[0]
    assert "not a label" in complaints(manifest, labels={"fleetpack.dev/prune": "false"})[0]


def test_an_option_on_the_wrong_kind_names_the_right_one():
    [message] = complaints(gpu_node(), annotations={"fleetpack.dev/strategy": "optimal"})
    assert "belongs on a GpuConsolidationPolicy" in message


@pytest.mark.parametrize(
    ("text", "selected"),
    [
        ("app=web", "web"),
        (" app == web , tier ", "web"),
        ("app!=web", "db bare"),
        ("app in (web, db),!tier", "db"),
        ("app notin (db)", "web bare"),
        ("example.com/team=", "bare"),
    ],
)
def test_a_selector_reads_as_kubectl_reads_it(text, selected):
    pods = {"web": {"app": "web", "tier": "a"}, "db": {"app": "db"}}
    pods["bare"] = {"example.com/team": ""}
    selector = OPTIONS["exclude-pods"](text)
    assert [name for name, labels in pods.items() if selector.matches(labels)] == selected.split()


@pytest.mark.parametrize(
    ("option", "value", "hint"),
    [
        ("evacuate", "", "not a selector"),
        ("evacuate", "host: a", "not a selector"),
        ("evacuate", "host=gpu-*", "not a label value"),
        ("exclude-namespaces", "team-a team-b", "commas"),
        ("disposable-volumes", " , ", "empty"),
        ("sharing", "kai,hammi", 'did you mean "hami"?'),
        ("cost-per-hour", "3,06", "neither a price"),
        ("cost-per-hour", "$3", "neither a price"),
        ("cost-per-hour", "p5.*=55", "not an instance type"),
        ("cost-per-hour", "a=1 b=2", "not an instance type"),
        ("cost-per-hour", "a=1,a=2", "two prices"),
        ("parallel", "10%", "not a count"),
        ("max-unavailable", "101%", "whole workload"),
        ("drain-timeout", "0s", "too short"),
    ],
)
def test_a_wrong_list_or_selector_names_its_fault(option, value, hint):
    [message] = complaints(policy(), annotations={f"fleetpack.dev/{option}": value})
    assert hint in message
