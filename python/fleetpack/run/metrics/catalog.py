"""Every metric. Released names and labels keep their meanings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    name: str
    help: str
    labels: tuple[str, ...] = ()

    @property
    def is_counter(self) -> bool:
        return self.name.endswith("_total")


_defined: list[Metric] = []


def _metric(name: str, help: str, *labels: str) -> Metric:
    _defined.append(Metric(f"fleetpack_{name}", help, labels))
    return _defined[-1]


BUILD = _metric("build_info", "Always 1.", "version")
LEADER = _metric("leader", "1 while this replica holds the Lease.")
PASSES = _metric("passes_total", "Passes that succeeded, failed or were skipped.", "result")
LAST_PASS = _metric("last_pass_timestamp_seconds", "When the last pass ended.")
LAST_SUCCESS = _metric("last_success_timestamp_seconds", "When a pass last succeeded; 0 if never.")
ERRORS = _metric("last_pass_errors", "What went wrong in the last pass.")
PASS_SECONDS = _metric("pass_duration_seconds", "How long the last pass took.")
STAGE_SECONDS = _metric("stage_duration_seconds", "How long each of its stages took.", "stage")

OBJECTS = _metric("objects", "Objects, by what is still to be done to them.", "kind", "action")
WRITES = _metric("object_writes_total", "Attempts to apply or delete an object.", "kind", "result")

GPUS = _metric("gpus", "GPUs in the pool.", "policy")
GPUS_USED = _metric("gpus_used", "GPUs that pods have asked for, in fractions.", "policy")
GPUS_STRANDED = _metric("gpus_stranded", "Free GPU capacity on nodes that are in use.", "policy")
GPUS_FREEABLE = _metric("gpus_freeable", "GPUs that the whole plan would free.", "policy")
NODES_BLOCKED = _metric(
    "nodes_blocked", "Underused nodes that stay, once for each reason.", "policy", "reason"
)
PODS_WAITING = _metric("pods_waiting", "Pods that ask for a GPU and have no node.")
PODS_GETTING_ROOM = _metric("pods_getting_room", "Those that the plan makes room for.", "policy")
PODS_WITHOUT_ROOM = _metric(
    "pods_without_room", "Those that wait for a pool and get none, by why.", "policy", "reason"
)
POLICY_STATE = _metric("policy_state", "Always 1.", "policy", "reason")
PAUSED = _metric("paused", "1 while evictions are paused.")

SAVINGS_POSSIBLE = _metric(
    "savings_possible_per_day", "The daily price of the nodes that the plan would free.", "policy"
)
SAVED_GPU_HOURS = _metric("saved_gpu_hours", "The ledger's sum so far.", "policy", "basis")
SAVED_MONEY = _metric("saved_money", "The ledger's sum so far.", "policy", "basis")

DOWNTIME = _metric("downtime_seconds_total", "Time that moves left workloads down.", "policy")
REPLACEMENT_PENDING = _metric(
    "replacement_pending_since_timestamp_seconds",
    "Since when a replacement has had no node, or has been failing.",
    *("policy", "workload", "replacement", "message"),
)
GPUS_FREED = _metric("gpus_freed_total", "GPUs on the nodes that drains have emptied.", "policy")
EVICTIONS = _metric("evictions_total", "Pods evicted.", "policy")
DRAINS = _metric("drains_total", "Drains that have ended.", "policy", "result")
OPEN_DRAINS = _metric("drains_in_progress", "Drains that the last pass left unfinished.", "policy")
STUCK_DRAINS = _metric(
    "drains_stuck", "Those at a standstill for --pass-budget and the drain timeout.", "policy"
)
SET_ASIDE = _metric("nodes_set_aside", "Nodes that are left alone after a failed drain.")
UNPUBLISHED_REPORT = _metric("report_unpublished", "1 if the last attempt to publish failed.")
UNPUBLISHED_DRAINS = _metric("drains_unpublished", "Drains that are not in the report yet.")

METRICS = tuple(_defined)
