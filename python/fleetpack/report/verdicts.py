"""Sums a review up in one sentence, for the top of the comment and for the commit's status."""

from collections.abc import Iterator

from fleetpack.model.consolidations import Impact, impact_of
from fleetpack.model.reasons import Reason
from fleetpack.model.review import Difference, Review
from fleetpack.report import phrases
from fleetpack.report.harms import harm_clause
from fleetpack.support.wording import counted

_NAMES_IN_HEADLINE = 10
_LONGEST_STATUS = 140  # GitHub's limit


def headline(review: Review) -> str:
    """Return the comment's first line, which names any harm before it names a gain."""
    if review.verdict == "passed" and review.difference.harms:
        harm = harm_clause(review.difference.harms, _NAMES_IN_HEADLINE)
        return f"This {harm}{_pods_that_stay(review.difference)}"
    return verdict(review)


def verdict(review: Review) -> str:
    """Say whether the pull request can be merged and, if so, what that does to the plan."""
    difference = review.difference
    problems = (*difference.problems, *difference.inherited_problems)
    errors = counted(sum(problem.severity == "error" for problem in problems), "error")
    match review.verdict:
        case "unrelated":
            return review.message or "This changes nothing that fleetpack manages here"
        case "conflict":
            files = counted(len(review.conflicts), "file")
            return f"This conflicts with {review.base_branch} in {files}, so it wasn't planned"
        case "invalid":
            return f"The manifests have {errors}, so nothing would be applied"
        case "refused":
            refusals = sum(problem.severity == "error" for problem in difference.problems)
            return f"This can't be applied: {counted(refusals, 'error')}"
        case "validated":
            return "The manifests are valid; a fork's changes aren't planned against the cluster"
        case "passed":
            return f"Merging this {_effects(difference)}{_pods_that_stay(difference)}"


def _pods_that_stay(difference: Difference) -> str:
    stuck = _unfinished(difference)
    return f"; pods stay on {counted(stuck, 'evacuated node')}" if stuck else ""


def _unfinished(difference: Difference) -> int:
    """Count the evacuations that the change itself leaves incomplete."""
    return sum(
        k.reason == Reason.EVACUATION_INCOMPLETE for pool in difference.pools for k in pool.kept
    )


def _effects(difference: Difference) -> str:
    base, merged = difference.base, difference.merged
    emptied = impact_of(drain for pool in difference.pools for drain in pool.emptied)
    if not (base.nodes or base.restarts) and (merged.nodes or merged.restarts):
        return phrases.consequences(merged)
    down = merged.services_down - base.services_down
    if shifts := list(_shifts(base, merged, len(emptied.namespaces))):
        if down:
            return f"{phrases.clauses(shifts)}, with {_more(down, 'service')} down"
        safe = merged.restarts > base.restarts and not merged.services_down
        return phrases.clauses(shifts) + (", with no service down" if safe else "")
    if down:
        return f"takes {_more(down, 'service')} down"
    if emptied.nodes:
        return f"empties as many nodes as before, but {emptied.nodes:,} of them are others"
    if not difference.objects:
        return "changes no object and no drain"
    return f"changes {counted(len(difference.objects), 'object')} and no drain"


def _shifts(base: Impact, merged: Impact, namespaces: int) -> Iterator[str]:
    nodes, gpus = merged.nodes - base.nodes, merged.gpus - base.gpus
    if nodes:
        same_way = nodes * gpus > 0
        size = counted(abs(gpus), "GPU") if same_way else f"{gpus:+,} GPUs"
        yield f"empties {_more(nodes, 'node')} ({size})"
    elif gpus:
        yield f"frees {_more(gpus, 'GPU')}"
    if saved := merged.savings_per_day - base.savings_per_day:
        yield f"saves {phrases.about(abs(saved))} {'more' if saved > 0 else 'less'} a day"
    if restarts := merged.restarts - base.restarts:
        where = f" in {counted(namespaces, 'namespace')}" if restarts > 0 and namespaces else ""
        yield f"restarts {_more(restarts, 'pod')}{where}"
    if lost := merged.lost_pods - base.lost_pods:
        yield f"ends {_more(lost, 'pod')} for good"


def _more(change: int, noun: str) -> str:
    return counted(abs(change), f"{'more' if change > 0 else 'fewer'} {noun}")


def warnings(review: Review) -> int:
    """Count what the reviewer should look at although the change can be applied."""
    difference = review.difference
    found = sum(problem.severity == "warning" for problem in difference.problems)
    return found + (difference.prune_brake is not None) + bool(_unfinished(difference))


def status_line(review: Review) -> str:
    """Return the description of the commit's status. Harm is named, as far as there is room.

    The plan's totals are left out: they follow the cluster, and hosts cap a commit's statuses.
    """
    if review.verdict != "passed":
        return verdict(review)
    difference = review.difference
    if difference.harms:
        lines = [f"Warning: {harm_clause(difference.harms, names)}" for names in (3, 2, 1, 0)]
        return next((line for line in lines if len(line) <= _LONGEST_STATUS), lines[-1])
    gained = difference.merged.nodes - difference.base.nodes
    line = f"Changes {counted(len(difference.objects), 'object')}"
    if gained:
        line += f", and empties {'more' if gained > 0 else 'fewer'} nodes"
    return f"{line} ({counted(count, 'warning')})" if (count := warnings(review)) else line
