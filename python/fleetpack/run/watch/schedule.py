"""When the next pass is due, and which policies sit it out. Times are `clock.monotonic`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from fleetpack.drains.turns import is_at_work
from fleetpack.model.consolidations import Consolidation
from fleetpack.model.history import History
from fleetpack.model.journal import Journal
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.planning.planner import PassPlan, pools_and_prices
from fleetpack.planning.settings import LastFinding, PolicyVersion
from fleetpack.planning.vendors import SECONDS_TO_CLAIM
from fleetpack.rules.recovery import slow_workloads
from fleetpack.run.attempt import Attempt
from fleetpack.support import clock
from fleetpack.support.backoff import Backoff

BACKOFF = Backoff(2.0, longest=120.0)
_PROMPTLY = 1.0
_WHILE_STARTING = 10.0
_UNDER_WAY = ("draining", "ended")


@dataclass(frozen=True)
class _Timer:
    due: float
    rest: LastFinding | None  # None if the policy may not evict: each pass looks at that again


class Schedule:
    """The timers of `--watch`: one for each policy, and the next pass. At first all are due."""

    def __init__(self, resync_interval: timedelta) -> None:
        self.next_pass = -math.inf
        self.failures = 0  # in a row
        self._resync = resync_interval.total_seconds()
        self._timers: dict[str, _Timer] = {}

    def resting(self, now: float) -> Mapping[str, LastFinding]:
        """Return the last findings of the policies that are not due, which a pass leaves alone."""
        return {name: t.rest for name, t in self._timers.items() if t.rest and t.due > now}

    def follow(self, attempt: Attempt, now: float) -> None:
        """Set the timers from a pass that has just ended."""
        self.failures = self.failures + 1 if attempt.errors else 0
        wait = BACKOFF.after(self.failures) if self.failures else self._resync
        if attempt.pass_plan is None or attempt.snapshot is None:
            self.next_pass = now + wait
            return
        # It did its work, so a fault in one object or in publishing holds up no timer.
        draining = {j.policy for j in attempt.journals if j.phase in _UNDER_WAY}
        history = attempt.snapshot.history
        self._wind(attempt.pass_plan, history, draining, now)
        waits = (wait, self._resync, *_other_waits(attempt.journals, history, attempt.pass_plan))
        self.next_pass = min(now + min(waits), *(t.due for t in self._timers.values()), math.inf)

    def _wind(self, pass_plan: PassPlan, history: History, draining: set[str], now: float) -> None:
        findings = {finding.policy: finding for finding in pass_plan.plan.consolidations}
        earlier, self._timers = self._timers, {}
        for rules, step in pools_and_prices(pass_plan.steps)[0]:
            policy = rules.policy
            if policy in draining:
                continue  # due in each pass, until its drain is over
            if policy in pass_plan.rested:
                self._timers[policy] = earlier[policy]
                continue
            wait = _until_due(pass_plan.rules[policy], findings[policy], history)
            finding = pass_plan.moves.until_next_run(policy, clock.now() + timedelta(seconds=wait))
            rest = (
                LastFinding(PolicyVersion.of(step), finding)
                if policy in pass_plan.may_evict
                else None
            )
            self._timers[policy] = _Timer(now + wait, rest)


def _until_due(rules: PoolRules, finding: Consolidation, history: History) -> float:
    """Return the seconds to a policy's next run: `requeueAfter`, or the time in its status."""
    waits = [rules.requeue_after.total_seconds()]
    if finding.reason == Reason.WAITING and (last := history.last_drains.get(rules.policy)):
        waits.append(_until(last.time + rules.requeue_after))
    if finding.reason == Reason.OUTSIDE_WINDOW:
        now, windows = clock.now(), (each.window for each in rules.policies if each.window)
        openings = (window.next_opening(now) for window in windows if not window.contains(now))
        waits.append(min(map(_until, openings), default=0))
    if finding.reason == Reason.NEW_POLICY:
        waits.append(SECONDS_TO_CLAIM)
    return min(waits)


def _other_waits(
    journals: Sequence[Journal], history: History, pass_plan: PassPlan
) -> Iterator[float]:
    """Yield the seconds after which statuses, open drains and held nodes need a pass."""
    for kind in {step.kind for step in pass_plan.steps}:
        if kind.refresh_every:
            yield kind.refresh_every.total_seconds()
    if any(move.unanswered for copy in history.journals for move in copy.moves):
        yield _WHILE_STARTING  # a detached pod goes back once that request has lapsed
    slow = slow_workloads(history.journals)
    for journal in journals:
        if journal.phase in _UNDER_WAY:
            # A pass doesn't wait for a slow replacement, so the next would end at once too.
            yield _PROMPTLY if journal.ending or is_at_work(journal, slow) else _WHILE_STARTING
        if journal.phase == "held" and journal.held_until:
            yield max(_until(journal.held_until), _PROMPTLY)


def _until(time: datetime) -> float:
    """Return the seconds until `time`, rounded up since a pass reads whole seconds."""
    return max(0.0, math.ceil(time.timestamp()) - clock.now().timestamp())
