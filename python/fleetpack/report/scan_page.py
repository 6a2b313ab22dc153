"""Makes the page of `scan -o html`: one file that loads nothing, to pass around or to print.

This module gathers what templates/scan_page.html shows. Its readers may not know Kubernetes well,
so the page gives reasons in plain words, and explains the few terms that it uses.
"""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

from msgspec.structs import replace

from fleetpack.model.consolidations import Consolidation, whole_impact
from fleetpack.model.scan import Scan, ScannedPool
from fleetpack.report import goals, phrases, scan_rows, scans
from fleetpack.report.document import Paragraph, Span
from fleetpack.report.html import fill_template
from fleetpack.report.plain_reasons import tally_in_plain_words
from fleetpack.report.pool_layout import LEGEND, Panel, panels_of
from fleetpack.report.usage import rough
from fleetpack.support.wording import counted

_SIZES = {"most": 1500, "many": 400}  # by the GPUs of the whole cluster, so pools share one scale
_WORDS = {
    "In use": "GPUs, or parts of GPUs, that pods have asked for, however busy the pods keep them.",
    "Stranded": "Idle GPUs on a node that has other work. They are paid for while the node runs.",
    "Freed": "The node is empty, so that it can be removed. The saving starts with its removal.",
    "Surge": "A move in which the new pod starts first. The old pod goes once the new one serves.",
    "Evict": "A move in which the old pod stops first, while the service's other pods carry on.",
    "Downtime": "A time in which a service has no pod to answer its requests.",
    "Anchor": "A small pod of fleetpack's that draws a new pod to the node that was planned.",
    "Pass": "One run of fleetpack. Each pass empties as many nodes as the policies allow.",
    "Month": "730 hours, at the prices that the scan was given.",
}


class _Tile(NamedTuple):
    figure: str
    meaning: str
    style: str = ""


class _BarPart(NamedTuple):
    style: str
    milli: int
    title: str
    label: str  # as much of the title as there is room for


class _Pool(NamedTuple):
    name: str
    about: str
    outcome: Span
    panels: list[Panel]


