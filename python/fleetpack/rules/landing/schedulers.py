"""Tells which scheduler places a pod, and whether that scheduler packs or spreads.

The setting is read from the cluster wherever it shows. A policy's option overrides that, and is
needed only for a kube-scheduler whose configuration file says something else than its default.
"""

from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.queues import is_kai_pod, shard_of
from fleetpack.gpus import hami
from fleetpack.gpus.hami_settings import settings_of
from fleetpack.model.objects import Object
from fleetpack.model.pods import Pod
from fleetpack.model.resources import Resource
from fleetpack.model.rules import HamiPlacement, PoolRules
from fleetpack.model.snapshot import Need, Snapshot
from fleetpack.rules.landing.scene import Scheduler
from fleetpack.support.fields import Json, lookup

KAI_SHARDS = Resource("kai.scheduler", "v1", "SchedulingShard", "schedulingshards")
OPENSHIFT_SCHEDULERS = Resource("config.openshift.io", "v1", "Scheduler", "schedulers")
_SHARD_FIELDS = ("spec.partitionLabelValue", "spec.placementStrategy", "spec.plugins")
NEEDS = (
    Need(KAI_SHARDS, _SHARD_FIELDS, optional=True),
    Need(OPENSHIFT_SCHEDULERS, ("spec.profile",), optional=True),
)

_GKE_PACKING_SCHEDULER = "gke.io/optimize-utilization-scheduler"
_OPENSHIFT_PROFILES = {
    "HighNodeUtilization": Scheduler("openshift"),
    "NoScoring": Scheduler("unknown"),
}


def scheduler_of(snapshot: Snapshot, info: PodInfo, rules: PoolRules) -> Scheduler:
    """Return the scheduler that will place the pod or its replacement, with its settings."""
    pod, gpu = info.pod, info.footprint.gpu
    if gpu.count and gpu.way == "hami":
        return _hami(snapshot, pod, rules.hami_placement or HamiPlacement())
    if gpu.count and gpu.way in ("volcano", "tensorfusion"):
        return Scheduler("unknown")
    if gpu.shared or is_kai_pod(pod):
        if rules.kai_placement:
            spreads = rules.kai_placement == "spread"
            return Scheduler("kai", spreads, spreads)
        return _kai(snapshot, pod, "gpu" if gpu.count else "cpu")
    if rules.kube_scheduler_scoring:
        return Scheduler("kube", rules.kube_scheduler_scoring == "least-allocated")
    return _kube_scheduler(snapshot, pod.spec.scheduler_name)


def _hami(snapshot: Snapshot, pod: Pod, option: HamiPlacement) -> Scheduler:
    shown = settings_of(snapshot, pod.spec.scheduler_name).placement
    installed = HamiPlacement(option.nodes or shown.nodes, option.cards or shown.cards)
    chosen = hami.placement(pod, installed)
    return Scheduler("hami", chosen.nodes == "spread", chosen.cards == "spread")


def _kai(snapshot: Snapshot, pod: Pod, resource: str) -> Scheduler:
    """Return KAI as the pod's shard sets it up, for pods with GPUs or for those without."""
    if not snapshot.objects(KAI_SHARDS):  # so finding the pod's shard would tell nothing
        return Scheduler("kai")
    shards = snapshot.grouped(KAI_SHARDS, _partition, shard_of(snapshot, pod) or "")
    spec: Json = next((shard.spec for shard in shards), {})
    # A shard's settings for a plugin override those that follow from its strategy.
    arguments = lookup(spec, "plugins", "nodeplacement", "arguments")
    nodes = lookup(arguments or spec.get("placementStrategy"), resource)
    spreads_cards = lookup(spec, "plugins", "gpuspread", "enabled")
    if spreads_cards is None:
        spreads_cards = lookup(spec, "placementStrategy", "gpu") == "spread"
    return Scheduler("kai", nodes == "spread", bool(spreads_cards))


def _kube_scheduler(snapshot: Snapshot, name: str) -> Scheduler:
    if name == _GKE_PACKING_SCHEDULER:
        return Scheduler("kube", spreads=False)
    config = snapshot.find(OPENSHIFT_SCHEDULERS, "cluster") if name == "default-scheduler" else None
    profile = str(config.spec.get("profile")) if config else ""
    return _OPENSHIFT_PROFILES.get(profile, Scheduler("kube", spreads=True))


def _partition(shard: Object) -> tuple[str]:
    return (str(shard.spec.get("partitionLabelValue") or ""),)
