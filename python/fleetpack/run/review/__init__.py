"""Tells pull requests what merging them would do, and afterwards what it did.

`reviewer` plans the base branch and the merged result against one snapshot, and has no access to
the cluster, since a pull request is untrusted. `posting` keeps one comment and one commit status
for each cluster. `single` runs both for one pull request in CI, and `scheduled` runs them for all
open pull requests at the end of a pass.
"""
