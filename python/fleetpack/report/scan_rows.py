"""Gathers what the scan's page says of each node and move, in its tables, pop-ups and search."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fleetpack.model.consolidations import Kept, Move, NodeUsage, all_drains, next_drains
from fleetpack.model.reasons import Reason
from fleetpack.model.scan import Resident, Scan
from fleetpack.report import phrases
from fleetpack.report.document import Span, Text, printable
from fleetpack.report.plain_reasons import in_plain_words
from fleetpack.report.pools import is_blocked
from fleetpack.workloads.base import WorkloadRef

# What the search looks at: for each kind of name, the names that a node or a move has.
SearchKeys = dict[str, list[str]]

_HOW = {"surge": "new pod starts first", "evict": "old pod stops first"}
_BROKEN = "It is broken: it has GPUs, but offers none to pods."


@dataclass(frozen=True)
class MoveRow:
    """One move, as the page's table shows it."""

    pod: str
    gpus: str
    source: str
    target: str | None
    how: Text
    when: str
    keys: SearchKeys


@dataclass(frozen=True)
class NodeRow:
    """One node, as the page's table and the node's pop-up show it."""

    name: str
    pool: str
    use: str
    fate: str
    reasons: Sequence[str] = ()  # why the node stays: every blocker, not only the first
    pods: Sequence[Resident] = ()
    leaving: Sequence[Move] = ()
    arriving: Sequence[Move] = ()

    @property
    def workloads(self) -> list[str]:
        return sorted({phrases.workload_name(pod.workload) for pod in self.pods})

    def for_script(self, numbers: Mapping[str, int]) -> dict[str, object]:
        """Return what the page's script needs. `numbers` gives each node's place in the table."""
        gone = {move.pod: move for move in self.leaving}
        staying = [pod for pod in self.pods if pod.pod not in gone]
        now = [_pod(pod) + _departure(gone.get(pod.pod)) for pod in self.pods]
        after = [*map(_pod, staying), *(f"{_pod(m)}, from {m.source}" for m in self.arriving)]
        others = {m.expected_on for m in self.leaving} | {m.source for m in self.arriving}
        return {
            "name": printable(self.name),
            "fate": self.fate,
            "reasons": list(map(printable, self.reasons)),
            "now": list(map(printable, now)),
            "after": list(map(printable, after)),
            "related": sorted(numbers[other] for other in others if other and other in numbers),
            "keysNow": _search_keys([self.name], self.pods),
            "keysAfter": _search_keys([self.name], [*staying, *self.arriving]),
        }


def move_rows(scan: Scan) -> list[MoveRow]:
    """Return a row for every move of the whole plan, those of the next pass first."""
    soon = {drain.node for drain in next_drains(scan.consolidations)}
    drains = sorted(all_drains(scan.consolidations), key=lambda drain: drain.node not in soon)
    return [
        MoveRow(
            pod=move.pod,
            gpus=phrases.gpu_amount(move.gpu_milli),
            source=drain.node,
            target=move.expected_on,
            how=(_HOW[move.method], Span(", with downtime" * move.causes_downtime, "warn")),
            when="next pass" if drain.node in soon else "later",
            keys=_search_keys(filter(None, (drain.node, move.expected_on)), [move]),
        )
        for drain in drains
        for move in drain.moves
    ]


def node_rows(scan: Scan) -> list[NodeRow]:
    """Return a row for every GPU node: first those that are broken, emptied or blocked."""
    plans, broken = scan.consolidations, set(scan.capacity.broken_nodes)
    pods = {node: pods for pool in scan.pools for node, pods in pool.pods.items()}
    stays = {kept.node: kept for plan in plans for kept in plan.kept}
    leaving = {drain.node: drain.moves for drain in all_drains(plans)}
    arriving: dict[str | None, list[Move]] = defaultdict(list)
    for move in (move for moves in leaving.values() for move in moves):
        arriving[move.expected_on].append(move)

    rows = {name: NodeRow(name, "", "none", _BROKEN) for name in broken}
    for plan in plans:
        for node in plan.nodes:
            name, kept = node.node, stays.get(node.node)
            fate, reasons = (_BROKEN, []) if name in broken else _fate(kept)
            rows[name] = NodeRow(
                name=name,
                pool=plan.policy,
                use="none" if name in broken else _use(node),
                fate=fate,
                reasons=reasons,
                pods=pods.get(name, ()),
                leaving=leaving.get(name, ()),
                arriving=arriving[name],
            )

    def rank(row: NodeRow) -> tuple[bool, bool, bool, str, str]:
        kept = stays.get(row.name)
        at_rest = kept is not None and not is_blocked(kept)
        return row.name not in broken, kept is not None, at_rest, row.pool, row.name

    return sorted(rows.values(), key=rank)


def _fate(kept: Kept | None) -> tuple[str, list[str]]:
    if kept is None:
        return "It is emptied.", []
    if kept.reason == Reason.EMPTY:
        return "It is empty already.", []
    reasons = [(blocker.reason, blocker.message) for blocker in kept.blockers]
    lines = (
        f"{phrases.sentence(in_plain_words(reason))} {phrases.sentence(message)}"
        for reason, message in reasons or [(kept.reason, kept.message)]
    )
    return "It stays.", list(dict.fromkeys(lines))


def _use(node: NodeUsage) -> str:
    if not (node.known and node.before):
        return "unknown"
    return f"{phrases.gpu_amount(sum(node.before))} of {len(node.before)}"


def _search_keys(nodes: Iterable[str], pods: Sequence[Resident | Move]) -> SearchKeys:
    """Return the names by which the search finds these nodes and pods.

    A workload is found as `name`, as `namespace/name` and as `namespace/Kind/name`.
    """
    workloads = {pod.workload for pod in pods}
    names = {
        "node": {name for node in nodes for name in (node, node.partition(".")[0])},
        "namespace": {pod.pod.partition("/")[0] for pod in pods},
        "workload": {
            name
            for w in workloads
            for name in (w, phrases.workload_name(w), WorkloadRef.parse(w).name)
        },
        "pod": {pod.pod for pod in pods},
    }
    return {kind: sorted(map(printable, found)) for kind, found in names.items()}


def _pod(pod: Resident | Move) -> str:
    size = phrases.gpu_amount(pod.gpu_milli) if pod.gpu_milli else "no"
    return f"{pod.pod} ({size} GPU)"


def _departure(move: Move | None) -> str:
    if move is None:
        return ""
    if move.to is None:
        return " will not come back"
    return f" → {move.expected_on} ({_HOW[move.method]})"
