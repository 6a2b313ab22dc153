"""Puts into words the harm that merging a pull request would do. A review opens with that."""

from collections.abc import Iterator, Sequence

from fleetpack.model.review import Harm, HarmKind
from fleetpack.report import phrases
from fleetpack.report.document import Block, Paragraph, Span, Table, Text, code
from fleetpack.support.wording import counted, listed

# For each kind, the worst first: its label, and a clause around a count of the noun.
_WORDS: dict[HarmKind, tuple[str, str, str]] = {
    "down": ("Goes down", "takes {} down", "service"),
    "data": ("Loses data", "loses data of {}", "workload"),
    "lost": ("Ends for good", "ends {} for good", "pod"),
    "risk": ("May go down", "puts {} at risk", "service"),
}


def harm_clause(harms: Sequence[Harm], most_names: int) -> str:
    """Return a clause such as "takes 2 services down (shop/db and shop/web)"."""
    clauses = []
    for kind, (_, clause, noun) in _WORDS.items():
        if workloads := sorted({harm.workload for harm in harms if harm.kind == kind}):
            names = listed([phrases.workload_name(key) for key in workloads], most_names)
            clauses.append(clause.format(counted(len(workloads), noun)))
            clauses[-1] += f" ({names})" if most_names else ""
    return phrases.clauses(clauses)


def harm_section(harms: Sequence[Harm], inherited: Sequence[Harm]) -> Iterator[Block]:
    """Yield a row for each harm of the change, and a line on the harm that is planned anyway."""
    rows: list[list[Text]] = [
        [Span(label, "bad"), code(harm.workload), harm.message]
        for kind, (label, _, _) in _WORDS.items()
        for harm in harms
        if harm.kind == kind
    ]
    if rows:
        yield Table(["Harm", "Workload", "Why"], rows)
    if inherited:
        yield Paragraph(f"With or without this change, the plan {harm_clause(inherited, 3)}.")
