"""Runs a real local control plane, for the demo and the tests.

`cluster.Sandbox` is the way in. `control_plane` runs the real etcd, API server, controllers and
kube-scheduler. What needs machines or GPUs has a stand-in: `kubelet`, `kai`, `autoscaler` and
`machines`. `fleet` puts nodes and pods exactly where a test wants them. The sandbox has a client of
its own, `api`, so that a test doesn't rest on fleetpack's reading of the cluster.
"""
