"""What a change causes, apart from what would happen anyway."""

import pytest
import yaml

from fleetpack.model.history import Pause
from fleetpack.model.inventory import Inventory, Source
from fleetpack.model.review import Difference, Harm, Review
from fleetpack.planning.difference import Baseline, offline_difference, same_manifests
from fleetpack.planning.settings import PlanSettings
from fleetpack.report.comments import review_comment
from fleetpack.report.reviews import whole_review
from fleetpack.report.terminal import to_terminal
from fleetpack.report.verdicts import status_line
from tests.support.kinds import compute, inputs, machine, vm_class
from tests.support.objects import NOW, evicting_policy, gpu_node, merged, node, pod, policy
from tests.support.proposals import fleet
from tests.support.scenes import ZONE, pair, scratch
from tests.support.trees import load


def git(*documents):
    return load(yaml.safe_dump_all(documents))


def at(percent, **more):
    return evicting_policy(utilizationThresholdPercent=percent, **more)


def live(manifest, **extra):
    return merged(manifest, {"metadata": {"uid": f"uid-{manifest['metadata']['name']}"}} | extra)


def compare(base, proposed, *cluster, **state):
    snapshot = inputs(*fleet(), *cluster, state=state).snapshot
    return Baseline(git(*base), snapshot, PlanSettings()).compare(git(*proposed))


def said(difference, severity):
    return [p.message for p in difference.problems if p.severity == severity]


def review_of(difference):
    return Review(
        cluster="prod",
        pull_request=1,
        head="a" * 40,
        base="b" * 40,
        base_branch="main",
        verdict="passed",
        difference=difference,
    )


def text(difference):
    return " ".join(to_terminal(whole_review(review_of(difference))).split())


def test_only_the_drains_that_the_change_causes_are_its_own():
    raised = compare([at(25)], [at(50)])
    [pool] = raised.pools
    assert ([drain.node for drain in pool.emptied], pool.spared) == (["n2"], ())
    assert (raised.base.nodes, raised.merged.nodes, raised.next_pass.nodes) == (1, 2, 1)
    assert "Merging this empties 1 fewer node (1 GPU) and restarts 1 fewer pod" in text(
        compare([at(50)], [at(25)])
    )
    assert "It is no longer packed. No longer emptied: n1" in text(compare([at(25)], []))
    assert compare([at(50)], [at(50), vm_class()]).pools == ()


def test_a_new_price_changes_the_savings():
    priced = compare([at(25)], [at(25), gpu_node("n1", costPerHour="123.45")])
    assert "Merging this saves about $2,960 more a day" in text(priced)


def test_windows_and_a_pause_are_mentioned_but_hide_no_drain():
    nightly = at(50, options={"window": "Sat 02:00-03:00 UTC"})
    pause = Pause(by="ops", reason="incident", since=NOW)
    difference = compare([at(5)], [nightly], pause=pause)
    assert difference.next_pass.nodes == 1
    assert "paused by ops: incident. Drains start only in the window Sat 02:00" in text(difference)


@pytest.mark.parametrize(
    ("added", "warning"),
    [
        (evicting_policy("typo", pool="b"), "it matches no node, so this policy does nothing"),
        (evicting_policy("twin"), "it overlaps that of pool-a on 4 nodes: big, n1, n2 and n3"),
        (vm_class(nodeSelector={"matchLabels": {"a": "b"}}), "it leaves no node to use"),
        (gpu_node("missing"), "it would not be Ready"),
    ],
)
def test_what_would_select_nothing_or_too_much_is_warned_of(added, warning):
    [found] = said(compare([at(25)], [at(25), added]), "warning")
    assert found.startswith(warning)


def test_deleting_a_class_in_use_fails_even_without_an_inventory():
    [error] = said(compare([vm_class()], [], live(vm_class()), machine()), "error")
    assert "in use by 1 VirtualMachine" in error
    assert said(compare([vm_class()], [], live(vm_class())), "error") == []


def test_machines_that_a_change_puts_in_violation_are_named():
    strict = vm_class(sizingPolicies=[{"cores": {"min": 4, "max": 8}}])
    difference = compare([vm_class()], [strict], live(vm_class()), machine("db", cores=2))
    [status] = difference.statuses
    assert "default/db" in status.new_notes[0]
    assert "New for VirtualMachineClass/general: " in text(difference)


def test_a_network_change_on_a_host_in_use_fails_and_shows_no_address():
    status = {"controlPlaneCompute": [{"machines": {"h1": "in-use"}}]}
    address = {"ip": "192.0.2.10", "subnet": "255.255.255.0", "gateway": "192.0.2.1"}
    moved = compute(edgeHostStaticIPs={"h1": address})
    difference = compare([compute()], [moved], live(compute(), status=status))
    [error] = said(difference, "error")
    assert "host h1 is in use" in error
    assert "192.0.2" not in text(difference)


def test_a_prune_that_would_hit_the_brake_is_warned_of():
    nodes = [gpu_node(f"g{number}") for number in range(10)]
    inventory = Inventory(source=Source("r", "main"))
    difference = compare(nodes, nodes[:2], *map(live, nodes), inventory=inventory)
    assert "delete 8 of 10 objects" in difference.prune_brake.message
    assert text(difference).startswith("⚠️")


def test_an_old_refusal_fails_only_a_change_to_that_object():
    stuck = vm_class(cpu={"type": "HostPassthrough"})
    elsewhere = compare([stuck], [stuck, at(25)], live(vm_class()))
    assert (said(elsewhere, "error"), len(elsewhere.inherited_problems)) == ([], 1)
    edited = merged(stuck, {"metadata": {"labels": {"a": "b"}}})
    assert len(said(compare([stuck], [edited], live(vm_class())), "error")) == 1
    assert compare([stuck], [vm_class()], live(vm_class())).fixed_errors == 1


