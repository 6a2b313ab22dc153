"""Makes a plan from the manifests and a snapshot, without any I/O.

`planner` is the way in. It has `sync` compare each object with the cluster, `policies` and `moves`
decide which pods move, and `status` work out what to write back. The other modules look at a
finished plan for one command, such as `scan`, `explain` or a review.
"""
