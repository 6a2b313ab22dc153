"""Defines GPUNode: one node's cards, their capacity and their use.

`cards` reads the hardware, `virtual` how far it may be oversold, `usage` what pods take from it,
and `software` what runs there. `status` puts those together, and `kind` offers the result to the
pass.
"""
