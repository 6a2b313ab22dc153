"""Carries out a plan's moves, so that no failure strands a pod or leaves a node closed.

A drain is the moves that leave one node, and its journal holds all that is known of it. The journal
is written before each change to the cluster, so any later pass can finish the drain or undo it.

Deciding is pure. `replacements` brings a journal up to date with a snapshot, `turns` says which
drains may move a pod, and `step` returns one drain's next action. They keep no rule of their own
about pods or nodes: they ask `rules` and `workloads`, as the plan did. Acting is in `queue`, the
one loop, which writes to pods through `moving` and to nodes through `store` and `marks`. A pass
comes in at `drainer`. Time comes from `support.clock`, and each fixed wait is in `waits`.

docs/safety.md says what happens if any step is the last.
"""
