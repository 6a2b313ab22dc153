"""Says when a drain may begin: within its policy's window, and within `--max-evictions`.

The plan asks here to choose the drains of the next pass. Each drain asks again just before it
moves its first pod, because time has passed and other drains have evicted pods since.
"""

from datetime import datetime

from fleetpack.model.consolidations import Obstacle
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.support.times import timestamp
from fleetpack.support.wording import counted


def outside_window(rules: PoolRules, now: datetime) -> Obstacle | None:
    """Return an obstacle if `now` is outside the window of any policy that `rules` stand for."""
    for policy in rules.policies:
        if policy.window and not policy.window.contains(now):
            whose = "" if policy is rules else f" of the policy {policy.policy}"
            opening = timestamp(policy.window.next_opening(now))
            message = f"The window{whose} ({policy.window}) opens at {opening}."
            return Obstacle(Reason.OUTSIDE_WINDOW, message)
    return None


def over_eviction_limit(needed: int, left: int | None) -> Obstacle | None:
    """Return an obstacle if a drain needs more evictions than `--max-evictions` has left.

    `left` is None where there is no limit. A drain that can't finish must not begin, because half
    a drain restarts pods and frees nothing.
    """
    if left is None or needed <= left:
        return None
    message = f"It needs {counted(needed, 'eviction')}, and --max-evictions leaves fewer."
    return Obstacle(Reason.EVICTION_LIMIT, message)
