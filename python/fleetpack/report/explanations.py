"""What `explain` prints."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fleetpack.model.consolidations import Blocker, Move
from fleetpack.model.plan import Explanation, Verdict
from fleetpack.report.document import Block, Bullets, Paragraph, Sketch, Span, Table, Text, code
from fleetpack.support.wording import counted, listed

_MOST_PODS = 8


def explanation_document(explanation: Explanation) -> Iterator[Block]:
    node = code(explanation.node)
    if not explanation.policies:
        yield Paragraph((node, " stays: there is no policy. To read them from Git, pass --path."))
    elif not explanation.verdicts:
        policies = counted(explanation.policies, "policy", "policies")
        yield Paragraph((node, f" stays: no policy's nodeSelector matches it ({policies})."))
    for verdict in explanation.verdicts:
        yield from _verdict(node, verdict)
    for hold in explanation.holds:
        if hold.gpus_freed and hold.nodes_freed is not None:
            gain = f"{counted(hold.gpus_freed, 'more GPU')} on {counted(hold.nodes_freed, 'node')}"
            held = counted(len(hold.nodes), "node")
            yield Paragraph(f"Over all pools, {hold.title} holds {held}; lifting it frees {gain}.")
    if explanation.warnings:
        yield Bullets([(Span("Warning: ", "warn"), text) for text in explanation.warnings])


def _verdict(node: Span, verdict: Verdict) -> Iterator[Block]:
    fate = Span(" is to be emptied", "good") if verdict.drains else Span(" stays", "strong")
    yield Paragraph((node, fate, " under ", code(verdict.policy), f" ({verdict.reason})."))
    if len(verdict.blockers) > 1:
        yield Bullets(list(_blockers(verdict.blockers)))
    else:
        yield Paragraph(verdict.message)
    if lines := list(dict.fromkeys(b.remedy for b in verdict.blockers if b.remedy)):
        rest = "" if all(b.remedy for b in verdict.blockers) else "those that a policy can"
        yield Paragraph(f"To lift {rest or 'that'}, add to the policy's annotations:")
        yield Sketch([code(f"    {line}") for line in lines])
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
    """Each piece of advice once, after all that it answers, and each fact once for its pods."""
    groups: dict[tuple[str, str], dict[str, list[Blocker]]] = defaultdict(lambda: defaultdict(list))
    for blocker in blockers:
        fact, _, advice = blocker.message.partition("; ")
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
