"""What real controllers and real admission write is read as the pure tests assume."""

import yaml

from fleetpack.sandbox.kubelet import NEVER_READY
from fleetpack.sandbox.waiting import wait_until
from tests.support.commands import run
from tests.support.objects import evicting_policy

EXPECTED = {
    "degraded": "WorkloadDegraded",
    "ordered": "WorkloadDegraded",
    "paused": "Rollout",
    "rolling": "Rollout",
    "pinned": "PinnedPod",
    "updated": "TemplateDiffers",
    "capped": "ResourceQuota",
    "queued": "QueueQuota",
    "protected": "OptedOut",
}
NEW_IMAGE = {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "app:2"}]}}}}


def test_each_owner_that_would_not_replace_its_pod_keeps_its_node(cluster, tmp_path):
    api, fleet = cluster.api, cluster.fleet
    fleet.add_node("elsewhere", gpus=4, pool="b")
    for name in ("busy", "healthy", *EXPECTED):
        fleet.add_node(name, gpus=4 if name == "busy" else 1, pool="a")
    fleet.add_pod("resident", "busy", gpus=3)
    share = {"fraction": "0.1"}
    fleet.add_deployment("healthy", ["healthy"], **share)
    fleet.add_deployment("degraded", ["degraded"], **share)
    fleet.add_stateful_set("ordered", ["elsewhere", "ordered"], **share)
    fleet.add_deployment("paused", ["paused"], **share)
    fleet.add_deployment("rolling", ["rolling"], **share)
    fleet.add_deployment("pinned", ["pinned"], spec={"nodeName": "pinned"}, **share)
    by_hand = {"updateStrategy": {"type": "OnDelete"}}
    fleet.add_stateful_set("updated", ["updated"], owner_spec=by_hand, **share)
    fleet.add_deployment("capped", ["capped"], namespace="capped", **share)
    fleet.add_deployment("protected", ["protected"], namespace="protected", **share)
    cluster.set_queue("small", gpu_quota=0.05)
    fleet.add_deployment("queued", ["queued"], labels={"kai.scheduler/queue": "small"}, **share)

    cluster.stop_schedulers()
    cluster.kubelet.treat_new_pods({NEVER_READY: "true"})
    api.patch("Deployment", "degraded", {"spec": {"replicas": 2}}, "default")
    api.patch("Deployment", "paused", {"spec": {"paused": True}}, "default")
    api.patch("Deployment", "rolling", NEW_IMAGE, "default")
    api.patch("StatefulSet", "updated", NEW_IMAGE, "default")
    api.delete("Pod", "ordered-0", "default")
    cluster.kubectl("create", "quota", "cap", "--hard=pods=1", "-n", "capped")
    cluster.kubectl("annotate", "namespace", "protected", "fleetpack.dev/do-not-disrupt=true")
    (tmp_path / "policy.yaml").write_text(
        yaml.safe_dump(evicting_policy(options={"surge": "needed"}))
    )

    def plan(*source):
        (pool,) = run("plan", tmp_path / "policy.yaml", *source, "-o", "json").json()[
            "consolidations"
        ]
        reasons = {kept["node"]: kept["reason"] for kept in pool["kept"] if kept["node"] != "busy"}
        moves = {d["node"]: d["moves"][0]["method"] for d in pool["drains"] + pool["later"]}
        return reasons, moves, pool["warnings"]

    expected = (EXPECTED, {"healthy": "surge"}, [])
    wait_until(lambda: plan()[0] == EXPECTED, "the controllers to report", timeout=30)
    assert plan() == expected
    saved = tmp_path / "snapshot.json"
    saved.write_text(run("snapshot").stdout)
    assert plan("--snapshot", saved) == expected


def test_a_queue_at_its_quota_lets_a_pod_move_until_another_waits_for_that_quota(cluster, tmp_path):
    fleet, team = cluster.fleet, {"labels": {"kai.scheduler/queue": "team"}}
    cluster.set_queue("team", gpu_quota=1)
    for name, share in (("small", "0.25"), ("large", "0.75")):
        fleet.add_node(name, gpus=1, pool="a")
        fleet.add_deployment(name, [name], fraction=share, **team)
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(evicting_policy()))

    def plan():
        return run("plan", tmp_path / "policy.yaml", "-o", "json").json()["consolidations"][0]

    assert [drain["node"] for drain in plan()["drains"]] == ["small"]
    rival = {"kai.scheduler/preemptibility": "non-preemptible", **team["labels"]}
    fleet.add_pod("rival", fraction="0.25", labels=rival)

    def verdict():
        conditions = cluster.api.get("Pod", "rival", "default")["status"].get("conditions", ())
        return " ".join(condition.get("message", "") for condition in conditions)

    wait_until(lambda: "over quota" in verdict(), "KAI to refuse the rival")
    (stays,) = (kept for kept in plan()["kept"] if kept["node"] == "small")
    assert (stays["reason"], "default/rival" in stays["message"]) == ("QueueQuota", True)
