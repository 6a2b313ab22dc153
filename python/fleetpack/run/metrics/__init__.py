"""The Prometheus metrics of a run.

`catalog` defines every metric, `recorder` works out their values when a pass ends, and `store`
keeps the values for prometheus_client to serve, or to write to the node exporter's file.
"""