def test_invalid_manifests_are_not_mistaken_for_deletions():
    difference = offline_difference(git(at(25)), git(at(500)))
    assert (difference.objects, len(said(difference, "error"))) == ((), 1)


def test_order_is_no_change_but_a_machine_in_git_is():
    machines = [machine("a"), machine("b")]
    assert same_manifests(git(at(25), *machines), git(*reversed(machines), at(25)))
    assert not same_manifests(git(*machines), git(machine("a"), machine("b", cores=4)))


def test_an_overlap_is_told_once_and_only_to_a_change_that_has_a_part_in_it():
    [warning] = said(compare([at(25)], [at(50), evicting_policy("twin")]), "warning")
    assert "on 4 nodes" in warning
    elsewhere = compare(
        [at(25), evicting_policy("twin")], [at(25), evicting_policy("twin"), gpu_node("n1")]
    )
    assert "overlap" not in text(elsewhere)


def two_pools():
    """The pool `a` has an only replica that can't surge, and one with data. `b` is well packed."""
    return [
        *(node(name) for name in ("a1", "a2")),
        node("roomy", 2),
        pod("db-0", "a1", 0.2, card=0, owner="StatefulSet", workload="db", namespace="shop"),
        pod("web-1", "a2", 0.2, card=0, workload="web", spec=scratch("uploads")),
        pod("web-2", "roomy", 0.5, card=0, workload="web", spec=scratch("uploads")),
        pod("train", "roomy", gpus=1, owner="Job"),
        node("b1", pool="b"),
        pod("web-3", "b1", 0.9, card=0, workload="web"),
    ]


def reviewed(before, after, cluster=None):
    """The review of a change from the options `before` to `after`, in both policies."""
    base, proposed = (
        git(*(policy(f"pool-{name}", pool=name, options=options) for name in "ab"))
        for options in (before, after)
    )
    baseline = Baseline(base, inputs(*cluster or two_pools()).snapshot, PlanSettings())
    return review_of(baseline.compare(proposed))


RISKY = {"downtime": "allow", "disposable-volumes": "uploads"}


def test_harm_comes_first_in_the_comment_and_in_the_status_and_unchanged_pools_are_left_out():
    review = reviewed({}, RISKY)
    harm = "takes 1 service down (shop/db) and loses data of 1 workload (team/web)"
    assert status_line(review) == f"Warning: {harm}"
    comment = review_comment(review)
    heading, _, _, _, down, data = comment.splitlines()[2:8]
    assert heading == f"### ⚠️ `prod` · This {harm}"
    assert down.startswith("| **Goes down** | `shop/StatefulSet/db` |")
    assert data.endswith("`team/ReplicaSet/web` | It loses local data: uploads. |")
    assert ("Pool `pool-a`" in comment, "Pool `pool-b`" in comment) == (True, False)


def test_harm_that_the_base_branch_does_too_is_not_the_change_s():
    review = reviewed({"downtime": "allow"}, RISKY)
    assert status_line(review) == "Warning: loses data of 1 workload (team/web)"
    assert "With or without this change, the plan takes 1 service down" in review_comment(review)
    safer = reviewed(RISKY, {})
    assert (safer.difference.harms, "✅" in review_comment(safer)) == ((), True)


@pytest.mark.parametrize(
    ("mover", "options", "status"),
    [
        ({"owner": None}, {"ownerless-pods": "evict"}, "ends 1 pod for good (team/mover)"),
        ({"owner": "Job"}, {"strategy": "gpu-only"}, "loses data of 1 workload (team/mover)"),
        (
            {"workload": "resident", "spec": {"containers": [{"name": "no-probe"}]}},
            {"downtime": "allow"},
            "puts 1 service at risk (team/resident)",
        ),
    ],
)
def test_each_kind_of_harm_is_named(mover, options, status):
    assert status in status_line(reviewed({}, options, pair(**mover)))


@pytest.mark.parametrize(
    ("labels", "fellow_on", "message"),
    [
        ({}, "target", "All its replicas end up on one node."),
        ({ZONE: "b"}, "other", "All its replicas end up in one zone."),
        ({"karpenter.sh/capacity-type": "spot"}, "other", "It moves to a spot node, which"),
    ],
)
def test_a_place_where_a_service_is_easier_to_lose_is_harm(labels, fellow_on, message):
    source = {"labels": {ZONE: "a"} if ZONE in labels else {}}
    cluster = pair(workload="web", source=source, target={"labels": labels})
    cluster += [
        node("other", 0, pool=None, labels=labels),
        pod("fellow", fellow_on, workload="web"),
    ]
    [harm] = reviewed({}, {"downtime": "allow"}, cluster).difference.harms
    assert (harm.kind, harm.message.startswith(message)) == ("risk", True)


def test_a_pod_that_the_vendor_s_rule_would_strand_is_harm():
    cluster = pair(workload="resident", cpu="8", target={"cpu": "4"})
    harm, *_ = reviewed({}, {"strategy": "gpu-only"}, cluster).difference.harms
    assert (harm.kind, harm.message) == ("down", "A replacement would find no node.")


def test_a_status_with_many_long_names_still_counts_every_harm():
    harms = [Harm(kind, f"team/Job/{'x' * 60}{n}", "") for kind in ("down", "data") for n in "abc"]
    assert status_line(review_of(Difference(harms=tuple(harms)))) == (
        "Warning: takes 3 services down and loses data of 3 workloads"
    )
