"""Puts amounts, times and a plan's effects into the words that all outputs share."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

from fleetpack.model.consolidations import Consolidation, Impact
from fleetpack.model.history import Pause
from fleetpack.support.wording import counted, listed
from fleetpack.workloads.base import WorkloadRef


def money(amount: Decimal) -> str:
    return f"${amount:,.2f}" if 0 < abs(amount) < 10 else f"${amount:,.0f}"


def about(amount: Decimal) -> str:
    """Return an estimate of money, rounded to the three digits that an estimate deserves."""
    return f"about {money(Decimal(f'{amount:.3g}'))}"


def a_month(per_day: Decimal) -> str:
    """Return a daily estimate as one for a month of 730 hours, as clouds count it."""
    return money(Decimal(f"{per_day * 730 / 24:.3g}"))


def only_priced(priced: int, nodes: int) -> str:
    """Return the words that must follow a sum of money if some of its nodes have no price."""
    return f" on the {counted(priced, 'node')} with a price" if priced < nodes else ""


def gpu_amount(milli: int) -> str:
    """Return thousandths of a GPU as a number of GPUs, such as "2.25"."""
    digits = 0 if milli >= 100_000 else 2
    text = f"{Decimal(milli) / 1000:,.{digits}f}"
    return text.rstrip("0").rstrip(".") if digits else text


def parts_of_whole(millis: Sequence[int]) -> list[str]:
    """Round amounts of GPUs so that the figures add up as the amounts do.

    Rounded each by itself, two halves of 23 would be 12 and 12. So all are rounded down, and then
    those that lost the most are rounded up. Below 100 GPUs in all, one decimal is kept.
    """
    step = 1000 if sum(millis) >= 100_000 else 100
    steps = [milli // step for milli in millis]
    by_loss = sorted(range(len(millis)), key=lambda place: -(millis[place] % step))
    for place in by_loss[: round(sum(millis) / step) - sum(steps)]:
        steps[place] += 1
    return [gpu_amount(count * step) for count in steps]


def known_use(pool: Consolidation) -> tuple[int, int]:
    """Return the thousandths in use and the GPUs, of the pool's nodes whose use can be read."""
    unknown = [used for node in pool.nodes if not node.known for used in node.before]
    return pool.gpus_used_milli - sum(unknown), pool.gpus - len(unknown)


def in_use(pools: Sequence[Consolidation]) -> str:
    """Return the pools' GPUs in use, such as "3.5 of 8"."""
    known = [known_use(pool) for pool in pools]
    if gpus := sum(gpus for _, gpus in known):
        return f"{gpu_amount(sum(used for used, _ in known))} of {gpus:,}"
    return "unknown" if any(pool.nodes for pool in pools) else "none"


def workload_name(workload: str) -> str:
    """Return `namespace/name` for a workload's key, which is `namespace/Kind/name`."""
    ref = WorkloadRef.parse(workload)
    return f"{ref.namespace}/{ref.name}" if ref.name else workload


def moment(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")


def short_commit(commit: str) -> str:
    return commit[:7]


def sentence(text: str) -> str:
    """Return the text with a capital letter and a full stop."""
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?", "…")) else ".")


def clauses(parts: Sequence[str]) -> str:
    """Join the parts that aren't empty, as in "a, b and c"."""
    return listed([part for part in parts if part], most=len(parts))


def nodes_and_gpus(impact: Impact) -> str:
    net = " net" if impact.opened_nodes else ""
    return f"{counted(impact.nodes, 'node')} ({counted(impact.gpus, 'GPU')}{net})"


def savings(impact: Impact) -> str:
    """Return a phrase such as "about $72 a day", or nothing if no money is saved."""
    if not impact.savings_per_day:
        return ""
    return f"{about(impact.savings_per_day)} a day{only_priced(impact.priced_nodes, impact.nodes)}"


def restarts(impact: Impact) -> str:
    return f"{counted(impact.restarts, 'pod')} in {counted(len(impact.namespaces), 'namespace')}"


def consequences(impact: Impact) -> str:
    """Return a clause such as "empties 6 nodes (8 GPUs) and restarts 9 pods in 3 namespaces"."""
    effects = [
        f"empties {nodes_and_gpus(impact)}" if impact.nodes or not impact.restarts else "",
        f"saves {savings(impact)}" if impact.savings_per_day else "",
        f"restarts {restarts(impact)}" if impact.restarts else "",
        f"ends {counted(impact.lost_pods, 'pod')} for good" if impact.lost_pods else "",
    ]
    return clauses(effects) + (f", with {downtime(impact)}" if impact.restarts else "")


def downtime(impact: Impact) -> str:
    down = impact.services_down
    return f"{counted(down, 'service')} down" if down else "no service down"


def duration(pools: Sequence[Consolidation]) -> str:
    """Return a sentence on how long the plan takes, or nothing if that is unknown.

    Pools drain side by side, so the plan takes as long as its slowest pool.
    """
    estimates = [pool.estimated_seconds for pool in pools if pool.estimated_seconds]
    return f"The whole plan takes {_roughly(max(estimates))}." if estimates else ""


def _roughly(seconds: float) -> str:
    minutes = max(round(seconds / 60), 1)
    if minutes < 120:
        return f"about {counted(minutes, 'minute')}"
    hours = round(minutes / 60)
    return f"about {counted(hours, 'hour') if hours < 72 else counted(round(hours / 24), 'day')}"


def paused(pause: Pause) -> str:
    until = f" until {moment(pause.until)}" if pause.until else ""
    return f"paused by {pause.by}{until}: {pause.reason}"
