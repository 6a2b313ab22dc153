"""The one rulebook: what may move, where to, when, and where it will land.

The plan asks these modules before it promises a move, and a running drain asks the same functions
again just before it makes the move, so the two can't disagree. Every rule is a pure function of a
snapshot and a policy's `PoolRules`, and objects by returning an `Obstacle`.

`inspection` collects the blockers of a node's pods from the modules beside it. `destinations` and
`fit` say where a pod may go, `landing` predicts where its scheduler will put it, and `limits` says
when a drain may begin. `goals` says why pods move, and `rule_sets` which of the rules apply.
"""
