"""Writes what `explain` prints, about a node or about a workload."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fleetpack.model.consolidations import Blocker, Move
from fleetpack.model.plan import Explanation, NodeVerdict, PodVerdict, WorkloadExplanation
from fleetpack.report import phrases
from fleetpack.report.document import Block, Bullets, Paragraph, Sketch, Span, Table, Text, code
from fleetpack.support.wording import counted, listed

_MOST_PODS = 8
_NO_POLICY = " stays: there is no policy. To read them from Git, pass --path."


def explanation_document(explanation: Explanation | WorkloadExplanation) -> Iterator[Block]:
    if isinstance(explanation, WorkloadExplanation):
        yield from _workload(explanation)
    else:
        yield from _node(explanation)
    if explanation.warnings:
        yield Bullets([(Span("Warning: ", "warn"), text) for text in explanation.warnings])


def _workload(explanation: WorkloadExplanation) -> Iterator[Block]:
    workload, pods = code(explanation.workload), explanation.pods
    if not explanation.policies:
        yield Paragraph((workload, _NO_POLICY))
        return
    if moving := [pod for pod in pods if pod.move]:
        count = f": the plan moves {len(moving):,} of its {counted(len(pods), 'pod')}, "
        down = any(pod.downtime for pod in moving)
        harm = Span("and takes it down", "bad") if down else Span("with no downtime", "good")
        if not all(pod.move and pod.move.to for pod in moving):
            harm = Span("and no replacement runs", "bad")
        yield Paragraph((workload, count, harm, "."))
    else:
        yield Paragraph((workload, Span(" stays", "strong"), ": the plan moves none of its pods."))
    ranked = sorted(pods, key=lambda pod: (not pod.move, not pod.blockers))
    yield Bullets([_pod(pod) for pod in ranked])
    if blockers := [blocker for pod in pods for blocker in pod.blockers]:
        yield Paragraph("What keeps its pods in place:")
        yield Bullets(list(_blockers(blockers)))
        yield from _remedies(blockers)


def _pod(pod: PodVerdict) -> Text:
    where = (code(pod.pod), " on ", code(pod.node)) if pod.node else (code(pod.pod),)
    if pod.move:
        when = "in the next pass" if pod.reason == "Drain" else "in a later pass"
        if pod.move.to is None:
            fate: tuple[str | Span, ...] = (f" is evicted {when}, and will not come back.",)
        else:
            fate = (" moves to ", code(pod.move.expected_on), f" {when}: {_how(pod)}.")
        return (*where, *fate, f" {phrases.sentence(pod.message)} Policy ", code(pod.policy), ".")
    if pod.blockers:
        reasons = dict.fromkeys(blocker.reason for blocker in pod.blockers)
        return (*where, f" can't move ({', '.join(reasons)}).")
    if pod.method is None:
        return (*where, f" stays. {pod.message}")
    # The advice after the semicolon is for whoever owns the other pod, or the node.
    why = f" stays with its node ({pod.reason}). {phrases.sentence(pod.message.partition('; ')[0])}"
    return (*where, why, f" If that node is emptied one day, {_how(pod)}.")


def _how(pod: PodVerdict) -> str:
    if pod.method == "surge":
        return "its replacement starts first (surge)"
    if pod.downtime:
        return "it stops first, so the service is down until its replacement is Ready (evict)"
    return "it stops first, and is then replaced (evict)"


def _remedies(blockers: Sequence[Blocker]) -> Iterator[Block]:
    if lines := list(dict.fromkeys(b.remedy for b in blockers if b.remedy)):
        rest = "" if all(b.remedy for b in blockers) else "those that a policy can"
        yield Paragraph(f"To lift {rest or 'that'}, add to the policy's annotations:")
        yield Sketch([code(f"    {line}") for line in lines])


def _node(explanation: Explanation) -> Iterator[Block]:
    node = code(explanation.node)
    if not explanation.policies:
        yield Paragraph((node, _NO_POLICY))
    elif not explanation.verdicts:
        policies = counted(explanation.policies, "policy", "policies")
        yield Paragraph((node, f" stays: no policy's nodeSelector matches it ({policies})."))
    for verdict in explanation.verdicts:
        yield from _verdict(node, verdict)
    for group in explanation.holds:
        if group.gpus_freed and group.nodes_freed is not None:
            gain = (
                f"{counted(group.gpus_freed, 'more GPU')} on {counted(group.nodes_freed, 'node')}"
            )
            held = counted(len(group.nodes), "node")
            yield Paragraph(f"Over all pools, {group.title} holds {held}; lifting it frees {gain}.")


def _verdict(node: Span, verdict: NodeVerdict) -> Iterator[Block]:
    fate = Span(" is to be emptied", "good") if verdict.drains else Span(" stays", "strong")
    yield Paragraph((node, fate, " under ", code(verdict.policy), f" ({verdict.reason})."))
    if len(verdict.blockers) > 1:
        yield Bullets(list(_blockers(verdict.blockers)))
    else:
        yield Paragraph(verdict.message)
    yield from _remedies(verdict.blockers)
    rows: list[list[Text]] = [
        [
            code(move.pod),
            code(move.expected_on) if move.to else Span("will not come back", "bad"),
            _note(move),
        ]
        for move in verdict.moves
    ]
    if rows:
        if not verdict.drains:
            yield Paragraph("The plan moves these of its pods all the same:")
        yield Table(["Pod", "To", "Note"], rows)
    if verdict.arrivals:
        yield Paragraph(f"It receives {listed(verdict.arrivals)}.")


def _blockers(blockers: Sequence[Blocker]) -> Iterator[Text]:
    """Yield a line for each piece of advice, after the facts that it answers, each stated once."""
    groups: dict[tuple[str, str], dict[str, list[Blocker]]] = defaultdict(lambda: defaultdict(list))
    for blocker in blockers:
        fact = blocker.message.partition("; ")[0]
        advice = "" if blocker.advice == blocker.message else blocker.advice
        groups[blocker.reason, advice][fact.replace(blocker.pod or "", "")].append(blocker)
    for (reason, advice), facts in groups.items():
        parts = [Span(f"{reason}: ", "strong")]
        for first, *others in facts.values():
            pods = [other.pod for other in others if other.pod]
            likewise = f" (likewise {listed(pods, _MOST_PODS)})" if pods else ""
            parts += (Span(first.message.partition("; ")[0] + likewise), Span("; "))
        yield (*parts, advice) if advice else tuple(parts[:-1])


def _note(move: Move) -> Span:
    if move.method == "surge":
        return Span("replacement starts first", "good")
    return Span("only replica" if move.only_replica else "", "warn")
