"""A small fleet that keeps falling into fragments, and all that happens to it meanwhile."""

import heapq
import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count

from benchmarks.chaos.judge import DETACHED, Terms
from fleetpack.sandbox import kubelet
from fleetpack.sandbox.autoscaler import INSTANCE_TYPE, InstanceType
from fleetpack.sandbox.cluster import Sandbox
from fleetpack.sandbox.errors import ApiError
from tests.support.objects import POOL_LABEL, policy
from tests.support.repos import GitRepo

BATCH_STEPS = 120  # then it goes, packed or not
AILMENTS = (
    {kubelet.NEVER_READY: "true"},
    {kubelet.IMAGE_MISSING: "true"},
    {kubelet.CRASHING: "true"},
    {kubelet.FLAPS_EVERY: "1.5"},
    {kubelet.RESTARTS_EVERY: "1.5"},
)
CARD = {"nvidia.com/gpu.product": "NVIDIA-L4"}
SMALL = InstanceType("small", 5, 5, CARD | {POOL_LABEL: "swapping"})
PAUSE = {"kind": "ConfigMap", "metadata": {"name": "fleetpack-pause", "namespace": "fleetpack"}}


@dataclass(frozen=True)
class Pool:
    name: str
    shape: dict
    options: dict[str, str]

    @property
    def swaps(self) -> bool:
        """Return whether the pool's last node is swapped, for want of a large node to pack onto."""
        return "replace-nodes" in self.options

    @property
    def terms(self) -> Terms:
        """Return what the docs promise under these options."""
        return Terms(
            pool=self.name,
            max_unavailable=int(self.options.get("max-unavailable", 1)),
            never_down=self.options.get("downtime") != "allow",
            min_ready=float(self.options.get("min-ready", "30s").removesuffix("s")),
        )


@dataclass(frozen=True)
class Setting:
    """The pools of a run, and a pace that leaves their moves a chance to finish."""

    pools: tuple[Pool, ...]
    activity: float  # the chance that something happens to the fleet in a step
    drain_timeout: int
    pass_budget: int


_ALWAYS = {"max-nodes": "100%", "cooldown": "0s"}
_WHOLE = {"whole-gpu-nodes": "true"}
_SHARE, _ON_KAI = {"fraction": "0.1"}, {"gpus": 1, "scheduler": "kai-scheduler"}
_QUICK = {"min-ready": "2s"}
_SWAPPING = {"replace-nodes": "true", "cost-per-hour": "large=16,small=5"}
_EVICTING = {"downtime": "allow", "surge": "never"}

# These policies say only which nodes to drain, and how many at once. How pods move is the default.
DEFAULTS = Setting(
    (
        Pool("shares", _SHARE, {}),
        Pool("wide", _SHARE, {"parallel": "4"}),
        Pool("kai", _ON_KAI, _WHOLE | {"parallel": "4"}),
        Pool("whole", {"gpus": 1}, _WHOLE | {"parallel": "4"}),
    ),
    activity=0.15,
    drain_timeout=40,
    pass_budget=60,
)
# Every way of moving, with a short `min-ready`, which gives many more moves in the same time.
MIXED = Setting(
    (
        Pool("plain", _SHARE, _QUICK | _EVICTING | {"steer": "false", "strategy": "first-fit"}),
        Pool("swapping", {"gpus": 1}, _WHOLE | _QUICK | _SWAPPING),
        Pool("careful", _ON_KAI, _WHOLE | _QUICK | {"parallel": "3"}),
        Pool(
            "whole",
            {"gpus": 1},
            _WHOLE | _EVICTING | {"min-ready": "0s", "parallel": "4", "max-unavailable": "2"},
        ),
        Pool(
            "surging",
            {"gpus": 1, "scheduler": "most-allocated-scheduler"},
            _WHOLE
            | _QUICK
            | {
                "kube-scheduler-scoring": "most-allocated",
                "close-empty-nodes": "true",
                "steer": "false",
                "surge": "always",
                "parallel": "2",
            },
        ),
    ),
    activity=1,
    drain_timeout=8,
    pass_budget=12,
)


@dataclass
class Batch:
    """Nodes that came together, and the workloads that started on them."""

    pool: Pool
    nodes: list[str]
    added: int
    apps: list[str] = field(default_factory=list)


