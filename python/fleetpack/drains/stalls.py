"""How long a drain that can't go on has waited, and when it gives up.

A stall lasts, across passes too, until the drain moves a pod or waits for a move in flight.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from fleetpack.drains import waits
from fleetpack.drains.actions import Action, End, View, Wait
from fleetpack.model.journal import Ending, Journal
from fleetpack.model.reasons import Reason
from fleetpack.support import clock


def persist_or_give_up(
    journal: Journal, action: Action, timeout: timedelta, now: datetime
) -> Action:
    if not (isinstance(action, Wait) and action.reason):
        return action
    patience = (
        timeout
        if action.patient or journal.begun
        else min(timeout, clock.span(waits.STATUS_CATCHES_UP))
    )
    if now - _began(journal, action, now) < patience:
        return action
    halts = action.reason == Reason.POD_NOT_GONE
    return End(Ending("released", action.reason, action.message, set_aside=True, halts=halts))


class Stalls:
    """The waits of one pass."""

    def __init__(self) -> None:
        self._not_before: dict[str, datetime] = {}
        self._last: dict[str, Wait] = {}  # that had a reason

    def has_rested(self, journal: Journal, now: datetime) -> bool:
        return now >= self._not_before.get(journal.id, now)

    def noted(self, journal: Journal, wait: Wait, view: View, now: datetime) -> Journal:
        self._not_before[journal.id] = now + clock.span(wait.seconds)
        if wait.reason:
            self._last[journal.id] = wait
            since = _began(journal, wait, now)
            return replace(journal, waiting=wait.message, stalled_since=since, stalled_for="")
        if journal.stalled_since and not (view.may_evict and any(view.moving.values())):
            return journal
        return replace(journal, waiting=wait.message, stalled_since=None)

    def for_the_next_pass(self, journal: Journal) -> Journal:
        wait = self._last.get(journal.id) if journal.stalled_since else None
        return replace(journal, stalled_for=wait.reason or "") if wait else journal

    def ending(self, journal: Journal, patience: timedelta, now: datetime) -> Ending | None:
        """If it has been stalled for so long."""
        wait = self._last.get(journal.id)
        action = persist_or_give_up(journal, wait, patience, now) if wait else None
        return action.ending if isinstance(action, End) else None


def _began(journal: Journal, wait: Wait, now: datetime) -> datetime:
    """An earlier pass's stall counts only if the reason is still the same."""
    goes_on = journal.stalled_for in ("", wait.reason)
    return journal.stalled_since if journal.stalled_since and goes_on else now
