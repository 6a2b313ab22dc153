"""Writes a plan, a pass and a comparison of strategies as documents that open with a verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

import msgspec

from fleetpack.model.consolidations import (
    Comparison,
    Consolidation,
    StrategyScore,
    next_impact,
    whole_impact,
)
from fleetpack.model.outcome import Outcome
from fleetpack.model.plan import PLAN_FORMAT, Plan
from fleetpack.report import objects, passes, phrases
from fleetpack.report.document import Block, Heading, Paragraph, Span, Table, Text, code
from fleetpack.report.goals import unfinished_evacuations
from fleetpack.report.pools import pool_heading, pool_sections, pool_state
from fleetpack.support.wording import counted


def plan_document(plan: Plan) -> Iterator[Block]:
    yield Heading(_plan_verdict(plan))
    if totals := " ".join(filter(None, (*pace(plan.consolidations), _object_totals(plan)))):
        yield Paragraph(totals)
    yield from objects.problem_sections(plan.problems)
    yield from objects.brake_section(plan.prune_brake)
    yield from pool_sections(plan.consolidations, plan.holds)
    yield from objects.action_section(plan.objects)
    yield from objects.kind_sections(plan.objects, brief=len(plan.consolidations) > 1)
    skipped = ", ".join(f"{why} ({count:,})" for why, count in plan.skipped.items())
    footer = f"{'Cluster as of' if plan.dated else 'Planned at'} {phrases.moment(plan.time)}."
    yield Paragraph(Span(f"{footer} Skipped: {skipped}." if skipped else footer, "dim"))


def _plan_verdict(plan: Plan) -> Span:
    if plan.errors:
        return Span(f"The plan has {counted(len(plan.errors), 'error')}.", "bad")
    if plan.missing_pods:
        return Span("Pods are missing from the dump, so this plan can't be trusted.", "bad")
    if (impact := whole_impact(plan.consolidations)).nodes or impact.restarts:
        return Span(f"The plan {phrases.consequences(impact)}.")
    if stuck := unfinished_evacuations(plan.consolidations):
        return Span(f"The evacuation of {counted(len(stuck), 'node')} is blocked.", "bad")
    if changed := sum(item.action in ("create", "update", "delete") for item in plan.objects):
        return Span(f"The plan changes {counted(changed, 'object')} and empties no node.")
    return Span("Nothing to apply, and no node to empty.")


def pace(pools: Sequence[Consolidation]) -> Iterator[str]:
    """Yield sentences on what the next pass does, what is left for later, and how long it takes."""
    soon, later = next_impact(pools), [drain for pool in pools for drain in pool.later]
    starts = bool(soon.nodes or soon.restarts)
    if later:
        first = phrases.consequences(soon) if starts else "starts no drain"
        yield f"The next pass {first}."
        more = "more " if starts else ""
        nodes = counted(len(later), f"{more}node is", f"{more}nodes are")
        yield f"{nodes} planned for later, and not yet rehearsed."
    elif starts:
        yield "All of it happens in the next pass."
    yield phrases.duration(pools)


def _object_totals(plan: Plan) -> str:
    counts = Counter[str](item.action for item in plan.objects)
    labels = {
        "create": "to create",
        "update": "to update",
        "delete": "to delete",
        "refuse": "refused",
        "keep": "kept though gone from Git",
        "unchanged": "unchanged",
    }
    parts = [f"{counts[action]:,} {label}" for action, label in labels.items() if counts[action]]
    return f"Objects: {', '.join(parts)}." if parts else ""


def outcome_document(outcome: Outcome) -> Iterator[Block]:
    """Yield what a pass did. An idle pass gets a single line, to keep logs short."""
    problems = passes.all_problems(outcome)
    failed = passes.failures(problems, outcome.synced, outcome.errors)
    dry = outcome.dry_run
    verdict = "Dry run: nothing was changed." if dry else passes.summarize(outcome)
    commit = (" at ", code(phrases.short_commit(outcome.commit))) if outcome.commit else ()
    cluster, branch = code(outcome.cluster), code(outcome.source.branch)
    source: tuple[str | Span, ...] = ("Cluster ", cluster, ", branch ", branch, *commit)
    if not (dry or problems) and _is_idle(outcome):
        yield Paragraph(
            (Span(verdict, "strong"), " ", *source, f".{_states(outcome)}"), wraps=False
        )
        return
    yield Heading(Span(verdict, "bad" if failed else "plain"))
    yield Paragraph((*source, "."))
    yield from passes.stranded_section(outcome.stranded)
    if outcome.pause:
        yield Paragraph(Span(f"Drains are {phrases.paused(outcome.pause)}", "warn"))
    yield from passes.error_section(outcome.errors)
    if dry and outcome.plan:
        yield from plan_document(outcome.plan)
        return
    yield from objects.problem_sections(problems)
    yield from passes.sync_section(outcome.synced)
    yield from passes.drain_section(outcome.drains)
    if plan := outcome.settled or outcome.plan:
        yield from objects.brake_section(plan.prune_brake)
        for pool in plan.consolidations:
            yield pool_heading(pool)
            yield from pool_state(pool)


def _is_idle(outcome: Outcome) -> bool:
    plan = outcome.settled or outcome.plan
    news = (outcome.synced, outcome.drains, outcome.errors, outcome.stranded, outcome.pause)
    return plan is not None and not plan.prune_brake and not any(news)


def _states(outcome: Outcome) -> str:
    plan = outcome.settled or outcome.plan
    reasons = Counter(pool.reason for pool in plan.consolidations) if plan else Counter()
    states = [f"{reason} ({count:,})" for reason, count in reasons.most_common()]
    return f" Pools: {', '.join(states)}." if states else ""


def comparison_document(comparisons: Sequence[Comparison]) -> Iterator[Block]:
    yield Heading(_verdict(comparisons))
    for comparison in comparisons:
        yield Heading(("Pool ", code(comparison.policy)))
        priced = any(score.cost_per_hour for score in comparison.scores)
        headings = ["Strategy", "Nodes", "GPUs freed", "Evictions", "Drains that strand pods"]
        rows = [_row(score, comparison, priced) for score in comparison.scores]
        yield Table([*headings, *["Est. saving a day"] * priced], rows)
        for score in comparison.scores:
            if score.strategy == "optimal" and score.gpus_bound:
                bound = counted(score.gpus_bound, "GPU")
                yield Paragraph(
                    f"Under this policy, no plan that places every pod frees more than {bound}."
                )


def _verdict(comparisons: Sequence[Comparison]) -> str:
    if not comparisons:
        return "There is no policy, so there is nothing to compare."
    totals = []
    for scores in zip(*(comparison.scores for comparison in comparisons), strict=True):
        stranded = sum(score.stranded_pods for score in scores)
        harm = f" (stranding {counted(stranded, 'pod')})" if stranded else ""
        totals.append(f"{scores[0].strategy} {sum(score.gpus for score in scores):,}{harm}")
    return f"GPUs freed: {', '.join(totals)}."


def _row(score: StrategyScore, comparison: Comparison, priced: bool) -> list[Text]:
    in_use = score.strategy == comparison.strategy
    stranding = f"{score.stranding_drains:,} ({counted(score.stranded_pods, 'pod')})"
    saving = phrases.money(24 * Decimal(score.cost_per_hour)) if score.cost_per_hour else ""
    return [
        Span(f"{score.strategy} (in use)", "strong") if in_use else score.strategy,
        *(f"{count:,}" for count in (score.nodes, score.gpus, score.evictions)),
        Span(stranding, "bad") if score.stranding_drains else "0",
        *[saving] * priced,
    ]


def outcome_fields(outcome: Outcome) -> dict[str, object]:
    """Return a pass's JSON. It has a plan's shape, so that one program can read both."""
    plan = outcome.plan or Plan(time=outcome.time)
    return {
        **msgspec.to_builtins(msgspec.structs.replace(plan, objects=(), consolidations=())),
        "format": PLAN_FORMAT,
        "objects": passes.objects_after(plan, outcome.settled or plan),
        "consolidations": plan.consolidations,
        "problems": passes.all_problems(outcome),
        "summary": passes.summarize(outcome),
        "cluster": outcome.cluster,
        "source": outcome.source,
        "commit": outcome.commit,
        "dryRun": outcome.dry_run,
        "synced": outcome.synced,
        "drains": outcome.drains,
        "errors": outcome.errors,
        "pause": outcome.pause,
        "stranded": outcome.stranded,
    }


def comparison_fields(comparisons: Sequence[Comparison]) -> dict[str, object]:
    return {"format": PLAN_FORMAT, "comparisons": comparisons}