class World:
    def __init__(self, sandbox: Sandbox, repo: GitRepo, seed: int, setting: Setting) -> None:
        self._pools, self._activity = setting.pools, setting.activity
        self._sandbox, self._repo = sandbox, repo
        self._api, self._fleet = sandbox.api, sandbox.fleet
        self._random = random.Random(seed)
        self._serial = count(1)
        self._steps = 0
        self._batches: list[Batch] = []
        self._cures: list[tuple[float, int, Callable[[], object]]] = []
        self._troubled: set[str] = set()
        self.terms: dict[str, Terms] = {}
        self.absences: list[tuple[str, float, float]] = []
        self.removed_nodes: set[str] = set()
        self.faults: Counter[str] = Counter()
        self.diary: list[tuple[float, str]] = []

    def build(self) -> None:
        self._repo.commit({f"{pool.name}.yaml": _policy(pool) for pool in self._pools})
        for pool in self._pools:
            if pool.swaps:
                self._add_batch(pool)
                continue
            home = f"{pool.name}-home"
            self._fleet.add_node(home, gpus=64, pool=pool.name)
            self._fleet.add_pod(f"{pool.name}-resident", home, gpus=24)
            if "steer" not in pool.options and "gpus" in pool.shape:
                # Without an anchor, either scheduler would rather open this empty node.
                self._fleet.add_node(f"{pool.name}-decoy", gpus=2, pool=pool.name, cpu="64")
            self._add_batch(pool)

    def cure_what_is_due(self) -> None:
        while self._cures and self._cures[0][0] <= time.monotonic():
            heapq.heappop(self._cures)[2]()

    def step(self) -> None:
        if self._random.random() >= self._activity:
            return
        self._steps += 1
        weights = {
            self._renew: 20,
            self._scale: 2,
            self._roll: 1.5,
            self._afflict_new_pods: 1.5,
            self._afflict_a_pod: 1,
            self._stop_schedulers: 0.25,
            self._remove_emptied_node: 4,
            self._remove_any_node: 0.3,
            self._pause_in_mid_surge: 0.8,
            self._withdraw_policy: 0.2,
            self._commit_nonsense: 0.1,
            self._commit_a_note: 0.3,
        }
        [act] = self._random.choices(list(weights), list(weights.values()))
        act()

    def heal(self) -> None:
        while self._cures:
            heapq.heappop(self._cures)[2]()

    def add_work(self) -> None:
        for pool in self._pools:
            self._add_batch(pool)

    def withdraw_all_policies(self) -> None:
        gone = dict.fromkeys(f"{pool.name}.yaml" for pool in self._pools)
        self._repo.commit(gone | {"other.yaml": policy("other", pool="none")})

    def _renew(self) -> None:
        """Replace a batch that has been packed, or that has had its time."""
        batch = self._random.choice(self._batches)
        is_old = self._steps > batch.added + BATCH_STEPS
        if is_old or not any(map(self._is_used, batch.nodes)):
            self._add_batch(batch.pool)
            self._batches.remove(batch)
            # Its last moves are still under way.
            self._trouble(batch.nodes[0], (2, 10), lambda: self._retire(batch))

    def _add_batch(self, pool: Pool) -> None:
        batch = Batch(pool, [f"{pool.name}-{next(self._serial)}" for _ in range(2)], self._steps)
        for node in batch.nodes:
            labels = CARD | {INSTANCE_TYPE: "large"} if pool.swaps else {}
            self._fleet.add_node(node, gpus=16, labels=labels)
        for replicas in (1, self._random.randint(2, 4)):
            batch.apps.append(
                self._add_workload(pool, self._random.choices(batch.nodes, k=replicas))
            )
        # They join the pool only now, so that nothing is moved while it is half made.
        for node in batch.nodes:
            self._api.patch("Node", node, {"metadata": {"labels": {POOL_LABEL: pool.name}}})
        self._batches.append(batch)
        self._note(f"added {batch.nodes} with {batch.apps}")

    def _add_workload(self, pool: Pool, places: list[str]) -> str:
        app, dice = f"app{next(self._serial)}", self._random
        terms = pool.terms
        delays = {
            kubelet.READY_DELAY: dice.choice(["0", "0.3", "1.5"]),
            kubelet.STOP_DELAY: dice.choice(["0", "0", "0", "1", "1", "14"]),
        }
        is_stateful = len(places) > 1 and dice.random() < 0.2
        add = self._fleet.add_stateful_set if is_stateful else self._fleet.add_deployment
        # Some pods take longer to stop than any drain's time-out.
        spec = {"nodeSelector": {POOL_LABEL: pool.name}, "terminationGracePeriodSeconds": 600}
        add(app, places, annotations=delays, spec=spec, **pool.shape)
        if (roll := dice.random()) < 0.25:
            terms = replace(terms, budget_max_unavailable=1)
            self._fleet.add_pdb(app, max_unavailable=1)
        elif roll < 0.5:
            terms = replace(terms, budget_min_available=max(len(places) - 1, 1))
            self._fleet.add_pdb(app, min_available=terms.budget_min_available)
        self.terms[app] = terms
        return app

    def _retire(self, batch: Batch) -> None:
        for app in batch.apps:
            self._api.delete(self._kind_of(app), app)
            with suppress(ApiError):
                self._api.delete("PodDisruptionBudget", app)
        for node in batch.nodes:
            self._remove(node)
        self._note(f"deleted {batch.apps}", "deleted workloads")

    def _scale(self) -> None:
        app, replicas = self._any_app(), self._random.choice([0, 1, 1, 2, 3, 4])
        self._api.patch(self._kind_of(app), app, {"spec": {"replicas": replicas}})
        self._note(f"scaled {app} to {replicas}", "scalings")

    def _roll(self) -> None:
        app = self._any_app()
        template = {"metadata": {"annotations": {"revision": str(next(self._serial))}}}
        self._api.patch(self._kind_of(app), app, {"spec": {"template": template}})
        self._note(f"rolled {app}", "rollouts")

    def _afflict_new_pods(self) -> None:
        app, ailment = self._any_app(), self._random.choice(AILMENTS)
        treat = self._sandbox.kubelet.treat_new_pods
        if self._trouble(app, (3, 25), lambda: treat({}, app=app)):
            treat(ailment, app=app)
            self._note(f"new pods of {app} get {ailment}", "pods that flap or never start")

    def _afflict_a_pod(self) -> None:
        if not (pods := self._fleet.pods(self._any_app())):
            return
        name = self._random.choice(pods)["metadata"]["name"]

        def annotate(value: str | None) -> None:
            with suppress(ApiError):  # it has gone
                patch = {"metadata": {"annotations": {kubelet.NEVER_READY: value}}}
                self._api.patch("Pod", name, patch)

        if self._trouble(name, (4, 15), lambda: annotate(None)):
            annotate("true")
            self._note(f"{name} is unready", "pods that fail")

    def _stop_schedulers(self) -> None:
        if self._trouble("the schedulers", (2, 12), self._sandbox.start_schedulers):
            self._sandbox.stop_schedulers()
            self._note("stopped the schedulers", "stopped schedulers")

    def _pause_in_mid_surge(self) -> None:
        def resume() -> None:
            self._api.delete("ConfigMap", "fleetpack-pause", "fleetpack")

        if self._api.list("Pod", labels=DETACHED) and self._trouble("the pause", (2, 6), resume):
            self._api.create(PAUSE)
            self._note("paused", "pauses in mid-surge")

    def _remove_emptied_node(self) -> None:
        """Remove an empty node as an autoscaler does, without waiting for the end of its drain."""
        emptied = [node for node in self._nodes() if not self._is_used(node)]
        if emptied:
            self._remove(self._random.choice(emptied))

    def _remove_any_node(self) -> None:
        if nodes := self._nodes():
            closed = [node for node in nodes if self._api.get("Node", node)["spec"].get("taints")]
            self._remove(self._random.choice(closed or nodes))

    def _remove(self, node: str) -> None:
        if node not in self.removed_nodes:
            self.removed_nodes.add(node)
            self._fleet.remove_node(node)
            self._note(f"deleted {node}", "deleted nodes")

    def _withdraw_policy(self) -> None:
        pool = self._random.choice(self._pools)
        path = f"{pool.name}.yaml"

        def restore() -> None:
            self.absences.append((pool.name, since, time.time()))
            self._repo.commit({path: _policy(pool)})

        if self._trouble("the policies", (5, 30), restore):
            self._repo.commit({path: None})
            since = time.time()
            self._note(f"removed {path}", "commits")

    def _commit_nonsense(self) -> None:
        if self._trouble("the manifests", (1, 4), lambda: self._repo.commit({"bad.yaml": None})):
            self._repo.commit({"bad.yaml": "kind: ["})
            self._note("committed an invalid manifest", "commits")

    def _commit_a_note(self) -> None:
        self._repo.commit({"notes.txt": str(next(self._serial))})
        self._note("committed a note", "commits")

    def _trouble(self, what: str, seconds: tuple[int, int], cure: Callable[[], object]) -> bool:
        """Schedule the end of a fault, or return False if `what` has a fault already."""
        if what in self._troubled:
            return False
        self._troubled.add(what)

        def end() -> None:
            self._troubled.remove(what)
            cure()
            self._note(f"cured {what}")

        due = time.monotonic() + self._random.uniform(*seconds)
        heapq.heappush(self._cures, (due, next(self._serial), end))
        return True

    def _nodes(self) -> list[str]:
        nodes = (node for batch in self._batches for node in batch.nodes)
        return [node for node in nodes if node not in self.removed_nodes]

    def _is_used(self, node: str) -> bool:
        return any(pod["metadata"]["namespace"] == "default" for pod in self._fleet.pods_on(node))

    def _any_app(self) -> str:
        return self._random.choice([app for batch in self._batches for app in batch.apps])

    def _kind_of(self, app: str) -> str:
        return "Deployment" if self._api.find("Deployment", app) else "StatefulSet"

    def _note(self, text: str, fault: str = "") -> None:
        self.diary.append((time.time(), text))
        if fault:
            self.faults[fault] += 1


def _policy(pool: Pool) -> dict:
    return policy(pool.name, pool=pool.name, options=_ALWAYS | pool.options, requeueAfter="1s")