def scan_page(scan: Scan) -> str:
    """Return the whole page."""
    script = files(__package__).joinpath("templates/scan_page.js").read_text()
    ranked = scans.ranked_pools(scan) if scans.has_figures(scan) else []
    pools = [_pool(pool, plan, scan) for pool, plan in ranked]
    boxes = [box for pool in pools for panel in pool.panels for box in panel.boxes]
    nodes = scan_rows.node_rows(scan) if pools else []
    moves = scan_rows.move_rows(scan) if pools else []
    numbers = {node.name: number for number, node in enumerate(nodes)}
    colors = {"used", "idle", "moving", "freed", "empty", *(box.state for box in boxes)}
    return fill_template(
        "scan_page.html",
        origin=f"fleetpack scan, {scans.when(scan)}",
        verdict=scans.verdict(scan),
        lead=list(scans.lead(scan)),
        tiles=[list(_capacity_tiles(scan)), list(_gain_tiles(scan)), *_usage_tiles(scan)],
        bars={"Now": _bar(scan, 0), "After": _bar(scan, scan.without_downtime.gpus)},
        legend={color: meaning for color, meaning in LEGEND.items() if color in colors},
        size=next((name for name, least in _SIZES.items() if scan.capacity.gpus > least), "few"),
        pools=pools,
        drawn={box.node for box in boxes},
        numbers=numbers,
        findings=[*(scans.findings(scan, detailed=True) if pools else ()), *scans.cautions(scan)],
        moves=moves,
        nodes=nodes,
        words=_WORDS,
        closing=[Paragraph(scans.next_step(scan))] if pools else [],
        node_data=[node.for_script(numbers) for node in nodes],
        move_keys=[move.keys for move in moves],
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _capacity_tiles(scan: Scan) -> Iterator[_Tile]:
    """Yield the cluster's GPUs, then the parts that add up to them, then what is left out."""
    owned = scan.capacity
    used, stranded, empty = scans.capacity_parts(owned)
    yield _Tile(f"{owned.gpus:,}", f"GPUs on {counted(owned.nodes, 'node')}")
    yield _Tile(used, "GPUs in use")
    yield _Tile(stranded, "GPUs stranded")
    if owned.empty_milli:
        yield _Tile(empty, "GPUs on empty nodes")
    if owned.broken_nodes:
        yield _Tile(counted(len(owned.broken_nodes), "node"), "broken, and not counted", "fault")


def _gain_tiles(scan: Scan) -> Iterator[_Tile]:
    owned, freed = scan.capacity, scan.without_downtime
    yield _Tile(f"{freed.gpus:,}", "GPUs to free, no downtime", "gain")
    if freed.savings_per_day:
        partly = phrases.only_priced(freed.priced_nodes, freed.nodes)
        yield _Tile(phrases.a_month(freed.savings_per_day), f"a month to save{partly}", "gain")
    if owned.empty_cost_per_day:
        partly = phrases.only_priced(owned.priced_empty_nodes, len(owned.empty_nodes))
        yield _Tile(phrases.a_month(owned.empty_cost_per_day), f"a month for empty nodes{partly}")
    yield _Tile(f"+{max(scan.with_downtime.gpus - freed.gpus, 0):,}", "GPUs more with downtime")
    if waiting := goals.waiting_pods(scan.consolidations):
        yield _Tile(counted(len(waiting), "pod"), "waiting, though enough GPUs are free in all")


def _usage_tiles(scan: Scan) -> Iterator[list[_Tile]]:
    """Yield one more row of tiles if use was measured: owned, requested, used, and the gain."""
    summary = scan.usage_summary
    if summary is None or not summary.measured_milli:
        return
    measured = rough(summary.measured_milli)
    partly = f", of {measured} measured" * (summary.measured_milli < summary.requested_milli)
    tiles = [
        _Tile(f"{scan.capacity.gpus:,}", "GPUs owned"),
        _Tile(rough(summary.requested_milli), "requested"),
        _Tile(rough(summary.used_milli), f"used on average{partly}"),
        _Tile(f"+{summary.resizing.gpus:,}", "more to free by resizing", "gain"),
    ]
    if summary.stopping_idle.gpus:
        tiles.append(
            _Tile(f"+{summary.stopping_idle.gpus:,}", "by stopping idle workloads", "gain")
        )
    yield tiles


def _bar(scan: Scan, freed: int) -> list[_BarPart]:
    """Return the parts of the cluster's GPUs, once `freed` of the stranded ones are freed."""
    owned = scan.capacity
    stranded = max(owned.stranded_milli - 1000 * freed, 0)
    amounts = [owned.used_milli, stranded, owned.stranded_milli - stranded, owned.empty_milli]
    figures = phrases.parts_of_whole(amounts)
    parts = []
    for style, milli, figure in zip(
        ("used", "idle", "freed", "empty"), amounts, figures, strict=True
    ):
        if milli > 0:
            title = f"{figure} {LEGEND[style].partition(':')[0]}"
            percent = milli / (10 * owned.gpus)
            label = title if percent > 12 else figure if percent > 4 else ""
            parts.append(_BarPart(style, milli, title, label))
    return parts


def _pool(pool: ScannedPool, plan: Consolidation, scan: Scan) -> _Pool:
    freed, use = whole_impact([plan]), scans.in_use(plan, scan)
    if freed.nodes:
        money = f", {phrases.savings(freed)}" if freed.savings_per_day else ""
        outcome = Span(f"frees {phrases.nodes_and_gpus(freed)}{money}", "good")
    else:
        why = f": {tally_in_plain_words(plan.kept)}" if plan.kept else ""
        outcome = Span(f"nothing to free{why}", "dim")
    facts = (scans.hardware(pool), "use unknown" if use == "unknown" else f"{use} GPUs in use")
    broken = set(scan.capacity.broken_nodes)
    working = tuple(node for node in plan.nodes if node.node not in broken)
    panels = panels_of(replace(plan, nodes=working))
    return _Pool(pool.policy, " · ".join(filter(None, facts)), outcome, panels)
