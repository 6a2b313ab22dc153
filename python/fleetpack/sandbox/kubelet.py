"""A stand-in for every node's kubelet. It runs nothing: it only reports as a kubelet would."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from fleetpack.sandbox.api import Api, Json
from fleetpack.sandbox.mirror import Mirror
from fleetpack.sandbox.stand_in import StandIn
from fleetpack.support import clock, times

START_DELAY = "sandbox.fleetpack.dev/start-delay"
"""Seconds from being bound to being Running."""
READY_DELAY = "sandbox.fleetpack.dev/ready-delay"
"""Seconds from being Running to being Ready."""
NEVER_READY = "sandbox.fleetpack.dev/never-ready"
"""While this is `"true"`, the pod is Running but not Ready."""
IMAGE_MISSING = "sandbox.fleetpack.dev/image-missing"
"""While this is `"true"`, a pod that has not started stays in `ImagePullBackOff`."""
CRASHING = "sandbox.fleetpack.dev/crashing"
"""While this is `"true"`, the pod is in `CrashLoopBackOff`."""
FLAPS_EVERY = "sandbox.fleetpack.dev/flaps-every"
"""The pod is Ready for so many seconds, then unready for as long, and so on."""
RESTARTS_EVERY = "sandbox.fleetpack.dev/restarts-every"
"""The same, but each spell of being unready is a restart."""
STOP_DELAY = "sandbox.fleetpack.dev/stop-delay"
"""Seconds from being deleted to being gone, whatever the grace period."""
START_TROUBLES = (
    START_DELAY,
    READY_DELAY,
    NEVER_READY,
    IMAGE_MISSING,
    CRASHING,
    FLAPS_EVERY,
    RESTARTS_EVERY,
)


class Stage(Enum):
    BOUND = auto()
    PULL_FAILING = auto()
    CRASHING = auto()
    UNREADY = auto()
    READY = auto()


_WAITING_REASONS = {Stage.PULL_FAILING: "ImagePullBackOff", Stage.CRASHING: "CrashLoopBackOff"}
# Tells our own reports from a status that a test has set, which is left alone.
_NOT_READY = "SandboxHoldsBack"


class _Treatment(NamedTuple):
    annotations: Mapping[str, str]
    spared: frozenset[str]


class Kubelet(StandIn):
    def __init__(self, api: Api, pods: Mirror) -> None:
        super().__init__(threads=3)
        self._api = api
        self._pods = pods
        self._since: dict[str, float] = {}
        self._treatments: dict[str | None, _Treatment] = {}
        pods.listen(self._on_pod)

    def treat_new_pods(self, annotations: Mapping[str, str], *, app: str | None = None) -> None:
        """Pods made from now on act as if they had `annotations`, though no template changes.

        `app` narrows that to the pods with this `app` label. `{}` ends it, and heals them.
        """
        selector = f"app={app}" if app else ""
        existing = self._api.list("Pod", labels=selector) if annotations else []
        spared = frozenset(pod["metadata"]["uid"] for pod in existing)
        self._treatments[app] = _Treatment(dict(annotations), spared)
        for pod in self._pods.all():
            if pod["spec"].get("nodeName") and app in (None, _app_of(pod)):
                self.enqueue(pod["metadata"]["uid"])

    def reset(self) -> None:
        self._treatments = {}

    def work(self, key: str) -> None:
        pod = self._pods.get(key)
        if pod is None:
            return
        if _is_terminating(pod):
            self._finish(pod)
        elif pod["status"]["phase"] in ("Pending", "Running"):
            stage = self._due_stage(pod)
            if stage not in (Stage.BOUND, _reported_stage(pod)):
                self._report(pod, stage)

    def _on_pod(self, before: Json | None, pod: Json | None) -> None:
        if pod is None:
            self._since.pop(before["metadata"]["uid"] if before else "", None)
        elif pod["spec"].get("nodeName"):
            uid = pod["metadata"]["uid"]
            if uid not in self._since or (before and _epoch(before) != _epoch(pod)):
                self._since[uid] = clock.monotonic()
            self.enqueue(uid)

    def _finish(self, pod: Json) -> None:
        metadata = pod["metadata"]
        if metadata.get("deletionGracePeriodSeconds"):
            is_due = self._has_waited(pod, STOP_DELAY)
        else:
            # A deletion is two writes: the grace period becomes 0, and then the pod goes. An API
            # server that dies between them leaves the pod until someone asks again.
            is_due = not metadata.get("finalizers")
        if is_due:
            self._api.delete_pod(pod, grace=0)

    def _due_stage(self, pod: Json) -> Stage:
        settings = self._settings(pod)
        is_starting = pod["status"]["phase"] == "Pending"
        if is_starting and settings.get(IMAGE_MISSING) == "true":
            return Stage.PULL_FAILING
        if is_starting and not self._has_waited(pod, START_DELAY):
            return Stage.BOUND
        if settings.get(CRASHING) == "true":
            return Stage.CRASHING
        if settings.get(NEVER_READY) == "true":
            return Stage.UNREADY
        if not is_starting and self._spell(pod, FLAPS_EVERY, RESTARTS_EVERY) % 2:
            return Stage.UNREADY
        if is_starting:
            return Stage.UNREADY if _seconds(settings, READY_DELAY) else Stage.READY
        is_warm = _reported_stage(pod) is Stage.READY or self._has_waited(pod, READY_DELAY)
        return Stage.READY if is_warm else Stage.UNREADY

    def _settings(self, pod: Json) -> dict[str, str]:
        settings = dict(pod["metadata"].get("annotations", {}))
        for app in (None, _app_of(pod)):
            treatment = self._treatments.get(app)
            if treatment and pod["metadata"]["uid"] not in treatment.spared:
                settings |= treatment.annotations
        return settings

    def _has_waited(self, pod: Json, annotation: str) -> bool:
        uid = pod["metadata"]["uid"]
        delay = _seconds(self._settings(pod), annotation)
        remaining = self._since.get(uid, 0) + delay - clock.monotonic()
        if remaining > 0:
            self.enqueue(uid, min(clock.real_seconds(remaining), 3600))
        return remaining <= 0

    def _spell(self, pod: Json, *annotations: str) -> int:
        """Return how often a flapping pod has changed, and look at it again when it next does."""
        settings, uid = self._settings(pod), pod["metadata"]["uid"]
        period = max(_seconds(settings, annotation) for annotation in annotations)
        if not period or pod["status"]["phase"] == "Pending":
            return 0
        spell, into = divmod(clock.monotonic() - self._since.get(uid, 0), period)
        self.enqueue(uid, clock.real_seconds(period - into))
        return int(spell)

    def _report(self, pod: Json, stage: Stage) -> None:
        metadata = pod["metadata"]
        patch = {
            # The version keeps us from overwriting a status that a test has just set.
            "metadata": {"resourceVersion": metadata["resourceVersion"]},
            "status": status_at(stage, pod, restarts=(self._spell(pod, RESTARTS_EVERY) + 1) // 2),
        }
        self._api.patch(
            "Pod",
            metadata["name"],
            patch,
            metadata["namespace"],
            subresource="status",
            manager="kubelet",
        )


def status_at(stage: Stage, pod: Json, restarts: int = 0) -> Json:
    now = times.timestamp(times.now())
    ready = stage is Stage.READY
    readiness = {"status": "True"} if ready else {"status": "False", "reason": _NOT_READY}
    conditions = [
        {"type": "PodScheduled", "status": "True"},
        {"type": "Initialized", "status": "True"},
        {"type": "ContainersReady", **readiness},
        {"type": "Ready", **readiness},
    ]
    earlier = pod["status"].get("conditions", ())
    changed = {(c["type"], c["status"]): c.get("lastTransitionTime") for c in earlier}
    waiting = _WAITING_REASONS.get(stage)
    container = {
        "imageID": "",
        "restartCount": 3 if stage is Stage.CRASHING else restarts,
        "started": not waiting,
        "ready": ready,
        "state": {"waiting": {"reason": waiting}} if waiting else {"running": {"startedAt": now}},
    }
    ended = {
        "imageID": "",
        "restartCount": 0,
        "ready": True,
        "state": {"terminated": {"exitCode": 0}},
    }
    return {
        "phase": "Pending" if stage is Stage.PULL_FAILING else "Running",
        "startTime": pod["status"].get("startTime", now),
        "conditions": [
            c | {"lastTransitionTime": changed.get((c["type"], c["status"])) or now}
            for c in conditions
        ],
        "initContainerStatuses": [
            {"name": c["name"], "image": c["image"]}
            | (container if c.get("restartPolicy") else ended)
            for c in pod["spec"].get("initContainers", ())
        ],
        "containerStatuses": [
            {"name": c["name"], "image": c["image"]} | container for c in pod["spec"]["containers"]
        ],
    }


def is_ready(pod: Json) -> bool:
    return not _is_terminating(pod) and _ready_condition(pod).get("status") == "True"


def _reported_stage(pod: Json) -> Stage:
    status = pod["status"]
    if _ready_condition(pod).get("reason") != _NOT_READY:
        return Stage.READY if status["phase"] == "Running" else Stage.BOUND
    if status["phase"] == "Pending":
        return Stage.PULL_FAILING
    is_waiting = any("waiting" in c["state"] for c in status.get("containerStatuses", ()))
    return Stage.CRASHING if is_waiting else Stage.UNREADY


def _ready_condition(pod: Json) -> Json:
    return next((c for c in pod["status"].get("conditions", ()) if c["type"] == "Ready"), {})


def _is_terminating(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _epoch(pod: Json) -> object:
    """Return the state of the pod from whose last change each delay counts."""
    return _is_terminating(pod) or pod["status"]["phase"]


def _app_of(pod: Json) -> str:
    return str(pod["metadata"].get("labels", {}).get("app", ""))


def _seconds(settings: Mapping[str, str], annotation: str) -> float:
    return float(settings.get(annotation, "0").removesuffix("s"))
