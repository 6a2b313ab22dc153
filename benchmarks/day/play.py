"""Plays one day on a sandbox, with one way of keeping the pool small."""

import json
import os
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.day import autoscalers
from benchmarks.day.demand import Day, Event, Teams
from benchmarks.day.figures import Figures, add_up
from benchmarks.day.job import Job
from benchmarks.day.record import Record
from fleetpack.sandbox.cluster import Sandbox
from fleetpack.sandbox.machines import is_booting
from fleetpack.support import clock, times

BOOT_SECONDS = 100
PRICES = ",".join(f"{kind.name}={kind.price}" for kind in autoscalers.TYPES)


@dataclass(frozen=True)
class Arm:
    """Who consolidates. With the defaults nobody does, and only empty nodes are removed."""

    options: Mapping[str, str] | None = None  # fleetpack runs, with these on top of `scan`'s
    without: tuple[str, ...] = ()  # of `BUILT_IN_LEVERS`
    karpenter_policy: str = ""
    keep_only_replicas: bool = False


@dataclass(frozen=True)
class Setting:
    day: Day = field(default_factory=Day)
    speed: float = 20
    karpenter: Path | None = None
    cluster_autoscaler: Path | None = None
    # For tests, on a machine of any speed: demand stays at its lowest until the record shows this.
    ends_when: Callable[[Record], bool] | None = None


@dataclass(frozen=True)
class Result:
    figures: Figures
    load: float  # the machine's mean load average, since a busy machine distorts a fast clock
    savings: dict | None  # what `fleetpack savings` says of the day


def play(sandbox: Sandbox, setting: Setting, arm: Arm, folder: Path) -> Result:
    """Leaves the logs, the Git repository and the record in `folder`."""
    events, fast = setting.day.events(), clock.Clock(setting.speed)
    scheduler = "kai-scheduler" if setting.day.fractions else "default-scheduler"
    teams = Teams(sandbox.api, scheduler, arm.keep_only_replicas)
    job = Job(sandbox.kubeconfig, folder, fast, arm.without)
    with clock.use(fast):
        with ExitStack() as running:
            record = Record(sandbox.api)
            running.callback(record.stop)
            running.enter_context(sandbox.booting_nodes(BOOT_SECONDS))
            wanted = _deploy_first_pods(sandbox, teams, record, events)
            sandbox.stop_schedulers()
            try:
                running.enter_context(_autoscaler(sandbox, setting, folder))
                if not setting.day.fractions:  # KAI packs, so it places them alike by itself
                    _bind_first_pods(sandbox, record, setting.day.seed)
            finally:
                sandbox.start_schedulers()
            sandbox.wait_until(
                lambda: sum(pod.ready for pod in record.pods.values()) == wanted,
                "the first pods to be Ready",
                timeout=400,
            )
            sandbox.wait_until(
                lambda: not any(map(is_booting, sandbox.api.list("Node"))), "the nodes to boot"
            )
            if arm.options is not None:
                sandbox.fleet.add_namespace("fleetpack")
                job.commit_policy(PRICES, arm.options)
                running.enter_context(job.watching())
                kind = "GpuConsolidationPolicy"
                sandbox.wait_until(lambda: sandbox.api.list(kind), "a first pass", timeout=200)
            if arm.karpenter_policy:
                autoscalers.set_consolidation_policy(sandbox, arm.karpenter_policy)
            start, since = clock.monotonic(), times.timestamp(times.now())
            seconds = setting.day.seconds / (2 if setting.ends_when else 1)
            load = _pass_the_day(teams, record, events, start, seconds)
            if setting.ends_when:
                sandbox.wait_until(lambda: setting.ends_when(record), "the day's end", timeout=200)
            end, until = clock.monotonic(), times.timestamp(times.now())
        savings = None if arm.options is None else job.savings(since, until)
    changes = [change for change in record.changes if change.at <= end]
    trace = {"start": start, "end": end, "since": since, "changes": changes}
    (folder / "record.json").write_text(json.dumps(trace))
    return Result(add_up(changes, start, end), load, savings)


def _deploy_first_pods(sandbox: Sandbox, teams: Teams, record: Record, events: list[Event]) -> int:
    """Return their number once all wait for a node, so that every arm starts from one purchase."""
    first = [event for event in events if event.at == 0]
    for event in first:
        teams.do(event)
    wanted = sum(event.replicas for event in first)
    sandbox.wait_until(lambda: len(record.pods) == wanted, "the first pods", timeout=200)
    sandbox.wait_until(
        lambda: all(pod["status"].get("conditions") for pod in sandbox.api.list("Pod", "default")),
        "the scheduler to find no node",
        timeout=200,
    )
    return wanted


def _bind_first_pods(sandbox: Sandbox, record: Record, seed: int) -> None:
    """Spread the first pods over the first nodes, the largest first, alike in every arm.

    Left to kube-scheduler's chance, some would find no room and get further nodes. That alone
    changes the cost of a day by a tenth of what consolidation saves.
    """
    pods = sorted(record.pods.items(), key=lambda item: item[1].app)
    random.Random(seed).shuffle(pods)
    requested = sum(pod.gpus for _, pod in pods)

    def nodes_for_all() -> list[tuple[str, int]] | None:
        nodes = sorted(record.nodes.items(), key=lambda item: item[1].gpus)
        enough = sum(node.gpus for _, node in nodes) >= requested
        return [(name, node.gpus) for name, node in nodes] if enough else None

    free = dict(sandbox.wait_until(nodes_for_all, "the first nodes", timeout=200))
    replicas = Counter[tuple[str, str]]()
    for name, pod in sorted(pods, key=lambda item: -item[1].gpus):
        fitting = [node for node in free if free[node] >= pod.gpus]
        home = min(fitting, key=lambda node: (replicas[node, pod.app], -free[node]))
        free[home] -= pod.gpus
        replicas[home, pod.app] += 1
        binding = {"metadata": {"name": name}, "target": {"name": home}}
        sandbox.api.request("POST", sandbox.api.path("Pod", name, "default", "binding"), binding)


def _autoscaler(sandbox: Sandbox, setting: Setting, folder: Path) -> AbstractContextManager[None]:
    if setting.karpenter:
        return autoscalers.karpenter(sandbox, setting.karpenter, folder, setting.speed)
    if setting.cluster_autoscaler:
        return autoscalers.cluster_autoscaler(sandbox, setting.cluster_autoscaler, folder)
    return sandbox.autoscaling(autoscalers.TYPES)


def _pass_the_day(
    teams: Teams, record: Record, events: list[Event], start: float, seconds: float
) -> float:
    """Carry out each event at its time, and return the mean load."""

    def sleep_until(at: float) -> None:
        time.sleep(max(0, clock.real_seconds(start + at - clock.monotonic())))

    loads = []
    for event in (event for event in events if 0 < event.at < seconds):
        sleep_until(event.at)
        if event.verb in ("retire", "end-job"):
            record.note("Retired", event.name)
        teams.do(event)
        loads.append(os.getloadavg()[0])
    sleep_until(seconds)
    return statistics.fmean(loads)
