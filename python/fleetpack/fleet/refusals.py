"""The answer that quotas, queues and LimitRanges give when they might refuse a replacement."""

from typing import NamedTuple

from fleetpack.model.reasons import Reason


class Refusal(NamedTuple):
    """A quota, a scheduler's queue or a LimitRange that might refuse a replacement."""

    reason: Reason
    quota: str  # such as "the Volcano queue default"
    why: str  # follows the quota's name
    remedy: str = "make room there for one more pod"
