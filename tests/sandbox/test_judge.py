"""The chaos run's judge finds each kind of violation, and none in a careful move."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest

from benchmarks.chaos.judge import DETACHED, NEWS_SECONDS, Change, Judge, Terms

EVICTED = {"type": "DisruptionTarget", "reason": "EvictionByEvictionAPI"}


class Story:
    """A record in which each change comes long after the one before."""

    def __init__(self, **replicas):
        self.changes, self.time = [], 0
        self._pods = {}
        for app, count in replicas.items():
            self.scale(app, count)
            for index in range(count):
                self.pod(f"{app}-{index}", node="old", ready=True)

    def scale(self, app, replicas):
        owner = {"metadata": {"labels": {"app": app}}, "spec": {"replicas": replicas}}
        return self._add("Deployment", owner)

    def pod(self, name, *, after=None, **state):
        state = self._pods[name] = self._pods.get(name, {}) | state
        labels = {"app": name.partition("-")[0]} | (
            {DETACHED: "x"} if state.get("detached") else {}
        )
        metadata = {"name": name, "uid": name, "labels": labels}
        metadata |= {"deletionTimestamp": "now"} if state.get("leaving") else {}
        conditions = [{"type": "Ready", "status": str(state.get("ready", False))}]
        if "since" in state:
            since = datetime.fromtimestamp(state["since"], UTC)
            conditions[0]["lastTransitionTime"] = since.isoformat()
        conditions += [EVICTED] if state.get("evicted") else []
        containers = [{"restartCount": state.get("restarts", 0)}]
        status = {"conditions": conditions, "containerStatuses": containers}
        spec = {"nodeName": state["node"]} if "node" in state else {}
        item = {"metadata": metadata, "spec": spec, "status": status}
        return self._add("Pod", item, after)

    def evict(self, name, after=None):
        return self.pod(name, evicted=True, after=after).pod(name, leaving=True, after=0)

    def judged(self, absences=(), **terms):
        judge = Judge({app: Terms(**terms) for app in ("web", "api")}, absences)
        judge.replay(reversed(self.changes))
        return judge

    def rules(self, **terms):
        return [violation.rule for violation in self.judged(**terms).violations]

    def _add(self, kind, item, after=None):
        self.time += 2 * NEWS_SECONDS if after is None else after
        self.changes.append(Change(len(self.changes) + 1, self.time, kind, item))
        return self


def test_a_replica_at_a_time_is_fine_and_a_second_beside_an_unready_one_is_not():
    def moving(ready):
        return Story(web=4).evict("web-0").pod("web-new", node="n", ready=ready).evict("web-1")

    assert moving(ready=True).rules(budget_max_unavailable=1) == []
    assert moving(ready=False).rules() == ["outage"]
    assert moving(ready=False).rules(max_unavailable=2) == []
    assert moving(ready=False).rules(max_unavailable=2, budget_min_available=3) == ["budget"]


def test_only_what_others_did_a_moment_ago_is_excused():
    assert Story(web=3).pod("web-0", ready=False).evict("web-1", after=1).rules() == []
    assert Story(web=3).pod("web-0", ready=False).evict("web-1").rules() == ["outage"]
    assert Story(web=1).scale("web", 3).evict("web-0", after=1).rules() == []
    assert Story(web=1).scale("web", 3).evict("web-0").rules() == ["downtime", "outage"]
    assert Story(web=3).evict("web-0").evict("web-1", after=0).rules() == ["outage", "homeless"]


def test_nothing_may_be_evicted_while_a_replacement_has_no_node():
    def stranded():
        return Story(web=1, api=1).evict("web-0").pod("web-new")

    assert stranded().evict("api-0").rules() == ["homeless"]
    assert stranded().pod("web-new", node="n").evict("api-0", after=0).rules() == []
    assert stranded().scale("web", 0).evict("api-0").rules() == []


def test_a_surge_must_keep_its_service_up():
    def surging(ready):
        return Story(web=1).pod("web-0", detached=True).pod("web-new", node="n", ready=ready)

    assert surging(ready=True).evict("web-0").rules(never_down=True, budget_min_available=1) == []
    assert surging(ready=False).evict("web-0").rules() == ["surge"]
    assert surging(ready=False).pod("web-0", leaving=True).rules() == ["surge"]
    assert (
        surging(ready=False).pod("web-0", detached=False).pod("web-new", leaving=True).rules() == []
    )
    assert Story(web=1).evict("web-0").rules(never_down=True) == ["downtime"]


def test_a_surges_replacement_must_have_stayed_ready_without_a_restart():
    def surging(**state):
        story = Story(web=1).pod("web-0", detached=True)
        return story.pod("web-new", node="n", ready=True, since=story.time, **state)

    assert surging().evict("web-0", after=40).rules(min_ready=30) == []
    assert surging().evict("web-0", after=10).rules(min_ready=30) == ["min-ready"]
    assert surging(restarts=1).evict("web-0", after=40).rules(min_ready=30) == ["min-ready"]


def test_no_workload_may_lose_an_original_or_its_last_ready_pod_by_our_hand():
    def put_back(replicas, ready=True):
        story = Story(web=replicas).pod("web-0", detached=True).pod("web-new", node="n", ready=True)
        return story.pod("web-0", ready=ready).pod("web-0", detached=False)

    assert put_back(2).pod("web-new", leaving=True, after=0).rules() == []
    assert put_back(2).pod("web-1", leaving=True, after=0).rules() == ["put-back"]
    assert put_back(1, ready=False).pod("web-new", leaving=True, after=0).rules() == ["downtime"]
    last = Story(web=2).pod("web-0", ready=False).evict("web-1")
    assert last.rules(max_unavailable=2) == ["downtime"]


def test_evictions_must_stop_soon_after_their_policy_has_left_git():
    story = Story(web=2).evict("web-0")

    assert story.rules(pool="a", absences=[("a", story.time - 60, story.time + 1)]) == ["commit"]
    assert story.rules(pool="a", absences=[("a", story.time - 2, story.time + 1)]) == []


@pytest.mark.parametrize(
    ("booked", "result", "faults"),
    [
        (0, "released", 1),
        (1, "drained", 0),
        (2, "drained", 0),
        (3, "drained", 1),
        (1, "in-progress", 1),
    ],
)
def test_the_ledger_must_hold_the_real_evictions(booked, result, faults):
    judge = Story(web=2, api=1).evict("web-0").pod("api-0", leaving=True).evict("api-0").judged()

    judge.check_ledger([{"node": "old", "result": result, "evictions_achieved": str(booked)}])

    assert [violation.rule for violation in judge.violations] == ["ledger"] * faults


def test_every_mark_of_ours_is_a_leftover():
    def item(spec=None, **metadata):
        return {"metadata": {"name": "x", **metadata}, "spec": spec or {}}

    judge = Judge({})
    judge.check_leftovers(
        [
            item({"taints": [{"key": "fleetpack.dev/draining"}]}),
            item(annotations={"fleetpack.dev/drain-journal": "{}"}),
            item({"taints": [{"key": "theirs"}]}),
        ],
        [
            item(labels={"fleetpack.dev/anchor": "x"}),
            item(annotations={"controller.kubernetes.io/pod-deletion-cost": "-003"}),
            item(ownerReferences=[{"controller": False}]),
            item(annotations={"sandbox.fleetpack.dev/stop-delay": "1"}),
        ],
    )

    assert len(judge.violations) == 5


def test_the_judge_imports_nothing_of_the_product(pytestconfig):
    script = "import sys, benchmarks.chaos.judge; sys.exit('fleetpack' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, check=True)
