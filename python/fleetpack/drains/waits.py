"""Every fixed wait of a drain. The user's own are `--drain-timeout`, `--pass-budget` and policies'.

A `timedelta` is time on the clock, which tests and benchmarks can run faster. A plain number is
real seconds: it gives another program time to react, and a faster clock doesn't speed that up.
"""

from datetime import timedelta

# Real seconds.
TAINT_SEEN = 0.5  # for the schedulers to see a new taint
TICK = 0.25  # the longest that the queue sleeps while the cluster doesn't change
POLL = 2  # between looks for a pause or a new commit, and between saves of progress
STATUS_CATCHES_UP = 3  # all that a drain waits for an obstacle before it has touched a pod
LAST_LANDING = 5  # past the pass's budget, with anchors and closed nodes still in place
WATCH_CATCHES_UP = 0.1  # before a move is judged again, when the cluster changed under it
RETRY = 0.5  # before a request that failed is made again
LONGEST_RETRY = 10
ANCHOR_LIFE = 900  # after which an anchor ends by itself, in case no pass removes it
PLACEHOLDER_LIFE = 1800  # the same for a placeholder, counted from when it has a node

# Time on the clock.
ARRIVAL = timedelta(seconds=30)  # for a pod to take its room; kube-scheduler tries within 10 s
# The API server may act on a request for 34 s, even after it has answered with a time-out.
REQUEST_IN_FLIGHT = timedelta(seconds=45)
AFTER_GRACE = timedelta(seconds=30)  # for the kubelet to remove a pod that it has killed
OVERTIME = timedelta(minutes=1)  # past the pass's budget, to end a surge whose new pod is Ready
LONGEST_START = timedelta(hours=1)  # beyond the time-out, for a replacement that shows no fault
LONGEST_FOLLOWED = timedelta(days=1)  # for an evicted pod that never finishes terminating
CLUSTER_AUTOSCALER_HOLD = timedelta(minutes=15)  # it removes a node that was empty for 10 minutes
LEAST_SET_ASIDE = timedelta(minutes=5)
MOST_SET_ASIDE = timedelta(hours=24)
STRIKES_KEPT = timedelta(hours=24)  # after which a node's failed drains are forgotten
CLEANUP = timedelta(minutes=2)  # for a running pass to let go, and for a request in flight

# How many of a drain's time-outs a placeholder waits for its node. By default that makes 15
# minutes, for which autoscalers wait for a node too.
TIMEOUTS_FOR_A_NODE = 3
