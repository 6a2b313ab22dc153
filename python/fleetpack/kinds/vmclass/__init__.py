"""Defines VirtualMachineClass: CPU model, placement and sizes for Deckhouse virtual machines.

`nodes` finds where a class's VMs can run, and `sizing` which sizes the class allows. `review`
judges by both each VM that `machines` finds, and `kind` makes the checks and the status from those.
"""
