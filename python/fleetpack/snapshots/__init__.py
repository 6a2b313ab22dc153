"""Reads a cluster from files instead of from its API, and writes such files.

`files` turns kubectl's output, or our own snapshot, into the `Snapshot` that planning reads. Our
snapshot is a List with one more block, which holds the time, the history and which kinds were
captured. A dump from kubectl has no such block: `dumps` unpacks it and strips what surrounds its
objects, and `gaps` looks for signs that it lacks pods.
"""
