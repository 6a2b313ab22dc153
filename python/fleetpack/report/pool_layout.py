"""Decides what a picture of a pool shows, whether as text, as an SVG or on the scan's page.

A picture has a panel for each moment. In a panel a node is a box, and each GPU is a bar in that
box, filled as far as the GPU is used. Every node has the same place in every panel, and the nodes
that get emptied come last, so the gain is one block however large the pool is.
"""

from dataclasses import dataclass
from typing import Literal

from fleetpack.model.consolidations import Consolidation, NodeUsage, all_drains
from fleetpack.model.reasons import Reason
from fleetpack.support.wording import counted

Moment = Literal["before", "now", "after"]
# A node that gets emptied is "moving" in the last panel that shows its pods, and then "freed".
State = Literal["used", "moving", "freed", "empty", "unknown"]

# By the name of a colour. A bar's unused part is "idle", and the others are a box's states.
LEGEND = {
    "used": "in use",
    "idle": "stranded: idle, on a node in use",
    "moving": "to be moved",
    "freed": "freed",
    "empty": "empty already",
    "unknown": "use unknown",
}


@dataclass(frozen=True, slots=True)
class Box:
    """One node at one moment."""

    node: str
    state: State
    cards: tuple[int, ...]  # the thousandths in use on each GPU; all 0 if the use is unknown

    @property
    def in_use(self) -> bool:
        """Say whether the node has work, which need not be on its GPUs."""
        return self.state in ("used", "moving")


@dataclass(frozen=True, slots=True)
class Panel:
    """All of a pool's GPU nodes at one moment."""

    moment: Moment
    boxes: tuple[Box, ...]

    @property
    def caption(self) -> str:
        unknown = sum(box.state == "unknown" for box in self.boxes)
        in_use = counted(sum(box.in_use for box in self.boxes), "node")
        return f"{in_use} in use" + (f", {unknown:,} unknown" if unknown else "")


def panels_of(pool: Consolidation, earlier: Consolidation | None = None) -> list[Panel]:
    """Return the pool's panels in the order of time, or none if the pool has no GPU.

    `earlier` is the pool before a pass that moved some of its pods. A moment that looks the same
    as the present gets no panel.
    """
    emptied = {drain.node for drain in all_drains([pool]) if not drain.partial}
    emptied.update(kept.node for kept in pool.kept if kept.reason == Reason.OTHER_POLICY)
    past = {node.node: node for node in earlier.nodes} if earlier else {}
    timelines = [
        _boxes_over_time(node, past.get(node.node, node), node.node in emptied)
        for node in pool.nodes
        if node.before
    ]
    if not timelines:
        return []
    before, now, after = zip(*sorted(timelines, key=_place), strict=True)
    return [
        *([Panel("before", before)] if _differ(before, now) else []),
        Panel("now", now),
        *([Panel("after", after)] if _differ(now, after) else []),
    ]


def _boxes_over_time(node: NodeUsage, past: NodeUsage, gets_emptied: bool) -> tuple[Box, Box, Box]:
    """Return the node's boxes before the last pass, now, and after the whole plan."""
    name = node.node
    if not node.known:
        unknown = Box(name, "unknown", (0,) * len(node.before))
        return unknown, unknown, unknown
    if not past.known or len(past.before) != len(node.before):
        past = node
    was_empty = past.role == "empty"
    if node.role == "empty":
        now = Box(name, "empty" if was_empty else "freed", node.before)
        before = Box(name, "empty" if was_empty else "moving", past.before)
        gets_pods = sum(node.after) > sum(node.before)
        return before, now, Box(name, "used", node.after) if gets_pods else now
    return (
        Box(name, "empty" if was_empty else "used", past.before),
        Box(name, "moving" if gets_emptied else "used", node.before),
        Box(name, "freed" if gets_emptied else "used", node.after),
    )


def _place(timeline: tuple[Box, Box, Box]) -> tuple[int, int, int, str]:
    first, _, last = timeline
    rank = ("used", "freed", "empty", "unknown").index(last.state)
    return rank, -len(first.cards), -sum(first.cards), first.node


def _differ(first: tuple[Box, ...], second: tuple[Box, ...]) -> bool:
    pairs = zip(first, second, strict=True)
    return any((a.cards, a.in_use) != (b.cards, b.in_use) for a, b in pairs)
