"""Runs `reconcile --watch`: passes on timers and on changes in Git, by one replica at a time.

`loop` leads while it has the Lease, and stands by otherwise. `schedule` says when the next pass is
due and which policies sit that pass out, and `server` answers the probes and serves the metrics. No
failure of the cluster or of Git ends the loop.
"""
