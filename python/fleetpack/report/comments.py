"""Writes the one comment that a cluster keeps on a pull request, before and after the merge."""

import re
from collections.abc import Iterator

from fleetpack.model.consolidations import all_drains, whole_impact
from fleetpack.model.outcome import Outcome
from fleetpack.model.review import Review
from fleetpack.report import objects, passes, phrases
from fleetpack.report.document import Block, Bullets, Heading, Paragraph, Span, code
from fleetpack.report.goals import goal_sections
from fleetpack.report.markdown import to_markdown, to_markdown_within
from fleetpack.report.reviews import provenance, review_document
from fleetpack.support.errors import require_format
from fleetpack.support.redaction import fingerprint

COMMENT_FORMAT = 1
# Under GitHub's 65,536, with room to put what the merge did above it.
LARGEST_REVIEW = 48_000
_LARGEST_MERGE_NOTE = 10_000

# The stamp tells what the comment says, leaving out the times that change with every snapshot.
_STAMP = re.compile(r"<!-- fleetpack-comment format=(\d{1,9}) (\w+) -->\s*")
_MARKER = re.compile(r"<!-- fleetpack[: ][^>]*-->\s*")
_APPLIED = "applied"


def review_comment(review: Review, report_url: str = "") -> str:
    """Return the review as Markdown that is short enough for every Git host."""
    command = f"fleetpack review --pr {review.pull_request} --dry-run -o json"
    rest = ("To get everything, run ", code(command), " with this cluster's other options.")
    body = to_markdown_within(list(review_document(review)), LARGEST_REVIEW, rows=50, rest=rest)
    stamp = fingerprint([review.head, body])[:16]
    return f"{_stamp(stamp)}{body}\n{to_markdown([provenance(review, report_url)])}"


def stamp_of(comment: str) -> str:
    """Return the comment's stamp. Two comments with the same stamp say the same."""
    found = _STAMP.search(comment)
    if found is None:
        return ""
    require_format("The pull request's comment", int(found[1]), COMMENT_FORMAT)
    return found[2]


def tells_of_merge(comment: str) -> bool:
    """Say whether the comment already tells what the merge did."""
    return stamp_of(comment) == _APPLIED


def merged_comment(outcome: Outcome, earlier: str = "", report_url: str = "") -> str:
    """Return a comment on what the pass after the merge did, with the `earlier` review below."""
    blocks = list(_merge_note(outcome, report_url))
    rest = ("Everything is in the cluster's ", code("report.json"), " on the report branch.")
    comment = _stamp(_APPLIED) + to_markdown_within(blocks, _LARGEST_MERGE_NOTE, rows=20, rest=rest)
    review = _MARKER.sub("", _STAMP.sub("", earlier)).strip()
    if review and len(review.encode()) <= LARGEST_REVIEW + 1000:
        summary = "<summary>The review before the merge</summary>"
        comment += f"\n<details>{summary}\n\n{review}\n\n</details>\n"
    return comment


def _stamp(stamp: str) -> str:
    return f"<!-- fleetpack-comment format={COMMENT_FORMAT} {stamp} -->\n\n"


def _merge_note(outcome: Outcome, report_url: str) -> Iterator[Block]:
    problems = passes.all_problems(outcome)
    what = (code(phrases.short_commit(outcome.commit)), " to cluster ", code(outcome.cluster))
    if outcome.plan is None:
        yield Heading(("❌ Could not apply ", *what), 3)
    elif passes.failures(problems, outcome.synced, outcome.errors):
        yield Heading(("❌ Applied ", *what, ", with errors"), 3)
    elif any(item.result == "pending" for item in outcome.synced):
        yield Heading(("⏳ Another tool is still to apply ", *what), 3)
    else:
        yield Heading(("✅ Applied ", *what), 3)
    link = (" ", Span("Cluster report", link=report_url)) if report_url else ()
    yield Paragraph((f"{phrases.moment(outcome.time)}: {passes.summarize(outcome)}", *link))
    yield from passes.stranded_section(outcome.stranded, 4)
    yield from passes.error_section(outcome.errors, 4)
    yield from objects.problem_sections([p for p in problems if p.severity == "error"], 4)
    if plan := outcome.settled:
        yield from objects.brake_section(plan.prune_brake, 4)
        yield from goal_sections(plan.consolidations, 4)
        left = [pool for pool in plan.consolidations if all_drains([pool])]
        if left:
            effects = phrases.consequences(whole_impact(left))
            yield Paragraph(f"The plan from here {effects}. {phrases.duration(left)}".rstrip())
            yield Bullets(
                [(code(pool.policy), f": {pool.message or pool.reason}") for pool in left]
            )
    yield from passes.sync_section(outcome.synced, 4)
    yield from passes.drain_section(outcome.drains, 4)
