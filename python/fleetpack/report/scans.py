"""A scan in one screen. The page in scan_page.py is made of the same parts."""

from collections.abc import Iterator
from pathlib import PurePath

from fleetpack.model.consolidations import Consolidation, all_drains, next_drains, whole_impact
from fleetpack.model.scan import Scan, ScannedPool
from fleetpack.report import goals, objects, phrases, pools
from fleetpack.report.document import Block, Folded, Heading, Paragraph, Span, Table, Text, code
from fleetpack.report.sketch import short_names
from fleetpack.support.wording import counted, listed

NO_GPUS = "No node of this cluster has a GPU."


def scan_document(scan: Scan, *, detailed: bool = False) -> Iterator[Block]:
    yield Heading(verdict(scan))
    if scan.capacity.gpus:
        yield Paragraph(" ".join(filter(None, (cost(scan), bolder(scan), _capacity(scan)))))
    if scan.pools:
        yield _pool_table(scan)
        yield from goals.waiting_section(scan.consolidations, most=3)
        yield from pools.holds_section(scan.holds)
        for title, table in details(scan) if detailed else ():
            yield Folded(title, [table])
    yield from cautions(scan)
    if scan.pools:
        page = (" For every move, add ", code("-o html > scan.html"), ".")
        yield Paragraph((*next_step(scan), *(() if detailed else page)))


def verdict(scan: Scan) -> str:
    freed, owned = scan.without_downtime, scan.capacity
    if not scan.pools:
        return NO_GPUS
    if not owned.gpus:
        return "The use of this cluster's GPUs can't be read, so nothing can be freed."
    if not freed.nodes:
        return f"No node can be freed {'without downtime' if scan.with_downtime.nodes else 'now'}."
    money = f", which saves {phrases.savings(freed)}" if freed.savings_per_day else ""
    return (
        f"{freed.gpus:,} of {counted(owned.gpus, 'GPU')} ({counted(freed.nodes, 'node')}) "
        f"can be freed with no downtime{money}."
    )


def _capacity(scan: Scan) -> str:
    owned = scan.capacity
    used, stranded, empty = map(
        phrases.rough_gpus, (owned.used_milli, owned.stranded_milli, owned.empty_milli)
    )
    parts = [
        f"{used} in use",
        f"{stranded} stranded on nodes that are in use",
        f"{empty} on nodes that are empty already" if owned.empty_milli else "",
    ]
    size = f"{counted(owned.gpus, 'GPU')} on {counted(owned.nodes, 'node')}"
    return f"The cluster has {size}: {phrases.clauses(parts)}."


def cost(scan: Scan) -> str:
    freed = scan.without_downtime
    if not freed.restarts:
        return ""
    duration = phrases.duration(scan.consolidations)
    first = f", {freed.surges:,} of them by starting the replacement first" if freed.surges else ""
    return f"That moves {phrases.restarts(freed)}{first}. {duration}".rstrip()


def bolder(scan: Scan) -> str:
    safe, more = scan.without_downtime, scan.with_downtime
    if more.gpus <= safe.gpus:
        return "Allowing downtime would free no more."
    saved = more.savings_per_day - safe.savings_per_day
    partly = "" if more.priced_nodes == more.nodes else " on the nodes with a price"
    money = f", worth {phrases.about(saved)} a day{partly}," if saved > 0 else ""
    gpus = counted(more.gpus - safe.gpus, "GPU")
    return (
        f"{'Another ' if safe.gpus else ''}{gpus}{money} can be freed if "
        f"{counted(more.services_down, 'service')} may go down for a restart."
    )


def ranked_pools(scan: Scan) -> list[tuple[ScannedPool, Consolidation]]:
    found = {pool.policy: pool for pool in scan.pools}
    return [(found[plan.policy], plan) for plan in pools.by_importance(scan.consolidations)]


def hardware(pool: ScannedPool) -> str:
    models = [model.removeprefix("NVIDIA-").removesuffix("-SHARED") for model in pool.models]
    ways = [way for way in pool.sharing if way != "kai"]
    return ", ".join(filter(None, (listed(models, 2), *ways)))


def in_use(pool: ScannedPool, plan: Consolidation, scan: Scan) -> str:
    unknown = pool.pods.keys() <= set(scan.capacity.unknown_nodes)
    return "unknown" if unknown else phrases.in_use([plan])


def _pool_table(scan: Scan) -> Table:
    priced = bool(scan.without_downtime.priced_nodes)
    rows: list[list[Text]] = []
    for pool, plan in ranked_pools(scan):
        freed = whole_impact([plan])
        rows.append(
            [
                code(pool.policy),
                hardware(pool),
                f"{len(pool.pods):,}",
                in_use(pool, plan, scan),
                Span(phrases.nodes_and_gpus(freed), "good") if freed.nodes else "-",
                *[phrases.money(freed.savings_per_day) if freed.priced_nodes else "-"] * priced,
            ]
        )
    return Table(["Pool", "Cards", "Nodes", "GPUs in use", "To free", *["A day"] * priced], rows)


def details(scan: Scan) -> Iterator[tuple[str, Table]]:
    plans = scan.consolidations
    names = short_names([node.node for plan in plans for node in plan.nodes])
    if drains := all_drains(plans):
        table = pools.move_table(drains, {drain.node for drain in next_drains(plans)}, names)
        yield f"Moves ({len(table.rows):,})", table
    if kept := [node for plan in plans for node in plan.kept]:
        yield f"Nodes that stay ({len(kept):,})", pools.kept_table(kept, names)


def cautions(scan: Scan) -> Iterator[Block]:
    warnings = dict.fromkeys(warning for plan in scan.consolidations for warning in plan.warnings)
    yield from pools.warning_list([*_unknown(scan), *warnings])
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
        install = code("fleetpack install --allow steer,surge")
        return (
            f"Wrote {count} to ",
            code(folder),
            ". Read and commit them. Their moves need ",
            install,
            ".",
        )
    freed = scan.without_downtime
    unpriced = freed.priced_nodes < freed.nodes
    prices = (" For money, add ", code("--cost-per-hour TYPE=PRICE"), ".") if unpriced else ()
    return ("To get these policies, run ", code("fleetpack scan --write DIR"), ".", *prices)
