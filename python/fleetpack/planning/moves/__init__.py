"""Decides which pods move where, and says why every other node stays.

The work runs in one direction, through four stages, and `planner` calls them in turn:

1. `candidates` asks the rules which nodes may be drained, and for which goal.
2. `pack` has Rust choose among those nodes, and find a place for each of their pods.
3. `order` chooses the drains of the next pass, and rehearses them as the schedulers would act.
4. `explain` writes one `Consolidation` for each policy, which nothing changes afterwards.

Making room for a Pending pod needs a search of its own, which `rooms` runs before the first stage.
Every stage is pure, and bounded by work rather than by time, so one snapshot gives one plan.

Nodes are known by their numbers in the `Fleet`, and a set of nodes is an integer with one bit for
each node.
"""
