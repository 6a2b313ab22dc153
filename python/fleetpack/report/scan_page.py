"""A scan as one HTML page that loads nothing.

Each pool is drawn twice, with every node in the same place and those that get emptied last, so the
gain is one green block however large the pool is.
"""

import base64
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import files

import msgspec

from fleetpack.model.consolidations import Consolidation, Move, NodeUsage, all_drains, whole_impact
from fleetpack.model.scan import Scan, ScannedPool
from fleetpack.report import goals, phrases, pools, scans
from fleetpack.report.document import Heading, Paragraph, Span, printable
from fleetpack.report.html import attribute, inline, to_html
from fleetpack.support.wording import counted

_LEGEND = {
    "used": "in use",
    "idle": "stranded: idle, on a node in use",
    "moving": "to be moved",
    "freed": "freed",
    "empty": "empty already",
}
_SIZES = {"most": 1500, "many": 400}  # by the GPUs of the whole cluster, so pools share one scale


class _Tip(msgspec.Struct):
    """What the script shows of a node."""

    name: str
    fate: str
    now: list[str]
    after: list[str]
    related: list[int]  # the nodes that it gives pods to, or takes them from


def scan_page(scan: Scan) -> str:
    style, script = (
        files(__package__).joinpath(f"scan_page.{kind}").read_text() for kind in ("css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    rules = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    names = [node.node for plan in scan.consolidations for node in plan.nodes]
    numbers = {name: number for number, name in enumerate(names)}
    tips = json.dumps(msgspec.to_builtins(list(_tips(scan, numbers)))).replace("<", "\\u003c")
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{rules}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{inline(scans.verdict(scan))}</title><style>{style}</style></head><body>",
        *_body(scan, numbers),
        '<div id="tip" class="panel" role="status" hidden></div>',
        f'<script id="nodes" type="application/json">{tips}</script>',
        f"<script>{script}</script></body></html>",
    ]
    # ASCII comes through any locale and any shell's redirection unharmed.
    return "\n".join(parts).encode("ascii", "xmlcharrefreplace").decode()


def _body(scan: Scan, numbers: dict[str, int]) -> Iterator[str]:
    when = Paragraph(Span(f"fleetpack scan, cluster as of {phrases.moment(scan.time)}", "dim"))
    yield to_html([when, Heading(scans.verdict(scan), 1)])
    if not scan.capacity.gpus:
        yield to_html(scans.cautions(scan))
        return
    lead = f"{scans.cost(scan)} {scans.bolder(scan)}"
    yield f'<p class="lead">{inline(lead)}</p>'
    yield f'<div class="tiles">{"".join(_tiles(scan))}</div>'
    legend = "".join(f'<span><i class="{key}"></i>{text}</span>' for key, text in _LEGEND.items())
    yield f'<div class="panel"><div class="bars">{"".join(_bars(scan))}</div>'
    yield f'<p class="legend">{legend}</p></div>'
    hint = "Each bar is one GPU, and each group a node. Point at a node, or click it, for its pods."
    yield to_html([Heading("Pools"), Paragraph(Span(hint, "dim"))])
    size = next((name for name, least in _SIZES.items() if scan.capacity.gpus > least), "few")
    unknown = set(scan.capacity.unknown_nodes)
    drawn = {name: number for name, number in numbers.items() if name not in unknown}
    for pool, plan in scans.ranked_pools(scan):
        yield from _pool(pool, plan, drawn, size)
    yield to_html([*pools.holds_section(scan.holds), *goals.waiting_section(scan.consolidations)])
    for title, table in scans.details(scan):
        yield to_html([Heading(title), table])
    yield to_html([*scans.cautions(scan), Paragraph(scans.next_step(scan))])


def _tiles(scan: Scan) -> Iterator[str]:
    owned, freed = scan.capacity, scan.without_downtime
    tiles = [
        ("", f"{owned.gpus:,}", f"GPUs on {counted(owned.nodes, 'node')}"),
        ("", phrases.rough_gpus(owned.used_milli), "in use"),
        ("", phrases.rough_gpus(owned.stranded_milli), "stranded"),
        *[("", phrases.rough_gpus(owned.empty_milli), "empty already")] * bool(owned.empty_milli),
        ("gain", f"{freed.gpus:,}", "to free, no downtime"),
        ("", f"+{scan.with_downtime.gpus - freed.gpus:,}", "more with downtime"),
    ]
    if waiting := goals.waiting_pods(scan.consolidations):
        tiles.append(("", f"{len(waiting):,}", "waiting on fragmentation"))
    for style, figure, meaning in tiles:
        yield f'<div class="tile {style}"><b>{figure}</b>{meaning}</div>'


def _bars(scan: Scan) -> Iterator[str]:
    owned, freed = scan.capacity, 1000 * scan.without_downtime.gpus
    for moment, gone in {"Now": 0, "After": freed}.items():
        parts = {
            "used": owned.used_milli,
            "idle": owned.stranded_milli - gone,
            "freed": gone,
            "empty": owned.empty_milli,
        }
        yield f'<span>{moment}</span><div class="bar">'
        for style, milli in parts.items():
            if milli > 0:
                label = f"{phrases.rough_gpus(milli)} {_LEGEND[style].partition(':')[0]}"
                percent = milli / (10 * owned.gpus)
                shown = label if percent > 12 else label.split()[0] if percent > 4 else ""
                looks = f'class="{style}" style="flex-grow:{milli}"'
                yield f'<span {looks} title="{label}">{shown}</span>'
        yield "</div>"


def _pool(
    pool: ScannedPool, plan: Consolidation, numbers: dict[str, int], size: str
) -> Iterator[str]:
    freed = whole_impact([plan])
    money = f", {phrases.savings(freed)}" if freed.savings_per_day else ""
    gain = Span(f"frees {phrases.nodes_and_gpus(freed)}{money}", "good")
    drawn = any(node.before and node.node in numbers for node in plan.nodes)
    used = f"{phrases.in_use([plan])} GPUs in use" if drawn else "use unknown"
    about = Span(" · ".join(filter(None, (scans.hardware(pool), used))), "dim")
    outcome = gain if freed.nodes else Span(f"nothing to free{_why(plan)}", "dim")
    yield f'<section class="panel pool"><header><h3>{inline(pool.policy)}</h3>'
    yield f'{inline(about)}{inline(outcome)}</header><div class="moments">'
    nodes = sorted((n for n in plan.nodes if n.before and n.node in numbers), key=_place)
    busy = sum(node.role != "empty" for node in nodes)
    moments = {"now": busy, "after": busy - freed.nodes} if freed.nodes else {"now": busy}
    for moment, count in moments.items() if drawn else ():
        caption = f"{moment.title()}: {counted(count, 'node')} in use"
        yield f'<div class="{moment}"><p class="dim">{caption}</p>'
        boxes = "".join(_node(node, numbers[node.node], after=moment == "after") for node in nodes)
        yield f'<div class="nodes {size}">{boxes}</div></div>'
    yield "</div></section>"


def _why(plan: Consolidation) -> str:
    return f": {pools.reasons_tally(plan.kept)}" if plan.kept else ""


def _place(node: NodeUsage) -> tuple[bool, bool, int, int, str]:
    return (
        node.role == "empty",
        node.role != "kept",
        -len(node.before),
        -sum(node.before),
        node.node,
    )


def _node(node: NodeUsage, number: int, *, after: bool) -> str:
    emptied = "freed" if after else "moving"
    style = {"kept": "", "empty": "empty"}.get(node.role, emptied)
    cards = "".join(
        f'<i style="--use:{min(max(used // 10, 4), 100)}%"></i>' if used else "<i></i>"
        for used in (node.after if after else node.before)
    )
    name = attribute(node.node)
    return f'<button class="node {style}" data-node="{number}" aria-label="{name}">{cards}</button>'


def _tips(scan: Scan, numbers: dict[str, int]) -> Iterator[_Tip]:
    residents = {node: pods for pool in scan.pools for node, pods in pool.pods.items()}
    stays = {kept.node: kept for plan in scan.consolidations for kept in plan.kept}
    leaving = {drain.node: drain.moves for drain in all_drains(scan.consolidations)}
    arriving: dict[str | None, list[tuple[str, Move]]] = defaultdict(list)
    for source, moves in leaving.items():
        for move in moves:
            arriving[move.expected_on].append((source, move))
    for name in numbers:
        gone = {move.pod: move for move in leaving.get(name, ())}
        here = [(pod.pod, _pod(pod.pod, pod.gpu_milli)) for pod in residents.get(name, ())]
        now = [line + _departure(gone.get(pod)) for pod, line in here]
        after = [line for pod, line in here if pod not in gone]
        after += [f"{_pod(m.pod, m.gpu_milli)}, from {source}" for source, m in arriving[name]]
        others = {move.expected_on for move in gone.values()}
        others.update(source for source, _ in arriving[name])
        fate = f"It stays: {stays[name].message}" if name in stays else "It is emptied."
        related = sorted(numbers[other] for other in others if other in numbers)
        yield _Tip(printable(name), printable(fate), _lines(now), _lines(after), related)


def _pod(name: str, milli: int) -> str:
    return f"{name} ({phrases.gpu_amount(milli)} GPU)" if milli else f"{name} (no GPU)"


def _departure(move: Move | None) -> str:
    if move is None:
        return ""
    return f" → {move.expected_on}, by {move.method}" if move.to else " will not come back"


def _lines(lines: Sequence[str]) -> list[str]:
    return list(map(printable, lines))
