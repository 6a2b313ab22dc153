"""Makes the manifests that run fleetpack in a cluster, and installs them.

An `Installation` holds the user's choices. From those, `permissions` and `rbac` make the roles,
`admission` the policies that narrow the roles, and `workloads` the CronJob or Deployment. The same
documents reach users in three ways: `installer` applies them, `bases` writes them for kustomize,
and `chart` writes them for Helm. So a permission is added in one place, and `make generate`
carries it to the other two.
"""
