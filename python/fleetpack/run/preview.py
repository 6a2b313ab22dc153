"""Plans without acting, from inputs that it gathers from files or from a cluster."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from msgspec import structs

from fleetpack.cluster.connection import Connection, connect
from fleetpack.manifests.loader import load_paths
from fleetpack.model.consolidations import Comparison
from fleetpack.model.desired import Desired
from fleetpack.model.plan import Explanation, Plan, WorkloadExplanation
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.explaining import explain_node
from fleetpack.planning.moves.compare import compare as compare_strategies
from fleetpack.planning.needs import needs
from fleetpack.planning.planner import make_plan, pair_up, pools_and_prices
from fleetpack.planning.settings import PlanSettings
from fleetpack.planning.steps import desired_in
from fleetpack.planning.workload_explanation import explain_workload
from fleetpack.run.palette_lookup import find_hosts
from fleetpack.snapshots.files import read_snapshots
from fleetpack.support.documents.reading import read_data_file
from fleetpack.support.errors import InvalidManifestsError, UsageError

if TYPE_CHECKING:
    from fleetpack.cluster.client import Cluster

log = logging.getLogger(__name__)

P = TypeVar("P", bound=Plan)


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """Where a preview reads the cluster's state: from saved files, or else from the cluster.

    The end of a `with` block closes any connection to the cluster.
    """

    snapshots: Sequence[Path] = ()
    palette_hosts: Path | None = None
    connection: Connection = field(default_factory=Connection)
    _opened: ExitStack = field(default_factory=ExitStack, init=False, repr=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    @cached_property
    def cluster(self) -> "Cluster | None":
        return None if self.snapshots else self._opened.enter_context(connect(self.connection))

    def snapshot(self) -> Snapshot:
        if self.cluster is None:
            snapshot = read_snapshots(self.snapshots)
            if snapshot.missing_pods:
                log.warning("pods are missing from the dump: %s", snapshot.missing_pods)
            return snapshot
        from fleetpack.cluster.capture import capture

        return capture(self.cluster, needs(), self.connection.namespace)


def preview(path: Path | None, inputs: Inputs, settings: PlanSettings) -> Plan:
    """Return the plan for the manifests at `path`, or without a path for the cluster's objects."""
    desired, snapshot = _gather(path, inputs)
    settings = settings if path else replace(settings, prune=False)
    hosts = find_hosts(desired, snapshot, inputs.cluster, inputs.palette_hosts)
    return with_origin(make_plan(desired, snapshot, settings, hosts), snapshot)


def with_origin(plan: P, snapshot: Snapshot) -> P:
    """Return the plan with what its reader must know of a dump: its unknown age, and any gap."""
    return structs.replace(plan, dated=snapshot.dated, missing_pods=snapshot.missing_pods)


def compare(path: Path | None, inputs: Inputs, settings: PlanSettings) -> Sequence[Comparison]:
    """Return what each of the three strategies would do to each policy's pool."""
    desired, snapshot = _gather(path, inputs)
    pools, prices = pools_and_prices(pair_up(desired, snapshot), snapshot.nodes)
    rules = [rules for rules, _ in pools]
    return compare_strategies(rules, snapshot, prices=prices, effort=settings.effort)


def explain(
    name: str, path: Path | None, inputs: Inputs, settings: PlanSettings
) -> Explanation | WorkloadExplanation:
    """Explain a workload if `name` has a slash, which no node's name has, and otherwise a node."""
    explain_one = explain_workload if "/" in name else explain_node
    return explain_one(name, *_gather(path, inputs), settings)


def read_gpu_models(path: Path) -> Mapping[str, Any]:
    from fleetpack.kinds.gpunode.models import load_gpu_models

    document = read_data_file(path)
    try:
        return load_gpu_models(document)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def _gather(path: Path | None, inputs: Inputs) -> tuple[Desired, Snapshot]:
    if path is None:
        snapshot = inputs.snapshot()
        return desired_in(snapshot), snapshot
    desired = load_paths([path])
    if desired.errors:
        raise InvalidManifestsError(desired.problems)
    return desired, inputs.snapshot()
