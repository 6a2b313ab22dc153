"""Steers a replacement with an anchor: a pod of ours on the planned node, which attracts it.

The anchor has a preferred affinity for the workload's pods, and schedulers honour that both ways.
The pull is only a preference, so an anchor that outlives us strands nothing.
"""

import logging
from collections.abc import Collection, Iterable
from contextlib import suppress

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import (
    AdmissionError,
    ClusterError,
    ConflictError,
    ForbiddenError,
    NotFoundError,
    UnavailableError,
)
from fleetpack.cluster.records import MANAGED_BY
from fleetpack.drains import waits
from fleetpack.model.names import ANCHOR_IMAGE, ANCHOR_LABEL, DETACHED_LABELS
from fleetpack.model.pods import Pod
from fleetpack.model.resources import PODS
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.fields import Json

log = logging.getLogger(__name__)

_TERMS, _WEIGHT = 10, 100  # enough to outvote a workload's own preferences
# The first that a pod has is one that its replacement shares, and that few other pods have.
_IDENTIFYING_LABELS = (
    "statefulset.kubernetes.io/pod-name",
    *DETACHED_LABELS,
    "controller-revision-hash",
)
# Schedulers and controllers write these, and the replacement won't have the same.
_OWN_LABELS = ("runai-gpu-group", "hami.io/", "topology.kubernetes.io/", "kai.scheduler/subgroup")


class Anchors:
    """Creates and removes the anchors in fleetpack's own namespace."""

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._cluster = cluster
        self._namespace = namespace
        self._created: dict[str, str] = {}  # name -> uid, ahead of the watch
        self._removed: set[str] = set()

    def create(self, pod: Pod, node: str) -> bool:
        """Put an anchor for the replacement of `pod` on `node`. Return False if that is refused."""
        body = anchor_pod(pod, node, self._namespace)
        try:
            reply = self._cluster.create(Target(PODS, namespace=self._namespace), body)
        except ConflictError:
            return True  # an earlier attempt made it
        except UnavailableError:
            raise
        except ClusterError as error:
            log.warning("%s; landings are predicted instead of steered", error)
            return False
        self._created[body["metadata"]["name"]] = reply["metadata"]["uid"]
        return True

    def remove_unneeded(self, snapshot: Snapshot, needed: Collection[str] = ()) -> None:
        """Remove every anchor but those for the moving pods whose uids are `needed`."""
        seen = snapshot.grouped(PODS, _anchored_in, self._namespace)
        anchors = {pod.metadata.name: pod.metadata.uid for pod in seen} | self._created
        for uid in needed:
            anchors.pop(_name(uid), None)
        unneeded = {name: uid for name, uid in anchors.items() if uid not in self._removed}
        for name, uid in unneeded.items():
            try:
                with suppress(NotFoundError, ConflictError):
                    self._cluster.delete(Target(PODS, name, self._namespace), uid)
            except (ForbiddenError, AdmissionError) as error:
                log.warning("%s", error)  # it must not keep a surge from being undone
            self._removed.add(uid)
            self._created.pop(name, None)


def anchor_pod(pod: Pod, node: str, namespace: str) -> Json:
    """Return the manifest of an anchor, which asks for nothing and may do nothing."""
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "namespaces": [pod.metadata.namespace],
        "labelSelector": {"matchLabels": _shared_labels(pod)},
    }
    preferred = [{"weight": _WEIGHT, "podAffinityTerm": term}] * _TERMS
    anchor = pause_pod(_name(pod.metadata.uid), namespace, ANCHOR_LABEL, waits.ANCHOR_LIFE)
    anchor["spec"] |= {
        "nodeName": node,
        "affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
        "tolerations": [{"operator": "Exists"}],
    }
    return anchor


def pause_pod(name: str, namespace: str, label: str, life_seconds: int) -> Json:
    """Return a pod of ours that runs nothing, has no rights, and ends by itself."""
    container = {
        "name": label.rpartition("/")[2],
        "image": ANCHOR_IMAGE,
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": {**MANAGED_BY, label: "true", "sidecar.istio.io/inject": "false"},
        },
        "spec": {
            "containers": [container],
            "activeDeadlineSeconds": life_seconds,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        },
    }


def _shared_labels(pod: Pod) -> dict[str, str]:
    """Return labels that the pod's replacement will have too, and few other pods."""
    labels = pod.metadata.labels
    for key in _IDENTIFYING_LABELS:
        if key in labels:
            return {key: labels[key]}
    return {key: value for key, value in labels.items() if not key.startswith(_OWN_LABELS)}


def _name(uid: str) -> str:
    return f"fleetpack-anchor-{uid}"


def _anchored_in(pod: Pod) -> Iterable[str]:
    return (pod.metadata.namespace,) if pod.is_anchor else ()
