"""Judges each workload's GPU request by its measured use, and finds what resizing would free.

`histories` gives each of today's workloads the figures of all the pods that it has had. `judge`
turns one history into a verdict, and `sizes` into a request in the pool's own way of sharing.
`gains` then hands the ordinary planner a snapshot with those requests, made by `resizing`, to
learn which changes would free a node. All of it is pure, and only `scan` calls it.
"""
