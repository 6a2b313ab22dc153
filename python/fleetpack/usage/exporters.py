"""The metrics and labels of dcgm-exporter, HAMi's monitor and AMD's exporter."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from fleetpack.model.usage import Exporter

_MIB = 2**20


class Metric(NamedTuple):
    exporter: Exporter
    measures: Literal["activity", "memory"]
    pattern: str  # of its names; some pipelines put every name in lower case
    scale: float  # turns a value into a share of the card's time, or into MiB


_GPU_UTIL = Metric("dcgm", "activity", "DCGM_FI_DEV_GPU_UTIL", 0.01)
_ENGINE_ACTIVE = Metric("dcgm", "activity", "DCGM_FI_PROF_GR_ENGINE_ACTIVE", 1)
HAMI_ACTIVITY = Metric(
    "hami",
    "activity",
    "hami_container_device_utilization_ratio|Device_utilization_desc_of_container",
    0.01,  # a percentage, despite its name
)
_METRICS = (
    _GPU_UTIL,
    _ENGINE_ACTIVE,
    Metric("dcgm", "memory", "DCGM_FI_DEV_FB_USED", 1),
    HAMI_ACTIVITY,
    Metric(
        "hami", "memory", "hami_vgpu_memory_used_bytes|vGPU_device_memory_usage_in_bytes", 1 / _MIB
    ),
    Metric("amd", "activity", "(amd_)?gpu_gfx_activity", 0.01),
    Metric("amd", "memory", "(amd_)?gpu_used_vram", 1),
)
ANY_NAME = "|".join(dict.fromkeys(p for m in _METRICS for p in (m.pattern, m.pattern.lower())))
TITLES: Mapping[Exporter, str] = {
    "dcgm": "dcgm-exporter",
    "hami": "HAMi's monitor",
    "amd": "AMD's exporter",
}

# In each list, the first label that a series has counts. Unless a monitor sets honorLabels, `pod`
# is the exporter's own pod, and Prometheus has renamed the workload's to `exported_pod`.
_POD = ("exported_pod", "pod_name", "podname", "pod")
_NAMESPACE = ("exported_namespace", "pod_namespace", "podnamespace", "namespace")
_CONTAINER = ("exported_container", "container_name", "ctrname", "container")
_CARD = ("UUID", "uuid", "device_uuid", "deviceuuid", "serial_number", "gpu_id", "gpu")
_NODE = ("Hostname", "hostname")
_INSTANCE = ("GPU_I_ID", "gpu_i_id")
_PARTITION = "gpu_compute_partition_type"
_WHOLE_PARTITIONS = ("", "spx", "none", "na")
_LABELS = ", ".join(
    (*_POD, *_NAMESPACE, *_CONTAINER, *_CARD, *_NODE, *_INSTANCE, _PARTITION, "vgpu", "cluster")
)


class Query(NamedTuple):
    """One hourly figure for each container and card. No name from the cluster is part of it."""

    metric: Metric
    is_mean: bool  # or else the peak
    promql: str


class Consumer(NamedTuple):
    """Whose figures a series holds."""

    exporter: Exporter
    cluster: str
    namespace: str
    pod: str
    container: str
    card: str
    shared: bool


def queries(names: Sequence[str]) -> Iterator[Query]:
    """Yield the queries for the metrics of those names, which must match `ANY_NAME`."""
    metrics = {name: _metric_named(name) for name in names}
    for name, metric in metrics.items():
        selector = name
        if metric is _ENGINE_ACTIVE and _GPU_UTIL in metrics.values():  # needed only under MIG
            selector += f'{{{_INSTANCE[name.islower()]}!=""}}'
        for function in ("max", "avg") if metric.measures == "activity" else ("max",):
            # The outer `max` joins the copies that two replicas of Prometheus have scraped.
            promql = f"max by ({_LABELS}) ({function}_over_time({selector}[1h]))"
            yield Query(metric, function == "avg", promql)


def absent_metrics(names: Sequence[str]) -> Iterator[str]:
    """Yield a warning for each exporter of which only the activity or only the memory is there."""
    found = {(metric.exporter, metric.measures) for metric in map(_metric_named, names)}
    for metric in _METRICS:
        has_any = any(exporter == metric.exporter for exporter, _ in found)
        lacks_this = (metric.exporter, metric.measures) not in found
        if has_any and lacks_this and metric is not _ENGINE_ACTIVE:
            name = metric.pattern.partition("|")[0].removeprefix("(amd_)?")
            yield f"it has metrics of {TITLES[metric.exporter]}, but not {name}"


def consumer_of(metric: Metric, labels: Mapping[str, str]) -> Consumer | None:
    """Return whose figures a series holds, or None if it has none that can be trusted."""
    instance = _first(labels, _INSTANCE)
    if metric is _GPU_UTIL and instance:
        return None  # under MIG it is 0, however busy the instance is
    is_partition = labels.get(_PARTITION, "").lower() not in _WHOLE_PARTITIONS
    return Consumer(
        metric.exporter,
        labels.get("cluster", ""),
        _first(labels, _NAMESPACE),
        _first(labels, _POD),
        _first(labels, _CONTAINER),
        card=f"{_first(labels, _NODE)}/{_first(labels, _CARD)}/{instance}",
        # dcgm-exporter may copy a card's figure to each sharer, and AMD's gives one for a card.
        shared="vgpu" in labels or is_partition,
    )


def _metric_named(name: str) -> Metric:
    return next(m for m in _METRICS if re.fullmatch(m.pattern, name, re.IGNORECASE))


def _first(labels: Mapping[str, str], names: Sequence[str]) -> str:
    return next(filter(None, map(labels.get, names)), "")
