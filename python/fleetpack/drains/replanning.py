"""Adds drains to a pass of `--watch` while its earlier drains wait for their replacements.

That wait is most of a drain, and demand goes on falling meanwhile. So a policy with free `parallel`
slots is planned again each `requeueAfter`. The cluster is listed afresh for that, because the queue
watches only what its running drains need, and a new pod's opt-out may be on any kind.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from fleetpack.drains.store import JournalStore
from fleetpack.drains.turns import is_at_work
from fleetpack.model.consolidations import Consolidation
from fleetpack.model.journal import Journal
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.planner import PassPlan
from fleetpack.rules.goals import GOALS
from fleetpack.rules.recovery import slow_workloads
from fleetpack.rules.under_way import may_start_beside
from fleetpack.support import clock


class Replanning:
    """Finds the further drains of one run of the queue. They count against the pass's limits."""

    def __init__(
        self,
        store: JournalStore,
        policies: Mapping[str, PoolRules],
        plan_afresh: Callable[[], tuple[Snapshot, PassPlan]],
        journals_of: Callable[[Consolidation, Snapshot], Iterable[Journal]],
    ) -> None:
        self._store, self._policies = store, policies
        self._plan_afresh, self._journals_of = plan_afresh, journals_of
        self._started = Counter(j.policy for j in store.draining() if j.policy in policies)
        self._last_plans = dict.fromkeys(self._started, clock.now())

    def further_drains(self, live: Snapshot) -> list[Journal]:
        """Plan again if a policy is due, and return the journals of its new drains."""
        due = self._due_policies(live, clock.now())
        if not due:
            return []
        try:
            self._store.flush()  # the planner learns of the drains from the history
            snapshot, pass_plan = self._plan_afresh()
        finally:
            self._last_plans |= dict.fromkeys(due, clock.now())
        pools, found = pass_plan.plan.consolidations, list[Journal]()
        if not all(map(_can_join, pools)):
            return []
        for pool in (pool for pool in pools if pool.policy in due):
            journals = list(self._journals_of(pool, snapshot))[: due[pool.policy]]
            self._started[pool.policy] += len(journals)
            found += journals
        return found

    def _due_policies(self, snapshot: Snapshot, now: datetime) -> dict[str, int]:
        """Return the policies that are due, with the nodes that `max-nodes` leaves each."""
        # A plan can't see a drain that has yet to begin, and might take its room.
        if not all(journal.begun for journal in self._store.draining()):
            return {}
        journals = self._store.journals.values()
        due, slow = {}, slow_workloads(journals)
        for policy, started in self._started.items():
            rules = self._policies[policy]
            if now < self._last_plans[policy] + rules.requeue_after:
                continue
            at_work = [j for j in journals if j.policy == policy and is_at_work(j, slow)]
            if may_start_beside(at_work, snapshot, rules):
                due[policy] = rules.most_nodes(snapshot.nodes) - started
        return {policy: nodes for policy, nodes in due.items() if nodes > 0}


def _can_join(pool: Consolidation) -> bool:
    """Return whether all of a plan's moves are of a kind that can join a running pass."""
    return not pool.rooms and all(GOALS[drain.goal].joins_a_pass for drain in pool.drains)
