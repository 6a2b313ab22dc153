"""Says what a scan found, in one screen. The page in scan_page.py is made of the same parts."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from fleetpack.model.consolidations import Consolidation, all_drains, next_drains, whole_impact
from fleetpack.model.names import PREFIX
from fleetpack.model.reasons import Reason
from fleetpack.model.scan import Capacity, CostlyNode, Scan, ScannedPool
from fleetpack.report import goals, objects, phrases, pools
from fleetpack.report.document import Block, Folded, Heading, Paragraph, Span, Table, Text, code
from fleetpack.report.node_names import short_names
from fleetpack.report.usage import usage_lead, usage_sections
from fleetpack.support.wording import counted, listed

_MOST_SERVICES_NAMED = 5
_MOST_COSTLY_NODES = 3


def scan_document(scan: Scan, *, detailed: bool = False) -> Iterator[Block]:
    """Yield the scan for a terminal or, `detailed` with every move and node, for Markdown."""
    yield Heading(verdict(scan))
    yield from lead(scan, with_capacity=True)
    if scan.pools:
        yield _pool_table(scan)
        yield from findings(scan, detailed=detailed)
        yield from _details(scan) if detailed else ()
    yield from cautions(scan)
    if scan.pools:
        page = (" For every move, add ", code("-o html"), ".")
        yield Paragraph((*next_step(scan), *(() if detailed else page)))


def has_figures(scan: Scan) -> bool:
    """Say whether the scan has GPUs to count and to draw."""
    return bool(scan.capacity.gpus)


def when(scan: Scan) -> str:
    return f"{'cluster as of' if scan.dated else 'scanned at'} {phrases.moment(scan.time)}"


def verdict(scan: Scan) -> str:
    """Return the headline: what there is to gain or, failing that, why there is nothing."""
    freed, owned = scan.without_downtime, scan.capacity
    if scan.missing_pods:
        return "Pods are missing from this dump, so its GPUs' use is unknown."
    if not owned.gpus:
        if owned.broken_nodes and not owned.unknown_nodes:
            return "No node of this cluster offers a GPU."
        unknown = "The use of this cluster's GPUs can't be read, so nothing can be freed."
        return unknown if scan.pools else "No node of this cluster has a GPU."
    if not freed.nodes:
        return _empty_nodes(owned) or _none_to_free(scan)
    money = f", which saves {phrases.savings(freed)}" if freed.savings_per_day else ""
    return (
        f"{freed.gpus:,} of {counted(owned.gpus, 'GPU')} ({counted(freed.nodes, 'node')}) "
        f"can be freed with no downtime{money}."
    )


def lead(scan: Scan, *, with_capacity: bool = False) -> Iterator[Block]:
    """Yield what follows the headline: its price, what more could be had, and what is broken."""
    owned, freed = scan.capacity, scan.without_downtime
    if has_figures(scan):
        sentences = [
            _cost(scan),
            _none_to_free(scan, "other ") if owned.empty_nodes and not freed.nodes else "",
            _empty_nodes(owned) if freed.nodes else "",
            _gain_of_downtime(scan),
            _capacity(owned) if with_capacity else "",
        ]
        yield Paragraph(" ".join(filter(None, sentences)))
        yield from usage_lead(scan)
    if broken := owned.broken_nodes:
        total = owned.nodes + len(owned.unknown_nodes) + len(broken)
        are = "is broken and offers" if len(broken) == 1 else "are broken and offer"
        fault = f"{len(broken):,} of {counted(total, 'GPU node')} {are} no GPU"
        advice = "Check the driver and the device plugin there. The other figures leave them out."
        yield Paragraph((Span(fault, "bad"), f": {listed(broken, 3)}. {advice}"))


def findings(scan: Scan, *, detailed: bool) -> Iterator[Block]:
    """Yield the sections that every output has after its pools."""
    yield from goals.waiting_section(scan.consolidations, most=3)
    if scan.costly_nodes:
        yield from (_costly_node_table if detailed else _costly_node_list)(scan.costly_nodes)
    yield from pools.blocker_groups_section(scan.holds)
    yield from _probe_advice(scan)
    yield from usage_sections(scan, detailed=detailed)
    down = scan.with_downtime.workloads_down
    if detailed and len(down) > _MOST_SERVICES_NAMED and _downtime_frees_more(scan):
        yield Heading(f"Services that would go down, if downtime were allowed ({len(down):,})")
        yield Table(["Workload"], [[code(workload)] for workload in down])


def _costly_node_list(nodes: Sequence[CostlyNode]) -> Iterator[Block]:
    """Name the dearest nodes that are empty or too large, in few enough lines for a terminal."""

    def named(node: CostlyNode) -> str:
        price = "" if node.cost_per_day is None else f" ({phrases.about(node.cost_per_day)} a day)"
        return node.node + price

    for title, too_large in (("Empty", False), ("Could be swapped for a cheaper type", True)):
        if names := [named(node) for node in nodes if bool(node.cheaper_types) == too_large]:
            yield Paragraph(f"{title}: {listed(names, _MOST_COSTLY_NODES)}.")
    yield from _swap_advice(nodes)


def _costly_node_table(nodes: Sequence[CostlyNode]) -> Iterator[Block]:
    priced = any(node.cost_per_day is not None for node in nodes)
    rows: list[list[Text]] = []
    for node in nodes:
        cheaper = " or ".join(node.cheaper_types)
        advice = f"swap it for {cheaper}" if cheaper else "remove it, since it is empty"
        amounts = (node.cost_per_day, node.savings_per_day) if priced else ()
        money = ["" if amount is None else phrases.about(amount) for amount in amounts]
        rows.append([code(node.node), advice, *money])
    yield Heading(f"Nodes that are empty or too large ({len(nodes):,})")
    yield Table(["Node", "What would help", *["Costs a day", "Saves a day"] * priced], rows)
    yield from _swap_advice(nodes)


def _probe_advice(scan: Scan) -> Iterator[Block]:
    """Yield the safe remedy for pods without a probe, for which the table offers only downtime."""
    kept = (node for plan in scan.consolidations for node in plan.kept)
    if count := sum(any(each.reason == Reason.NO_PROBE for each in k.blockers) for k in kept):
        yield Paragraph(
            f"On {counted(count, 'node')}, a GPU pod has no probe. Rather than allow downtime, "
            "give it a readiness probe."
        )


def _swap_advice(nodes: Sequence[CostlyNode]) -> Iterator[Block]:
    if any(node.cheaper_types for node in nodes):
        option = code(f'{PREFIX}replace-nodes: "true"')
        yield Paragraph(("With ", option, ", fleetpack has the autoscaler make the swaps."))


def capacity_parts(owned: Capacity) -> list[str]:
    """Return the GPUs in use, stranded and empty, rounded so that they add up to all GPUs."""
    return phrases.parts_of_whole([owned.used_milli, owned.stranded_milli, owned.empty_milli])


def _none_to_free(scan: Scan, other: str = "") -> str:
    how = "without downtime" if scan.with_downtime.nodes else "now"
    return f"No {other}node can be freed {how}."


def _empty_nodes(owned: Capacity) -> str:
    """Say what the empty nodes cost. Removing them takes no move, so it is the easiest saving."""
    if not (count := len(owned.empty_nodes)):
        return ""
    text = f"{counted(count, 'GPU node is', 'GPU nodes are')} empty already"
    if not owned.empty_cost_per_day:
        return f"{text}."
    partly = phrases.only_priced(owned.priced_empty_nodes, count)
    return f"{text}, at a cost of {phrases.about(owned.empty_cost_per_day)} a day{partly}."


def _capacity(owned: Capacity) -> str:
    used, stranded, empty = capacity_parts(owned)
    parts = [
        f"{used} in use",
        f"{stranded} stranded on nodes that are in use",
        f"{empty} on nodes that are empty already" if owned.empty_milli else "",
    ]
    gpus = counted(owned.gpus, "working GPU" if owned.broken_nodes else "GPU")
    return f"The cluster has {gpus} on {counted(owned.nodes, 'node')}: {phrases.clauses(parts)}."


def _cost(scan: Scan) -> str:
    freed = scan.without_downtime
    if not freed.restarts:
        return ""
    duration = phrases.duration(scan.consolidations)
    which = "" if freed.surges == freed.restarts else f"{freed.surges:,} of them "
    first = f", {which}by starting the replacement first" if freed.surges else ""
    return f"That moves {phrases.restarts(freed)}{first}. {duration}".rstrip()


def _downtime_frees_more(scan: Scan) -> bool:
    return scan.with_downtime.gpus > scan.without_downtime.gpus


def _gain_of_downtime(scan: Scan) -> str:
    safe, more = scan.without_downtime, scan.with_downtime
    if not _downtime_frees_more(scan):
        return "Allowing downtime would free no more."
    saved = more.savings_per_day - safe.savings_per_day
    partly = "" if more.priced_nodes == more.nodes else " on the nodes with a price"
    money = f", worth {phrases.about(saved)} a day{partly}," if saved > 0 else ""
    gain = f"{'Another ' if safe.gpus else ''}{counted(more.gpus - safe.gpus, 'GPU')}{money}"
    if not more.workloads_down:
        # Allowing downtime also lets pods move whose replacements can't prove that they serve.
        return f"{gain} can be freed if the risk of downtime is accepted."
    names = listed([phrases.workload_name(w) for w in more.workloads_down], _MOST_SERVICES_NAMED)
    services = counted(more.services_down, "service")
    return f"{gain} can be freed if downtime is allowed, so that {services} may go down: {names}."


def ranked_pools(scan: Scan) -> list[tuple[ScannedPool, Consolidation]]:
    found = {pool.policy: pool for pool in scan.pools}
    return [(found[plan.policy], plan) for plan in pools.by_importance(scan.consolidations)]


def hardware(pool: ScannedPool) -> str:
    models = [model.removeprefix("NVIDIA-").removesuffix("-SHARED") for model in pool.models]
    ways = [way for way in pool.sharing if way != "kai"]
    return ", ".join(filter(None, (listed(models, 2), *ways)))


def in_use(plan: Consolidation, scan: Scan) -> str:
    """Return the pool's GPUs in use, such as "3 of 8", without its broken nodes."""
    broken = set(scan.capacity.broken_nodes)
    working = tuple(node for node in plan.nodes if node.node not in broken)
    cards = [used for node in working if node.known for used in node.before]
    if not cards:
        return "unknown" if working else "none"
    return f"{phrases.gpu_amount(sum(cards))} of {len(cards):,}"


