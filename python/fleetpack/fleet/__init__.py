"""Works out from a snapshot what runs where, and how much room that leaves.

`fleet.Fleet` is the way in. It numbers the nodes, so that a set of nodes is an integer with one bit
for each node, and `node_sets` answers selectors and taints with such sets. `footprints` says what a
pod takes from its node, and `occupancy` subtracts that from what the node has. `grades`, `health`
and `retirement` say how good a place a node is. `quotas`, `queues`, `sharing_quotas`,
`limit_ranges` and `storage` say what would refuse a replacement even where there is room.

This package states facts about the cluster. `rules` decides what those facts forbid.
"""
