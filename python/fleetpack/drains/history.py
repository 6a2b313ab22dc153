"""Works out what a drain leaves in the history: its outcome, cooldowns and nodes set aside."""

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
    """Return a drain's outcome so far, which becomes its row in the ledger."""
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
    moves = journal.moves_in("detached", "asked")
    if not (detached := [move.plan.pod for move in moves if move.plan.method == "surge"]):
        return ""
    return (
        f"Detached until a pass or `fleetpack cleanup` ends the surge: {listed(detached)}. "
        "No rollout or scale-down stops a detached pod."
    )


def remember(history: History, journal: Journal, time: datetime) -> History:
    """Return the history with this journal's copy, outcome and cooldowns in it.

    Remembering a drain twice, as happens after a crash, is the same as remembering it once.
    """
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
    """Return the history without the cooldowns and set-aside nodes that no longer matter.

    `policies` is None if they could not be read, and then every cooldown is kept.
    """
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
    """End the outcomes in progress whose nodes are not `journalled`, so no drain is open for ever.

    This is for journals of format 1, which had no copy in the history.
    """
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
    """Return whether an outcome is the same veto as the node's last, and so is no news."""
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
    """Return whether the history must keep its copy of the journal."""
    awaited = any(m.in_flight for m in journal.moves) or not all(a.node for a in journal.arrivals)
    return journal.begun and (journal.ending is None or awaited)


def _with_cooldowns(history: History, outcome: DrainOutcome, time: datetime) -> History:
    """Start the cooldowns of the moved workloads, and note the policy's last drain.

    Times only move forward, since an old drain may be remembered again after later ones.
    """
    workloads = [landing.workload for landing in outcome.landings if landing.evicted]
    workloads += (arrival.workload for arrival in outcome.arrivals if arrival.node)
    moved = {name: max(time, history.moved.get(name, time)) for name in workloads}
    last = history.last_drains.get(outcome.policy)
    if last is None or last.time <= time or last.node == outcome.node:
        last = LastDrain(outcome.node, time, outcome.result)
    last_drains = history.last_drains | {outcome.policy: last}
    return replace(history, moved=history.moved | moved, last_drains=last_drains)


def _set_aside(history: History, journal: Journal, time: datetime) -> dict[str, SetAside]:
    """Return the nodes to leave alone after this drain. Each failure doubles the wait."""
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
