"""Runs the commands' work, by joining the pure planner to the cluster, Git and the report.

`passes` is one pass: it reads Git through `source`, plans through `replanner`, applies through
`sync`, writes statuses through `status`, hands the moves to `drains`, and ends with `publish`.
`attempt` turns a pass's failure into a value, so that `once` and `watch` can both record it in
`metrics`. `review` answers pull requests. `preview`, `scan`, `savings`, `cluster_status` and
`cleanup` serve the commands that make no pass.
"""
