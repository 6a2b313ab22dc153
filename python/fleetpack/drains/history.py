"""What a drain leaves in the history: its outcome, cooldowns, and nodes to leave alone."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from fleetpack.drains import waits
from fleetpack.model.history import DrainOutcome, History, Landing, LastDrain, SetAside
from fleetpack.model.journal import Ending, Journal, TrackedMove
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.support.wording import listed

LOST = Ending(
    "released",
    Reason.JOURNAL_LOST,
    "The node, or the journal on it, was removed during the drain.",
)


def outcome_of(journal: Journal) -> DrainOutcome:
    ending = journal.ending or Ending("in-progress", message=what_remains(journal))
    return DrainOutcome(
        id=journal.id,
        policy=journal.policy,
        node=journal.node,
        node_uid=journal.node_uid,
        commit=journal.commit,
        result=ending.result,
        reason=ending.reason,
        message=ending.message,
        started=journal.started,
        ended=journal.ended,
        gpus=journal.gpus,
        cost_per_hour=journal.cost_per_hour,
        landings=tuple(map(_landing, journal.moves)),
        goal=journal.goal,
        arrivals=journal.arrivals,
    )


def what_remains(journal: Journal) -> str:
    """Warn of the pods that a drain under way has detached, or return "" if there are none."""
    if not (detached := [move.plan.pod for move in journal.moves_in("detached")]):
        return ""
    return (
        f"Detached until a pass or `fleetpack cleanup` ends the surge: {listed(detached)}. "
        "No rollout or scale-down stops a detached pod."
    )


def remember(history: History, journal: Journal, time: datetime) -> History:
    """Remembering a drain twice, as after a crash, is the same as remembering it once."""
    copies = {copy.id: copy for copy in history.journals}
    earlier_copy, outcome = copies.get(journal.id), outcome_of(journal)
    copies[journal.id] = journal
    followed = tuple(filter(_is_unsettled, copies.values()))
    moving = {move.plan.uid for copy in followed for move in copy.moves if move.in_flight}
    excused = tuple(uid for uid in history.excused if uid in moving)
    history = replace(history, journals=followed, excused=excused)
    others = [other for other in history.unpublished if other.id != outcome.id]
    if not (journal.begun or journal.ending):  # its only intent was taken back
        return replace(history, unpublished=tuple(others))
    if earlier_copy and outcome_of(earlier_copy) == outcome:
        return history
    earlier, time = history.set_aside.get(journal.node), journal.ended or time
    history = replace(history, set_aside=history.set_aside | _set_aside(history, journal, time))
    if outcome.evictions:
        history = _with_cooldowns(history, outcome, time)
    elif earlier and _repeats(outcome, earlier):
        return replace(history, unpublished=tuple(others))  # the report has this news already
    return replace(history, unpublished=(*others, outcome))


def forget_expired(
    history: History, time: datetime, policies: Mapping[str, PoolRules] | None
) -> History:
    """`policies` is None when they couldn't be read."""
    aside = {
        node: entry
        for node, entry in history.set_aside.items()
        if time < entry.until + waits.STRIKES_KEPT
    }
    if policies is None:
        return replace(history, set_aside=aside)
    longest = max((rules.cooldown for rules in policies.values()), default=timedelta(0))
    moved = {workload: last for workload, last in history.moved.items() if time <= last + longest}
    last_drains = {name: last for name, last in history.last_drains.items() if name in policies}
    return replace(history, set_aside=aside, moved=moved, last_drains=last_drains)


def close_lost(history: History, journalled: Collection[str], time: datetime) -> History:
    """End the drains in progress that have no journal: format 1 kept no copy in the history."""
    unpublished = tuple(
        replace(outcome, result="released", reason=LOST.reason, message=LOST.message, ended=time)
        if outcome.result == "in-progress" and outcome.node not in journalled
        else outcome
        for outcome in history.unpublished
    )
    last_drains = {
        policy: replace(last, result="released")
        if last.result == "in-progress" and last.node not in journalled
        else last
        for policy, last in history.last_drains.items()
    }
    return replace(history, unpublished=unpublished, last_drains=last_drains)


def _repeats(outcome: DrainOutcome, earlier: SetAside) -> bool:
    alike = outcome.result == "vetoed" and outcome.reason == earlier.reason
    return alike and outcome.id != earlier.drain


def _landing(move: TrackedMove) -> Landing:
    plan = move.plan
    return Landing(
        plan.pod,
        plan.workload,
        plan.to,
        plan.predicted,
        move.actual,
        move.evicted,
        plan.method,
        move.downtime_seconds,
        plan.source,
        move.since.replace(microsecond=0) if move.evicted and move.since else None,
    )


def _is_unsettled(journal: Journal) -> bool:
    awaited = any(m.in_flight for m in journal.moves) or not all(a.node for a in journal.arrivals)
    return journal.begun and (journal.ending is None or awaited)


def _with_cooldowns(history: History, outcome: DrainOutcome, time: datetime) -> History:
    """An old drain may be remembered again, after later ones."""
    workloads = [landing.workload for landing in outcome.landings if landing.evicted]
    workloads += (arrival.workload for arrival in outcome.arrivals if arrival.node)
    moved = {name: max(time, history.moved.get(name, time)) for name in workloads}
    last = history.last_drains.get(outcome.policy)
    if last is None or last.time <= time or last.node == outcome.node:
        last = LastDrain(outcome.node, time, outcome.result)
    last_drains = history.last_drains | {outcome.policy: last}
    return replace(history, moved=history.moved | moved, last_drains=last_drains)


def _set_aside(history: History, journal: Journal, time: datetime) -> dict[str, SetAside]:
    ending = journal.ending
    if ending is None:
        return {}
    # Draining a node that a replacement has just opened could go to and fro for ever.
    opened = f"A pod from {journal.node} has just landed here, where it should not have."
    faults: dict[str, tuple[str, str]] = {
        move.actual: (Reason.LANDED_ASTRAY, opened)
        for move in journal.moves
        if move.astray and move.actual
    }
    if ending.set_aside:
        faults[journal.node] = (ending.reason, ending.message)
    entries = {}
    for node, (reason, message) in faults.items():
        earlier = history.set_aside.get(node)
        if earlier and earlier.drain == journal.id:
            continue
        strikes = earlier.strikes + 1 if earlier else 1
        period = timedelta(seconds=journal.cooldown_seconds)
        if strikes > 1 or ending.result != "released":
            doubled = min(max(period, waits.LEAST_SET_ASIDE), waits.MOST_SET_ASIDE) * 2 ** min(
                strikes - 1, 10
            )
            period = max(period, min(doubled, waits.MOST_SET_ASIDE))
        entries[node] = SetAside(time + period, reason, message, strikes, journal.id)
    return entries
