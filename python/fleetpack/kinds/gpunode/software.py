"""Finds a node's hypervisor, and the models that its pods say they have loaded."""

from collections.abc import Sequence
from datetime import datetime

from fleetpack.gpus.signs import COMPONENT_LABEL
from fleetpack.kinds.lenient import text_at
from fleetpack.model.names import MODELS_ANNOTATION
from fleetpack.model.pods import Pod
from fleetpack.support.fields import Json
from fleetpack.support.times import timestamp

# Any pod may set the annotation, and none should be able to make the status too large to write.
_MOST_MODELS = 256
_LONGEST_MODEL = 256


def hypervisor_status(pods: Sequence[Pod], previous: Json, now: datetime) -> Json:
    candidates = [pod for pod in pods if pod.metadata.labels.get(COMPONENT_LABEL) == "hypervisor"]
    if not candidates:
        return {}
    pod = min(candidates, key=lambda pod: (pod.terminating, not pod.ready, pod.key))
    if pod.terminating:
        state = "Terminating"
    else:
        state = "NotReady" if pod.status.phase == "Running" and not pod.ready else pod.status.phase
    last_seen = text_at(previous, "hypervisorStatus", "lastHeartbeatTime")
    status = {
        "hypervisorState": state,
        "hypervisorVersion": _image_version(pod),
        "lastHeartbeatTime": timestamp(now) if pod.ready else last_seen,
    }
    return {name: value for name, value in status.items() if value}


def _image_version(pod: Pod) -> str:
    containers = sorted(pod.spec.containers, key=lambda each: "hypervisor" not in each.name)
    if not containers:
        return ""
    name, _, digest = containers[0].image.partition("@")
    return name.rpartition("/")[2].partition(":")[2] or digest or "latest"


def loaded_models(pods: Sequence[Pod]) -> list[str]:
    names = {
        name.strip()[:_LONGEST_MODEL]
        for pod in pods
        if MODELS_ANNOTATION in pod.metadata.annotations
        for name in pod.metadata.annotations[MODELS_ANNOTATION].split(",")
    }
    return sorted(names - {""})[:_MOST_MODELS]
