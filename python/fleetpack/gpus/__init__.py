"""Reads a node's GPUs, and what each pod takes from them.

Kubernetes has no one way to share a GPU. `nvidia.com/gpu: 1` may mean a card, a time slice, a MIG
instance or one of HAMi's slots, and only the node tells which. So each way of sharing has one
module, which ends in a `Way`: how to recognise its nodes, how to list their cards, and how to
charge each pod to them. `ways.lay_out` asks the first way that recognises a node, and gets a
`Layout`. The rest of fleetpack sees only layouts and each pod's `GpuDemand`.

Any sign of GPU use that no way explains makes the node's room unknown, and never free. To add a
way, write its module, name it in `model.rules.Sharing`, and list it in `ways.WAYS`.
"""
