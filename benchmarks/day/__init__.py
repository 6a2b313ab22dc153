"""A day in a living cluster, beside an autoscaler, on a clock that runs faster.

`demand` makes the day from a seed, `autoscalers` starts whatever buys and removes the nodes, and
`job` runs fleetpack. `record` keeps a watch of its own, and `figures` adds up that record alone.
"""