def _pool_table(scan: Scan) -> Table:
    priced, broken = bool(scan.without_downtime.priced_nodes), set(scan.capacity.broken_nodes)
    rows: list[list[Text]] = []
    for pool, plan in ranked_pools(scan):
        freed = whole_impact([plan])
        rows.append(
            [
                code(pool.policy),
                hardware(pool),
                f"{len(pool.pods.keys() - broken):,}",
                in_use(plan, scan),
                Span(phrases.nodes_and_gpus(freed), "good") if freed.nodes else "-",
                *[phrases.money(freed.savings_per_day) if freed.priced_nodes else "-"] * priced,
            ]
        )
    return Table(["Pool", "Cards", "Nodes", "GPUs in use", "To free", *["A day"] * priced], rows)


def _details(scan: Scan) -> Iterator[Folded]:
    plans = scan.consolidations
    names = short_names([node.node for plan in plans for node in plan.nodes])
    if drains := all_drains(plans):
        table = pools.move_table(drains, {drain.node for drain in next_drains(plans)}, names)
        yield Folded(f"Moves ({len(table.rows):,})", [table])
    if kept := [node for plan in plans for node in plan.kept]:
        yield Folded(f"Nodes that stay ({len(kept):,})", [pools.kept_table(kept, names)])


def cautions(scan: Scan) -> Iterator[Block]:
    warnings = dict.fromkeys(warning for plan in scan.consolidations for warning in plan.warnings)
    of_usage = scan.usage_summary.warnings if scan.usage_summary else ()
    yield from pools.warning_list([*of_usage, *_unknown(scan), *warnings])
    yield from objects.problem_sections(scan.problems)


def _unknown(scan: Scan) -> Iterator[str]:
    if names := scan.capacity.unknown_nodes:
        kept = (node for plan in scan.consolidations for node in plan.kept)
        why = next((f". For {k.node}: {k.message}" for k in kept if k.node == names[0]), "")
        yield f"the totals leave out {counted(len(names), 'node')} whose GPU use is unknown{why}"


def next_step(scan: Scan) -> tuple[str | Span, ...]:
    if scan.written:
        folder = PurePath(scan.written[0]).parent
        count = counted(len(scan.written), "policy", "policies")
        then = ". Read and commit that folder, then install the job as docs/adopting.md describes."
        return (f"Wrote {count} to ", code(folder), then)
    freed = scan.without_downtime
    owned = scan.capacity
    unpriced = freed.priced_nodes < freed.nodes or owned.priced_empty_nodes < len(owned.empty_nodes)
    prices = (" For money, add ", code("--cost-per-hour TYPE=PRICE"), ".") if unpriced else ()
    return ("To get these policies, add ", code("--write DIR"), ".", *prices)
