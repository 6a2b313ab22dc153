"""Foresees where schedulers will put replacements, and finds an order of moves that suits them.

fleetpack only evicts. A scheduler places the replacement, and may choose another node than the plan
did. So a `Replay` plays some moves as each pod's scheduler would, and refuses a move whose
replacement may land badly. `hosts` and `profiles` turn nodes and pods into numbers, `schedulers`
reads how each scheduler is set up, and `places` says which nodes are welcome. The scoring itself is
in rust/packing/src/landing.

The plan replays the whole next pass. A drain asks `Lookahead`, which replays the next few moves on
the cluster as it is then. Both go through `Replay`, so they agree on the same snapshot.
"""
