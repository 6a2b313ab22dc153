"""Tracks how long a drain has been stuck, and gives it up after the time-out.

A drain is stuck, or stalled, while it waits with a reason such as a spent disruption budget. The
stall runs on across passes, until the drain moves a pod or only waits for a move in flight.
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
    """Return the action, or the drain's end if the action is a wait that has lasted too long."""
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
    """Remembers what each drain last waited for in this pass, and when it may try again."""

    def __init__(self) -> None:
        self._not_before: dict[str, datetime] = {}
        self._last: dict[str, Wait] = {}  # that had a reason

    def has_rested(self, journal: Journal, now: datetime) -> bool:
        """Return whether the delay that the drain's last wait asked for is over."""
        return now >= self._not_before.get(journal.id, now)

    def noted(self, journal: Journal, wait: Wait, view: View, now: datetime) -> Journal:
        """Return the journal with this wait in it, which starts, continues or ends a stall."""
        self._not_before[journal.id] = now + clock.span(wait.seconds)
        if wait.reason:
            self._last[journal.id] = wait
            since = _began(journal, wait, now)
            return replace(journal, waiting=wait.message, stalled_since=since, stalled_for="")
        if journal.stalled_since and not (view.may_evict and any(view.moving.values())):
            return journal
        return replace(journal, waiting=wait.message, stalled_since=None)

    def for_the_next_pass(self, journal: Journal) -> Journal:
        """Return the journal with its stall's reason, for the next pass to compare."""
        wait = self._last.get(journal.id) if journal.stalled_since else None
        return replace(journal, stalled_for=wait.reason or "") if wait else journal

    def ending(self, journal: Journal, patience: timedelta, now: datetime) -> Ending | None:
        """Return an ending if the drain has been stalled for longer than `patience`."""
        wait = self._last.get(journal.id)
        action = persist_or_give_up(journal, wait, patience, now) if wait else None
        return action.ending if isinstance(action, End) else None


def _began(journal: Journal, wait: Wait, now: datetime) -> datetime:
    """Return when the stall began. An earlier pass's counts only if its reason is the same."""
    goes_on = journal.stalled_for in ("", wait.reason)
    return journal.stalled_since if journal.stalled_since and goes_on else now
