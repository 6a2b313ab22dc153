"""Draws a pool with block characters, for a terminal or a pull request's comment."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from fleetpack.model.consolidations import Consolidation
from fleetpack.report.document import Sketch, Span, Style, Text
from fleetpack.report.node_names import node_labels
from fleetpack.report.pool_layout import Box, Panel, panels_of
from fleetpack.support.wording import counted

_BARS = "·▁▂▃▄▅▆▇█"
_UNKNOWN = "?"
_MOST_NODES_LISTED = 16
_MOST_CARDS_LISTED = 16
_STYLES: dict[str, Style] = {"moving": "warn", "freed": "good", "unknown": "dim"}


def sketch(pool: Consolidation) -> Iterator[Sketch]:
    """Yield the pool's picture: a line for each node or, if the pool is large, for each moment."""
    if not (panels := panels_of(pool)):
        return
    boxes = panels[0].boxes
    most_cards = max(len(box.cards) for box in boxes)
    if len(boxes) <= _MOST_NODES_LISTED and most_cards <= _MOST_CARDS_LISTED:
        soon = {drain.node for drain in pool.drains}
        yield Sketch(list(_node_lines(panels, soon, most_cards)))
    else:
        yield Sketch(partial(_strips, panels))


def _node_lines(panels: Sequence[Panel], soon: set[str], most_cards: int) -> Iterator[Text]:
    planned = len(panels) > 1
    nodes = sorted(zip(panels[0].boxes, panels[-1].boxes, strict=True), key=lambda n: n[0].node)
    names = node_labels([now.node for now, _ in nodes])
    name_width = max(4, *map(len, names)) + 2
    repeat = 2 if most_cards <= 8 else 1
    bars_width = max(5, most_cards * (repeat + 1) - 1)

    def drawn(box: Box) -> Span:
        bars = (_UNKNOWN if box.state == "unknown" else _bar(used) for used in box.cards)
        text = " ".join(bar * repeat for bar in bars).ljust(bars_width)
        return Span(text, _STYLES.get(box.state, "code"))

    yield Span(f"{'node':{name_width}}{'now':{bars_width}}{'   after' * planned}", "dim")
    for name, (now, after) in zip(names, nodes, strict=True):
        then = (Span(" → ", "dim"), drawn(after)) if planned else ()
        yield (name.ljust(name_width), drawn(now), *then, "  ", _fate(now, after, soon))
    yield Span("One bar a GPU: ·· idle, ▄▄ half used, ██ full", "dim")


def _fate(now: Box, after: Box, soon: set[str]) -> Span:
    if after.state == "freed":
        return Span("emptied next" if now.node in soon else "emptied later", "good")
    if gain := sum(after.cards) - sum(now.cards):
        return Span("takes pods" if gain > 0 else "gives up pods", "dim")
    return Span({"empty": "already empty", "unknown": "use unknown"}.get(now.state, ""), "dim")


def _strips(panels: Sequence[Panel], width: int) -> Iterator[Text]:
    cards = sum(len(box.cards) for box in panels[0].boxes if box.state != "unknown")
    room = width - 13 - max(19, *(len(panel.caption) for panel in panels))
    per_column = max(1, -(-cards // max(room, 10)))
    for panel in panels:
        known = (box for box in panel.boxes if box.state != "unknown")
        means = sorted((_mean(box) for box in known for _ in box.cards), reverse=True)
        columns = [means[start : start + per_column] for start in range(0, cards, per_column)]
        bars = "".join(_bar(-(-sum(column) // len(column))) for column in columns)
        yield (Span(f"{panel.moment:7}", "dim"), *_colored(bars), f"  {panel.caption}")
    yield Span(f"One bar: {counted(per_column, 'GPU')}, fullest nodes first; · empty nodes", "dim")


def _mean(box: Box) -> int:
    """Return the mean use of the node's GPUs, which is 0 only if the node is empty."""
    return max(-(-sum(box.cards) // len(box.cards)), 1) if box.in_use else 0


def _colored(bars: str) -> Iterator[Span]:
    for idle, run in groupby(bars, key=lambda bar: bar == _BARS[0]):
        yield Span("".join(run), "good" if idle else "code")


def _bar(milli: int) -> str:
    if milli <= 0:
        return _BARS[0]
    return _BARS[min(max(round(milli * 8 / 1000), 1), 8)]
