"""Encodes pods, nodes and their scheduling rules for Rust, which decides what fits where.

Python reads all that needs labels and names, and leaves Rust plain numbers. `encoding` turns each
pod into a shape: its requests, and the set of nodes that it may go to. `pod_rules` turns affinity,
topology spread and host ports into counters, and `problem` holds the result. The packer and the
replay of the schedulers use the same encoding, so they agree on what fits.
"""
