"""Amounts and times in words."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

from fleetpack.model.consolidations import Consolidation, Impact
from fleetpack.model.history import Pause
from fleetpack.support.wording import counted, listed


def money(amount: Decimal) -> str:
    return f"${amount:,.2f}" if 0 < abs(amount) < 10 else f"${amount:,.0f}"


def about(amount: Decimal) -> str:
    """Three digits are all that an estimate deserves."""
    return f"about {money(Decimal(f'{amount:.3g}'))}"


def gpu_amount(milli: int, *, whole_from: int = 100) -> str:
    digits = 0 if milli >= 1000 * whole_from else 2
    text = f"{Decimal(milli) / 1000:,.{digits}f}"
    return text.rstrip("0").rstrip(".") if digits else text


def rough_gpus(milli: int) -> str:
    return gpu_amount(milli, whole_from=10)


def in_use(pools: Sequence[Consolidation]) -> str:
    if gpus := sum(pool.gpus for pool in pools):
        return f"{gpu_amount(sum(pool.gpus_used_milli for pool in pools))} of {gpus:,}"
    return "unknown" if any(pool.nodes for pool in pools) else "none"


def moment(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")


def short_commit(commit: str) -> str:
    return commit[:7]


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?", "…")) else ".")


def clauses(parts: Sequence[str]) -> str:
    """`a, b and c`, of the parts that aren't empty."""
    return listed([part for part in parts if part], most=len(parts))


def nodes_and_gpus(impact: Impact) -> str:
    net = " net" if impact.opened_nodes else ""
    return f"{counted(impact.nodes, 'node')} ({counted(impact.gpus, 'GPU')}{net})"


def savings(impact: Impact) -> str:
    if not impact.savings_per_day:
        return ""
    amount = f"{about(impact.savings_per_day)} a day"
    if impact.priced_nodes < impact.nodes:
        return f"{amount} on the {counted(impact.priced_nodes, 'node')} with a price"
    return amount


def restarts(impact: Impact) -> str:
    return f"{counted(impact.restarts, 'pod')} in {counted(len(impact.namespaces), 'namespace')}"


def consequences(impact: Impact) -> str:
    """`empties 6 nodes (8 GPUs) and restarts 9 pods in 3 namespaces, with no service down`."""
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
    """Pools drain side by side, so the plan takes as long as the slowest."""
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
