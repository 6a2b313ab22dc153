"""Reads, checks and writes the files that people commit.

`loader` is the way in. `discovery` and `survey` choose the files under a path, following Flux's
objects; `kustomizations` and `kustomize` build overlays without the network; and `plain_files`
reads the rest. `recognition` tells our kinds, and typos of them, from other tools' objects, and
`validation` collects every problem with its line. A file that may hide one of our objects is never
skipped silently, since a prune would then delete that object. `export` goes the other way, from the
cluster to files.
"""
