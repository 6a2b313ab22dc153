"""Ranks the advice by what the packer would free once it was followed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from msgspec.structs import replace

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Consolidation, all_drains
from fleetpack.model.desired import Desired
from fleetpack.model.scan import Scan
from fleetpack.model.usage import Gain, Measurements, NamespaceUsage, UsageSummary, WorkloadUsage
from fleetpack.planning.moves.planner import consolidate
from fleetpack.planning.planner import pair_up, pools_and_prices
from fleetpack.planning.pools import FoundPool
from fleetpack.planning.usage.histories import find_histories
from fleetpack.planning.usage.judge import MEMORY_MARGIN, Judged, judge
from fleetpack.planning.usage.resizing import can_be_tried, with_advice

# For each of three searches: what each change frees alone, and the fewest to resize and to stop.
_WORK = 3000  # nodes planned in all
_MOST_PLANS = 30
_NODES_AT_FULL_EFFORT = 30  # more get a shorter search, which can only understate a gain
_ORDER = ("idle", "oversized", "unknown", "fits")
_NO_POD_LABELS = (
    "Prometheus has GPU metrics, but none names a pod of this cluster: check that it scrapes this "
    "cluster, and that dcgm-exporter runs with DCGM_EXPORTER_KUBERNETES=true"
)


def with_usage(
    scan: Scan,
    measurements: Measurements,
    fleet: Fleet,
    pools: Sequence[FoundPool],
    desired: Desired,
    effort: float,
) -> Scan:
    """Return `scan` with each workload's use, the most rewarding advice first, and their summary.

    `desired` holds the scan's policies. Every gain is what would be freed beyond the scan's plan.
    """
    trials = _Trials(scan, fleet, pools, desired, effort)
    histories = find_histories(fleet, measurements.cards)
    judged = [
        judge(history, measurements, trials.pools.get(history.replicas[0].node.node.name, ()))
        for history in histories
    ]
    judged.sort(key=_rank)
    for index in [i for i, each in enumerate(judged) if can_be_tried(each)][: trials.affordable]:
        gain = trials.gain([judged[index]])
        row = replace(
            judged[index].row, nodes_freed=gain.nodes, savings_per_day=gain.savings_per_day
        )
        judged[index] = judged[index]._replace(row=row)
    judged.sort(key=_rank)

    resized = [each for each in judged if each.size and can_be_tried(each)]
    idle = [each for each in judged if each.row.verdict == "idle"]
    resizing = trials.gain(resized)
    everything = trials.gain([*resized, *idle]) if idle else resizing
    if everything.gpus > resizing.gpus:
        everything = trials.with_fewest(idle, everything, besides=resized)
    rows = tuple(each.row for each in judged)
    measured = [row for row in rows if row.used_milli is not None]
    nameless = measurements.cards and histories and not any(h.cards or h.shared for h in histories)
    summary = UsageSummary(
        hours=measurements.hours,
        memory_margin_percent=round(100 * MEMORY_MARGIN),
        requested_milli=sum(row.requested_milli for row in rows),
        measured_milli=sum(row.requested_milli for row in measured),
        used_milli=sum(row.used_milli or 0 for row in measured),
        resizing=trials.with_fewest(resized, resizing),
        stopping_idle=_beyond(everything, resizing, idle),
        namespaces=tuple(sorted(_by_namespace(rows), key=lambda total: -total.returned_milli)),
        warnings=(*measurements.warnings, *([_NO_POD_LABELS] if nameless else [])),
    )
    return replace(scan, usage=rows, usage_summary=summary)


class _Trials:
    """Plans the cluster again with some of the advice followed, and compares with the scan."""

    def __init__(
        self, scan: Scan, fleet: Fleet, pools: Sequence[FoundPool], desired: Desired, effort: float
    ) -> None:
        self.pools = {node.node.name: pool.nodes for pool in pools for node in pool.nodes}
        self._policies = {node.node.name: pool.name for pool in pools for node in pool.nodes}
        self._fleet, snapshot = fleet, fleet.snapshot
        policies, self._prices = pools_and_prices(pair_up(desired, snapshot), snapshot.nodes)
        self._rules = {rules.policy: rules for rules, _ in policies}
        self._effort = effort * min(_NODES_AT_FULL_EFFORT / max(len(self.pools), 1), 1)
        self.affordable = min(_WORK // max(len(fleet.names), 1), _MOST_PLANS)
        self._before = {plan.policy: _spare_nodes(plan) for plan in scan.consolidations}

    def gain(self, followed: Sequence[Judged]) -> Gain:
        """Return what following all that advice would free. Pools that gain nothing don't count."""
        touched = sorted({policy for each in followed for policy in self._policies_of(each)})
        if not touched:
            return Gain()
        snapshot = with_advice(self._fleet.snapshot, followed, self.pools)
        rules, prices = [self._rules[policy] for policy in touched], self._prices
        nodes = gpus = 0
        hourly, gaining = Decimal(0), set()
        for plan in consolidate(rules, snapshot, prices=prices, effort=self._effort):
            before, after = self._before[plan.policy], _spare_nodes(plan)
            if (more := self._gpus(after) - self._gpus(before)) > 0:
                gaining.add(plan.policy)
                nodes, gpus = nodes + max(len(after) - len(before), 0), gpus + more
                hourly += max(_price(after, prices) - _price(before, prices), Decimal(0))
        names = tuple(each.row.workload for each in followed if gaining & self._policies_of(each))
        return Gain(workloads=names, nodes=nodes, gpus=gpus, savings_per_day=24 * hourly)

    def with_fewest(
        self, ranked: Sequence[Judged], whole: Gain, besides: Sequence[Judged] = ()
    ) -> Gain:
        """Return the gain of the fewest top-ranked workloads that free as much as all of them do.

        `whole` is that of all of them. The advice for `besides` is followed in every plan. The
        search halves the list, and in a large cluster it stops early, with a few too many.
        """
        gaining = set(whole.workloads)
        useful = [each for each in ranked if each.row.workload in gaining]
        too_few, enough, best = 0, len(useful), whole
        for _ in range(self.affordable):
            if (count := (too_few + enough) // 2) == too_few:
                break
            gain = self.gain([*besides, *useful[:count]])
            if gain.gpus >= whole.gpus:
                enough, best = count, gain
            else:
                too_few = count
        return best

    def _policies_of(self, judged: Judged) -> set[str]:
        homes = (replica.node.node.name for replica in judged.history.replicas)
        return {self._policies.get(name, "") for name in homes} & self._before.keys()

    def _gpus(self, names: set[str]) -> int:
        return sum(self._fleet.nodes[self._fleet.index[name]].gpus for name in names)


def _spare_nodes(plan: Consolidation) -> set[str]:
    """Return the pool's nodes that are empty already, or that the whole plan would empty."""
    empty = {node.node for node in plan.nodes if node.role == "empty"}
    return empty | {drain.node for drain in all_drains([plan]) if not drain.partial}


def _price(names: set[str], prices: Mapping[str, Decimal]) -> Decimal:
    return sum((prices.get(name, Decimal(0)) for name in names), Decimal(0))


def _beyond(more: Gain, less: Gain, added: Sequence[Judged]) -> Gain:
    if more.gpus <= less.gpus:
        return Gain()
    return Gain(
        workloads=tuple(each.row.workload for each in added if each.row.workload in more.workloads),
        nodes=max(more.nodes - less.nodes, 0),
        gpus=more.gpus - less.gpus,
        savings_per_day=max(more.savings_per_day - less.savings_per_day, Decimal(0)),
    )


def _rank(judged: Judged) -> tuple[Decimal, int, int, int, str, str]:
    row = judged.row
    money, nodes = row.savings_per_day or Decimal(0), row.nodes_freed or 0
    return -money, -nodes, -row.returned_milli, _ORDER.index(row.verdict), row.workload, row.kind


def _by_namespace(rows: Sequence[WorkloadUsage]) -> Iterator[NamespaceUsage]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.namespace].append(row)
    for namespace, members in sorted(groups.items()):
        verdicts = [row.verdict for row in members]
        used = [row.used_milli for row in members if row.used_milli is not None]
        yield NamespaceUsage(
            namespace=namespace,
            requested_milli=sum(row.requested_milli for row in members),
            used_milli=sum(used) if used else None,
            returned_milli=sum(row.returned_milli for row in members),
            idle=verdicts.count("idle"),
            oversized=verdicts.count("oversized"),
            unknown=verdicts.count("unknown"),
        )
