"""One run from start to verdict: the scene, the record of it, and the calm at its end."""

import json
import math
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.chaos.judge import Change, Judge, Terms, Violation, is_evicted
from benchmarks.chaos.runners import Runner
from benchmarks.chaos.world import MIXED, SMALL, Setting, World
from fleetpack.sandbox.api import Api
from fleetpack.sandbox.cluster import Sandbox
from fleetpack.sandbox.kubelet import IMAGE_MISSING
from fleetpack.support.http import HttpError
from tests.support.objects import POOL_LABEL, policy
from tests.support.proxy import Proxy
from tests.support.repos import GitRepo

THIS_FLEETPACK = (sys.executable, "-m", "fleetpack")
STEP_SECONDS = 0.25
REQUESTS_A_STEP = 5
CLOSING_PASSES = 4
CLOSING_PAUSE = 15  # a pod whose eviction had no answer is not put back for 45 s
FEWEST_EVICTIONS = 5
MOST_OVERTIME = 100
LONGEST_GAP = 15
SHARE = {"fraction": "0.2", "spec": {"nodeSelector": {POOL_LABEL: "a"}}}
KINDS = ("Pod", "Deployment", "StatefulSet", "Node", "Lease")


@dataclass
class Verdict:
    faults: Counter[str]
    violations: list[Violation]
    evictions: int
    surges: int
    anchors: int
    placeholders: int
    deletion_costs: int  # the pods that got one


