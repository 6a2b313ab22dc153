"""Defines Compute, an inventory of the edge hosts that Palette knows.

`settings` finds the credentials with which the pass lists the hosts. `profiles` reads each host,
`inventory` groups the hosts by hardware, and `network` resolves their interfaces. `kind` makes the
status from those.
"""
