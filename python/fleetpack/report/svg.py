"""Draws a pool as an SVG for the report branch. It follows the reader's light or dark theme."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from fleetpack.model.consolidations import Consolidation
from fleetpack.report.document import printable
from fleetpack.report.node_names import node_labels
from fleetpack.report.pool_layout import LEGEND, Box, Panel, panels_of
from fleetpack.support.wording import counted

_WIDTH = 900
_MARGIN = 16
_GUTTER = 28
_TOP = 62
_TALLEST = 430
_LETTER = 6.2  # the width of one, in a node's label
_LONGEST_NAME = 22
_TITLES = {"before": "Before this pass", "now": "Now", "after": "After the whole plan"}
STYLE = (
    "text{font:12px system-ui,sans-serif;fill:#59636e}.name{font-size:11px}"
    ".title{font-size:15px;font-weight:600;fill:#1f2328}.page{fill:#fff;stroke:#d1d9e0}"
    ".used{fill:#2f6fde}.idle{fill:#cfdcf3}.moving{fill:#e8830c}.freed{fill:#9fe3b4}"
    ".empty{fill:#e6e8eb}.unknown{fill:#c9b3e6}"
    "@media(prefers-color-scheme:dark){text{fill:#9ea7b3}.title{fill:#f0f6fc}"
    ".page{fill:#14181d;stroke:#3d444d}.used{fill:#5b9bff}.idle{fill:#263852}"
    ".moving{fill:#f5a13d}.freed{fill:#1f6b3c}.empty{fill:#2a2f36}.unknown{fill:#5b4680}}"
)


@dataclass(frozen=True)
class _Scale:
    bar: float
    height: float
    bar_gap: float
    node_gap: float
    label: float = 0  # the height of the node's name, where there is room for one


_SCALES = (
    _Scale(22, 48, 3, 16, label=16),
    _Scale(12, 26, 2, 10, label=16),
    _Scale(8, 22, 1, 6),
    _Scale(5, 16, 1, 4),
    _Scale(3, 12, 0, 3),
    _Scale(2, 9, 0, 2),
    _Scale(2, 7, 0, 1),
    _Scale(1, 6, 0, 1),
)


def pool_svg(pool: Consolidation, earlier: Consolidation | None = None) -> bytes:
    """Draw a pool that has GPUs, at the largest scale that fits a page.

    `earlier` is the pool before a pass that emptied some of its nodes.
    """
    panels = panels_of(pool, earlier)
    width = (_WIDTH - 2 * _MARGIN - _GUTTER * (len(panels) - 1)) // len(panels)
    for scale in _SCALES:
        places = list(_places(panels[0].boxes, scale, width))
        bottom = _TOP + places[-1][1] + scale.height + scale.label
        if bottom <= _TOP + _TALLEST:
            break
    height = round(bottom + 44)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" role="img">',
        f"<title>Nodes and GPUs of {_text(pool.policy)}</title><style>{STYLE}</style>",
        f'<rect class="page" x=".5" y=".5" width="{_WIDTH - 1}" height="{height - 1}" rx="6"/>',
    ]
    for number, panel in enumerate(panels):
        parts.append(f'<g transform="translate({_MARGIN + number * (width + _GUTTER)} {_TOP})">')
        parts += [*_heading(panel), *_nodes(panel, places, scale), "</g>"]
    return "\n".join([*parts, *_legend(height - 16), "</svg>\n"]).encode()


def _places(boxes: Sequence[Box], scale: _Scale, room: int) -> Iterator[tuple[float, float]]:
    """Yield the top left corner of each box, in lines that are at most `room` wide."""
    x = y = 0.0
    for box in boxes:
        label = min(len(box.node), _LONGEST_NAME) * _LETTER if scale.label else 0
        width = round(max(len(box.cards) * (scale.bar + scale.bar_gap) - scale.bar_gap, label))
        if x and x + width > room:
            x, y = 0, y + scale.height + scale.label + scale.node_gap
        yield x, y
        x += width + scale.node_gap


def _heading(panel: Panel) -> Iterator[str]:
    cards = [used for box in panel.boxes if box.in_use for used in box.cards]
    share = f", {sum(cards) / len(cards) / 10:.0f}% used" if cards else ""
    yield f'<text class="title" y="-34">{_TITLES[panel.moment]}</text>'
    yield f'<text y="-15">{panel.caption}: {counted(len(cards), "GPU")}{share}</text>'


def _nodes(panel: Panel, places: Sequence[tuple[float, float]], scale: _Scale) -> Iterator[str]:
    # One path a colour keeps the file small.
    paths: dict[str, list[str]] = defaultdict(list)
    for box, (x, y) in zip(panel.boxes, places, strict=True):
        back = "idle" if box.in_use else box.state
        front = "moving" if box.state == "moving" else "used"
        for start, count, used in _runs(box.cards, merge=not scale.bar_gap):
            left, width = x + start * (scale.bar + scale.bar_gap), count * scale.bar
            filled = max(round(scale.height * min(used, 1000) / 1000), 1) if used else 0
            if filled < scale.height:
                paths[back].append(_box(left, y, width, scale.height - filled))
            if filled:
                paths[front].append(_box(left, y + scale.height - filled, width, filled))
    if scale.label:
        labels = node_labels([box.node for box in panel.boxes], _LONGEST_NAME)
        for label, (x, y) in zip(labels, places, strict=True):
            baseline = y + scale.height + 13
            yield f'<text class="name" x="{x:g}" y="{baseline:g}">{_text(label)}</text>'
    for color, boxes in paths.items():
        yield f'<path class="{color}" d="{"".join(boxes)}"/>'


def _runs(cards: Sequence[int], merge: bool) -> Iterator[tuple[int, int, int]]:
    """Yield the first card, the number of cards and their use, for each rectangle to draw."""
    start = 0
    for end in range(1, len(cards) + 1):
        if not merge or end == len(cards) or cards[end] != cards[start]:
            yield start, end - start, cards[start]
            start = end


def _box(x: float, y: float, width: float, height: float) -> str:
    return f"M{x:g} {y:g}h{width:g}v{height:g}h-{width:g}z"


def _legend(baseline: int) -> Iterator[str]:
    x = _MARGIN
    for color, meaning in LEGEND.items():
        yield f'<rect class="{color}" x="{x}" y="{baseline - 10}" width="11" height="11" rx="2"/>'
        yield f'<text x="{x + 16}" y="{baseline}">{meaning}</text>'
        x += round(len(meaning) * 6.4) + 36


def _text(text: str) -> str:
    return escape(printable(text))
