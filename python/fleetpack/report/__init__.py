"""Turns plans, passes, scans and reviews into what people read.

Most modules here are functions from a value to a document, which is a list of blocks of plain text
(`document`). Three writers lay a document out: `terminal`, `markdown` and `html`. Only the writers
know any markup, so only they have to make users' text safe. `pool_layout` decides what a picture of
a pool shows, and `sketch`, `svg` and the scan's page draw that. `branch` works out which files of
the report branch a pass changes, among them the `ledger` and the `move_log`. Nothing here talks to
the cluster or to Git: `run` does that with what this package returns.
"""
