"""Limits how many drains may wait in the cluster for their row on the report branch.

A drain's outcome waits in the history, a ConfigMap, until a pass has published it. That outcome is
the only record of the drain, so it is never dropped. Instead, no drain starts once the waiting
outcomes fill their share of the ConfigMap.
"""

import msgspec

from fleetpack.model.history import History

_MOST_OUTCOMES = 400
# A ConfigMap holds 1 MiB. The rest is left for the drains under way, and for their journals.
_MOST_BYTES = 360_000
_LEAST_BYTES_WORTH_PUBLISHING = 40_000


def must_publish_first(history: History) -> bool:
    """Say whether the unpublished outcomes must reach the report before another drain starts.

    Publishing keeps the outcomes of drains in progress. Where those take up nearly all of the
    room, waiting for a report would free none.
    """
    outcomes = history.unpublished
    if len(outcomes) < _MOST_OUTCOMES and len(msgspec.json.encode(outcomes)) < _MOST_BYTES:
        return False
    ended = [outcome for outcome in outcomes if outcome.result != "in-progress"]
    return len(msgspec.json.encode(ended)) >= _LEAST_BYTES_WORTH_PUBLISHING
