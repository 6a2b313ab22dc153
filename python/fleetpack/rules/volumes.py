"""Volumes whose data a move would lose, or that a replacement could not mount."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from fleetpack.fleet.storage import Storage
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.pods import Pod, Volume
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.opt_outs import SAFE_TO_EVICT, marked_safe
from fleetpack.support.wording import listed

SIDECARS = "sidecars"
_SAFE_VOLUMES = f"{SAFE_TO_EVICT}-local-volumes"
_SIDECAR_VOLUMES = (
    "workload-socket",  # Istio's, like the next four
    "credential-socket",
    "workload-certs",
    "istio-data",
    "istio-envoy",
    "linkerd-proxy-init-xtables-lock",
    "kuma-sidecar-tmp",
    "consul-connect-inject-data",
    "opentelemetry-auto-instrumentation*",
    "datadog-auto-instrumentation*",
    "gke-gcsfuse-tmp",  # not its buffer, which holds writes that aren't uploaded yet
    "socket-dir",  # shared by a CSI controller's sidecars
    "tmp-dir",  # metrics-server's own certificate
)


def lost_volumes(pod: Pod, rules: PoolRules) -> list[Volume]:
    """Those on the node's disk that nobody has called disposable."""
    if marked_safe(pod):
        return []
    exempt = pod.metadata.annotations.get(_SAFE_VOLUMES, "").replace(" ", "").split(",")
    return [
        volume
        for volume in pod.spec.volumes
        if (volume.host_path or (volume.empty_dir and not volume.empty_dir.medium))
        and volume.name not in exempt
        and not (volume.empty_dir and _is_listed(volume.name, rules.disposable_volumes))
    ]


def volume_blockers(storage: Storage, pod: Pod, rules: PoolRules) -> Iterator[Obstacle]:
    yield from _claim_blockers(storage, pod)
    by_entry: dict[str, list[str]] = {}
    for volume in lost_volumes(pod, rules):
        if volume.host_path:
            yield Obstacle(
                Reason.LOCAL_STORAGE,
                f"pod {pod.key} would lose the data in its hostPath volume {volume.name}; if it "
                f"can, list the volume in the pod's annotation {_SAFE_VOLUMES}",
                pod.key,
                cause=f"the hostPath {volume.name}",
            )
        else:
            entry = SIDECARS if _is_listed(volume.name, (SIDECARS,)) else volume.name
            by_entry.setdefault(entry, []).append(volume.name)
    for entry, names in by_entry.items():
        yield Obstacle(
            Reason.LOCAL_STORAGE,
            f"pod {pod.key} would lose the data in its local volume{'s' * (len(names) > 1)} "
            f"{listed(names)}; if it can, add {entry} to {PREFIX}disposable-volumes on the policy",
            pod.key,
            cause="sidecars' scratch space" if entry == SIDECARS else entry,
            option=("disposable-volumes", entry),
        )


def _is_listed(name: str, patterns: tuple[str, ...]) -> bool:
    return any(
        _is_listed(name, _SIDECAR_VOLUMES) if pattern == SIDECARS else fnmatchcase(name, pattern)
        for pattern in patterns
    )


def _claim_blockers(storage: Storage, pod: Pod) -> Iterator[Obstacle]:
    for name, bound in storage.volumes(pod):
        claim = storage.claim(pod, name)
        if bound is None or claim is None:
            reason, cause = Reason.UNKNOWN_VOLUME, "a volume that is not in the snapshot"
            what = (
                f"uses the claim {name}, whose volume is not in the snapshot, so where it can run "
                "is unknown; capture PersistentVolumes and their claims"
            )
        elif bound.spec.local or bound.spec.host_path:
            reason, cause = Reason.LOCAL_STORAGE, "a PersistentVolume on a node's disk"
            what = (
                f"uses the volume {bound.metadata.name} on this node's disk; move its data to "
                "network storage"
            )
        elif claim.metadata.deletion_timestamp:
            reason, cause = Reason.PINNED_VOLUME, "a claim that is being deleted"
            what = (
                f"uses the claim {name}, which is being deleted and would go with it; give the "
                "workload another claim"
            )
        elif set(claim.spec.access_modes) == {"ReadWriteOnce"} and (
            other := storage.sharer(pod, name)
        ):
            reason, cause = Reason.PINNED_VOLUME, "a shared ReadWriteOnce claim"
            what = (
                f"shares the ReadWriteOnce claim {name} with {other}, so no other node could "
                "attach it; use ReadWriteMany, or a claim for each pod"
            )
        else:
            continue
        yield Obstacle(reason, f"pod {pod.key} {what}", pod.key, cause=cause)