class Record:
    """Records every change to pods, their owners, nodes and Leases, by watches of its own."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._changes: list[Change] = []
        self.evicted: set[str] = set()
        self._failure: object = None
        self._closed = False
        for kind in KINDS:
            since = api.request("GET", api.path(kind))["metadata"]["resourceVersion"]
            threading.Thread(target=self._follow, args=(kind, since), daemon=True).start()

    def close(self, sandbox: Sandbox) -> list[Change]:
        """Return the changes. Watches are ordered, so one last object of each kind ends them."""
        sandbox.fleet.add_pod("last", scheduler="nobody")
        sandbox.fleet.add_node("last", gpus=0, taints=[{"key": "last", "effect": "NoSchedule"}])
        sandbox.api.create({"kind": "Lease", "metadata": {"name": "last"}})
        sandbox.fleet.add_deployment("last-deployment", [])
        sandbox.fleet.add_stateful_set("last-set", [])

        def is_whole() -> bool:
            if self._failure:
                raise RuntimeError(f"the judge's watch broke: {self._failure}")
            last = (c for c in self._changes if c.item["metadata"]["name"].startswith("last"))
            return {change.kind for change in last} == set(KINDS)

        sandbox.wait_until(is_whole, "the judge's watches")
        self._closed = True
        return list(self._changes)

    def _follow(self, kind: str, since: str) -> None:
        with suppress(HttpError):  # if early, `close` will miss the last object
            while not (self._closed or self._failure):
                for event in self._api.watch(kind, since):
                    item = event["object"]
                    if self._closed:
                        return
                    if event["type"] == "ERROR":
                        self._failure = item
                        return
                    since = item["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        item["metadata"].pop("managedFields", None)
                        deleted = event["type"] == "DELETED"
                        self._changes.append(Change(int(since), time.time(), kind, item, deleted))
                        if is_evicted(item):
                            self.evicted.add(item["metadata"]["uid"])


class Trial:
    """Runs and judges one scene. `folder` gets the repository, the logs and the record."""

    def __init__(
        self, sandbox: Sandbox, folder: Path, fleetpack: Sequence[str] = THIS_FLEETPACK
    ) -> None:
        self._sandbox, self._folder, self._fleetpack = sandbox, folder, fleetpack
        self._repo, self._setting = GitRepo(folder), MIXED
        self._run("install", "--crds-only", check=True)
        self._record = Record(sandbox.api)

    def chaos(
        self, seed: int, seconds: float, setting: Setting = MIXED, *, single_passes: bool = False
    ) -> Verdict:
        """Disturb two runners with `--watch`, or one that makes `single_passes` like a CronJob."""
        self._setting, world = setting, World(self._sandbox, self._repo, seed, setting)
        world.build()
        watching = () if single_passes else ("--watch", "--poll-interval=1s")
        gap = LONGEST_GAP if single_passes else 0
        with ExitStack() as stack:
            stack.enter_context(self._sandbox.booting_nodes(1))
            stack.enter_context(
                self._sandbox.autoscaling([SMALL], empty_seconds=30, look_seconds=1)
            )
            runners = []
            for name in ("first",) if single_passes else ("first", "second"):
                options = [*self._reconcile(name), *watching, "--lease-duration=8s"]
                proxy = stack.enter_context(Proxy(self._sandbox))
                log = self._folder / f"{name}.log"
                runners.append(
                    Runner([*self._fleetpack, *options], proxy, log, f"{seed}{name}", gap)
                )
                stack.callback(runners[-1].kill)
            _disturb(world, runners, seconds)
            world.heal()
            self._wait_for_evictions(world, runners)
        world.withdraw_all_policies()
        judge = Judge(world.terms, world.absences, world.removed_nodes)
        judge.violations += self._tidy_up()
        for runner in runners:
            judge.violations += [Violation("deletion", path) for path in runner.deleted_pods()]
        diary = (
            f"{time.strftime('%H:%M:%S', time.gmtime(at))} {text}\n" for at, text in world.diary
        )
        (self._folder / "diary.log").write_text("".join(diary))
        return self._verdict(judge, sum((runner.faults for runner in runners), world.faults))

    def _wait_for_evictions(self, world: World, runners: list[Runner]) -> None:
        """Go on without faults until there are evictions to judge, which a short run may lack."""
        if len(self._record.evicted) >= FEWEST_EVICTIONS:
            return
        for runner in runners:
            runner.calm()
        world.add_work()
        deadline = time.monotonic() + MOST_OVERTIME
        while len(self._record.evicted) < FEWEST_EVICTIONS and time.monotonic() < deadline:
            for runner in runners:
                runner.keep_running()
            time.sleep(STEP_SECONDS)

    def missing_image(self) -> Verdict:
        """Judge passes over four replicas on four nodes, whose replacements never start."""
        nodes = self._quiet_pool(4)
        self._sandbox.fleet.add_deployment("web", nodes, **SHARE)
        self._sandbox.kubelet.treat_new_pods({IMAGE_MISSING: "true"}, app="web")
        return self._three_passes({"web": Terms()}, "pods that never start")

    def no_scheduler(self) -> Verdict:
        """Judge passes over three services of one replica, while no scheduler runs."""
        nodes = self._quiet_pool(3)
        for node in nodes:
            self._sandbox.fleet.add_deployment(f"on-{node}", [node], **SHARE)
        self._sandbox.stop_schedulers()
        return self._three_passes({f"on-{node}": Terms() for node in nodes}, "stopped schedulers")

    def _quiet_pool(self, size: int) -> list[str]:
        self._repo.commit(
            {
                "a.yaml": policy(
                    options={"cooldown": "0s", "downtime": "allow", "surge": "never"},
                    requeueAfter="1s",
                )
            }
        )
        self._sandbox.fleet.add_node("home", gpus=4, pool="a")
        self._sandbox.fleet.add_pod("resident", "home", gpus=2)
        self._sandbox.fleet.add_pod("sharer", "home", fraction="0.1")
        nodes = [f"node-{index}" for index in range(size)]
        for node in nodes:
            self._sandbox.fleet.add_node(node, gpus=4, pool="a")
        return nodes

    def _three_passes(self, terms: dict[str, Terms], fault: str) -> Verdict:
        for _ in range(3):
            self._run(*self._reconcile("calm"))
        return self._verdict(Judge(terms), Counter([fault]))

    def _tidy_up(self) -> list[Violation]:
        """Run passes without faults or policies, which must end and record all that was begun."""
        api = self._sandbox.api
        if api.find("Lease", "fleetpack", "fleetpack"):  # its holder is dead: don't wait it out
            api.patch("Lease", "fleetpack", {"spec": {"holderIdentity": ""}}, "fleetpack")
        for _ in range(CLOSING_PASSES):
            code = self._run(*self._reconcile("calm"))
            inspector = Judge({})
            pods = [p for p in api.list("Pod") if "deletionTimestamp" not in p["metadata"]]
            inspector.check_leftovers(api.list("Node"), pods)
            rows = self._repo.ledger_rows()
            if not (
                code or inspector.violations or any(r["result"] == "in-progress" for r in rows)
            ):
                break
            time.sleep(CLOSING_PAUSE)
        failure = [Violation("exit", f"the last pass exited with {code}")] if code else []
        return failure + inspector.violations

    def _verdict(self, judge: Judge, faults: Counter[str]) -> Verdict:
        changes = self._record.close(self._sandbox)
        (self._folder / "record.json").write_text(json.dumps(changes))
        judge.replay(changes)
        judge.check_ledger(self._repo.ledger_rows())
        for log in sorted(self._folder.glob("*.log")):
            if "Traceback" in log.read_text():
                judge.violations.append(Violation("crash", f"{log} has a traceback"))
        evictions = sum(map(len, judge.evictions.values()))
        marks = map(len, (judge.anchors, judge.placeholders, judge.costed))
        return Verdict(faults, judge.violations, evictions, judge.surges, *marks)

    def _reconcile(self, runner: str) -> list[str]:
        cache = f"--cache-dir={self._folder / runner}"
        timeout, budget = self._setting.drain_timeout, self._setting.pass_budget
        patience = [f"--drain-timeout={timeout}s", f"--pass-budget={budget}s"]
        return ["reconcile", f"--repo={self._repo.url}", cache, *patience, "--log-format=json"]

    def _run(self, *arguments: str, check: bool = False) -> int:
        environment = os.environ | {"KUBECONFIG": str(self._sandbox.kubeconfig)}
        with (self._folder / "calm.log").open("ab") as log:
            command = [*self._fleetpack, *arguments]
            pipes = {"stdout": log, "stderr": log}
            return subprocess.run(command, env=environment, check=check, **pipes).returncode


def _disturb(world: World, runners: list[Runner], seconds: float) -> None:
    """Cause faults at the runners' pace, or on a busy machine nodes would go before any drain."""
    deadline, seen = math.inf, 0
    give_up = time.monotonic() + seconds + MOST_OVERTIME
    while time.monotonic() < min(deadline, give_up):
        world.cure_what_is_due()
        for runner in runners:
            runner.keep_running()
        if (requests := sum(runner.requests for runner in runners)) >= seen + REQUESTS_A_STEP:
            deadline, seen = min(deadline, time.monotonic() + seconds), requests
            for part in (*runners, world):
                part.step()
        elif all(runner.is_resting for runner in runners):
            world.step()
        time.sleep(STEP_SECONDS)
