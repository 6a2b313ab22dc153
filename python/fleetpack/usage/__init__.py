"""Reads measured GPU use from Prometheus, for `scan --prometheus`.

`prometheus` speaks the HTTP API, `exporters` knows each exporter's metrics and labels, and
`reading` asks for every pod's hourly peaks and folds them into `Measurements`. Nothing here judges
a workload: `planning.usage` does that, without I/O. Measured use only ever advises. No plan and no
drain reads it.
"""
