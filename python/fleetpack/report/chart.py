"""Draws the GPUs saved over time, as an SVG that follows the reader's light or dark theme."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import accumulate

from fleetpack.report.savings import Stretch
from fleetpack.report.svg import STYLE

_WIDTH, _HEIGHT = 900, 290
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 876, 52, 256
_COLUMNS = 205
_TICKS = 5
_STYLE = (
    ".realised{fill:#2da05a}.estimated{fill:#f3cf8e}.grid{stroke:#59636e;opacity:.2}"
    "@media(prefers-color-scheme:dark){.realised{fill:#3fb96c}.estimated{fill:#80602a}"
    ".grid{stroke:#9ea7b3}}"
)


def savings_svg(saved: Sequence[Stretch], time: datetime) -> bytes:
    first = min(stretch.start for stretch in saved)
    last = max(time, *(stretch.start for stretch in saved))
    span = max(last - first, timedelta(hours=1))
    # The margin after the last report shows the savings that began with it.
    start, step = last - 1.02 * span, 1.04 * span / _COLUMNS
    realised = _levels([stretch for stretch in saved if stretch.realised], start, step)
    both = _levels(saved, start, step)
    grid_step = _grid_step(max(both))
    top = grid_step * max(math.ceil(max(both) / grid_step), 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">',
        f"<title>GPUs saved over time</title><style>{STYLE}{_STYLE}</style>",
        f'<rect class="page" x=".5" y=".5" width="{_WIDTH - 1}" height="{_HEIGHT - 1}" rx="6"/>',
        '<text class="title" x="16" y="28">GPUs saved over time</text>',
        *_legend(),
        _area("estimated", both, top),
        _area("realised", realised, top),
        *_grid(grid_step, top),
        *_dates(start, step * _COLUMNS),
        "</svg>\n",
    ]
    return "\n".join(parts).encode()


def _levels(saved: Sequence[Stretch], start: datetime, step: timedelta) -> list[float]:
    """Return the mean GPUs saved in each column, so that even short stretches count in full."""
    changes = [0.0] * (_COLUMNS + 1)
    for stretch in saved:
        level, end = float(stretch.gpus), None if stretch.lasts else stretch.end
        for time, gpus in ((stretch.start, level), (end, -level)):
            if time and (place := (max(time, stretch.start) - start) / step) < _COLUMNS:
                column = int(place)
                changes[column] += gpus * (column + 1 - place)
                changes[column + 1] += gpus * (place - column)
    return [round(level, 6) for level in accumulate(changes[:_COLUMNS])]


def _grid_step(highest: float) -> int:
    steps = (digit * 10**power for power in range(20) for digit in (1, 2, 5))
    return int(next(grid_step for grid_step in steps if highest <= _TICKS * grid_step))


def _y(level: float, top: int) -> str:
    return f"{_BOTTOM - (_BOTTOM - _TOP) * level / top:.1f}"


def _area(kind: str, levels: Sequence[float], top: int) -> str:
    width = (_RIGHT - _LEFT) // _COLUMNS
    steps = "".join(f"V{_y(level, top)}h{width}" for level in levels)
    return f'<path class="{kind}" d="M{_LEFT} {_BOTTOM}{steps}V{_BOTTOM}z"/>'


def _grid(grid_step: int, top: int) -> Iterator[str]:
    for level in range(0, top + 1, grid_step):
        y = _y(level, top)
        yield f'<path class="grid" d="M{_LEFT} {y}H{_RIGHT}"/>'
        yield f'<text x="{_LEFT - 8}" y="{y}" dy="4" text-anchor="end">{level:,}</text>'


def _dates(start: datetime, span: timedelta) -> Iterator[str]:
    shape = "%Y-%m-%d" if span > timedelta(days=_TICKS) else "%m-%d %H:%M UTC"
    for tick in range(_TICKS):
        share = (tick + 0.5) / _TICKS
        x, label = _LEFT + share * (_RIGHT - _LEFT), (start + share * span).strftime(shape)
        yield f'<path class="grid" d="M{x:g} {_BOTTOM}v6"/>'
        yield f'<text x="{x:g}" y="{_BOTTOM + 20}" text-anchor="middle">{label}</text>'


def _legend() -> Iterator[str]:
    for x, kind, meaning in (
        (470, "realised", "on nodes that were removed"),
        (680, "estimated", "on empty nodes, still paid for"),
    ):
        yield f'<rect class="{kind}" x="{x}" y="18" width="11" height="11" rx="2"/>'
        yield f'<text x="{x + 16}" y="28">{meaning}</text>'
