"""Finds volumes whose data a move would lose, or that a replacement could not mount."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from fleetpack.fleet.storage import Storage, is_on_one_node
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.pods import Pod, Volume
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import NO_DISPOSABLE_VOLUMES, PoolRules
from fleetpack.rules.opt_outs import SAFE_TO_EVICT, marked_safe
from fleetpack.rules.rebuilt_volumes import (
    has_models_in_container,
    is_on_every_node,
    is_rebuilt,
    is_sidecar_scratch,
    is_tensor_fusions,
)
from fleetpack.support.wording import listed

SIDECARS = "sidecars"  # in `disposable-volumes`, it stands for all known sidecars' volumes
_SAFE_VOLUMES = f"{SAFE_TO_EVICT}-local-volumes"


def volume_blockers(storage: Storage, pod: Pod, rules: PoolRules) -> Iterator[Obstacle]:
    """Yield each claim that ties the pod to its node, and each volume whose data would be lost."""
    if has_models_in_container(pod) and not marked_safe(pod):
        yield Obstacle(
            Reason.LOCAL_STORAGE,
            f"pod {pod.key} would lose the models that were pulled into its container; keep them "
            f'on a claim, or annotate it with {SAFE_TO_EVICT}: "true"',
            pod.key,
            cause="Ollama's models, kept in a container",
        )
    if not pod.spec.volumes:
        return
    yield from _claim_blockers(storage, pod)
    by_entry: dict[str, list[str]] = {}
    for volume in _lost_volumes(storage, pod, rules):
        if volume.host_path:
            yield Obstacle(
                Reason.LOCAL_STORAGE,
                f"pod {pod.key} would lose the data in its hostPath volume {volume.name}; if it "
                f"can, list the volume in the pod's annotation {_SAFE_VOLUMES}",
                pod.key,
                cause=f"the hostPath {volume.name}",
            )
        else:
            entry = SIDECARS if is_sidecar_scratch(volume) else volume.name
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


def _lost_volumes(storage: Storage, pod: Pod, rules: PoolRules) -> Iterator[Volume]:
    """Yield the volumes that stay behind or are deleted with the pod, and that may hold data."""
    if marked_safe(pod):
        return
    given_up = pod.metadata.annotations.get(_SAFE_VOLUMES, "").replace(" ", "").split(",")
    for volume in pod.spec.volumes:
        on_disk = volume.empty_dir is not None and not volume.empty_dir.medium
        if not (on_disk or volume.host_path or volume.ephemeral):
            continue
        if volume.name in given_up or is_tensor_fusions(pod, volume):
            continue
        if not _is_disposable(storage, pod, volume, rules.disposable_volumes):
            yield volume


def _is_disposable(storage: Storage, pod: Pod, volume: Volume, entries: tuple[str, ...]) -> bool:
    if volume.host_path:
        return NO_DISPOSABLE_VOLUMES not in entries and is_on_every_node(pod, volume)
    patterns = (entry for entry in entries if entry not in (SIDECARS, NO_DISPOSABLE_VOLUMES))
    if any(fnmatchcase(volume.name, pattern) for pattern in patterns):
        return True
    if NO_DISPOSABLE_VOLUMES in entries:
        return SIDECARS in entries and is_sidecar_scratch(volume)
    # Nothing says that another node has such a disk, from which to make the volume again. A volume
    # that the snapshot lacks may be on one.
    if volume.ephemeral and (
        not (bound := storage.ephemeral(pod, volume)) or is_on_one_node(bound)
    ):
        return False
    return is_rebuilt(pod, volume) or is_sidecar_scratch(volume)


def _claim_blockers(storage: Storage, pod: Pod) -> Iterator[Obstacle]:
    for name, bound in storage.volumes(pod):
        claim = storage.claim(pod, name)
        if bound is None or claim is None:
            reason, cause = Reason.UNKNOWN_VOLUME, "a volume that is not in the snapshot"
            what = (
                f"uses the claim {name}, whose volume is not in the snapshot, so where it can run "
                "is unknown; capture PersistentVolumes and their claims"
            )
        elif is_on_one_node(bound):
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
