"""Defines the values that the layers exchange. Nothing here talks to a cluster or to Git.

There are three groups. Kubernetes' objects, such as `pods` and `nodes`, are msgspec structs that
name only the fields in use, and a `snapshot` has them all as of one time. What Git asks for is in
`desired` and `rules`. What fleetpack decides and remembers is in `plan`, `consolidations`,
`journal`, `history` and `outcome`.

Much of the last group is printed as JSON or stored, so its field names are a contract.
"""
