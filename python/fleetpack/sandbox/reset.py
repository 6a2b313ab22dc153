"""Returning the cluster to how it started.

Objects are removed from etcd itself. One request finds them all, whatever their kind, and neither
finalizers, grace periods nor the namespace controller hold it up. Watchers see ordinary deletions.
"""

from fleetpack.sandbox.control_plane import ControlPlane
from fleetpack.sandbox.errors import SandboxError

# What the API server makes for itself, some of it only after it reports being ready.
SYSTEM = (
    "apiregistration.k8s.io/",
    "configmaps/kube-system/extension-apiserver-authentication",
    "configmaps/kube-system/kube-apiserver-",
    "flowschemas/",
    "ipaddresses/10.96.0.1",
    "leases/kube-system/apiserver-",
    "masterleases/",
    "peerserverleases/",
    "prioritylevelconfigurations/",
    "ranges/",
    "servicecidrs/",
    "services/specs/default/kubernetes",
)
CRDS = ("apiextensions.k8s.io/",)
# Owners go before what they own, or their controllers would replace it.
OWNERS = (("deployments/", "daemonsets/", "statefulsets/", "jobs/"), ("replicasets/",))
ROUNDS = 20
# From this many objects on, deleting in bulk is worth a restart of the controllers.
MANY = 500
NUMEROUS = ("events/", "minions/", "pods/", "replicasets/")


class Baseline:
    """Notes which objects exist at its construction, so that `restore` can remove all others."""

    def __init__(self, control_plane: ControlPlane) -> None:
        self._control_plane = control_plane
        self._etcd = control_plane.etcd
        self._keys = {key for key in self._etcd.objects() if "/sandbox-probe-" not in key}

    def restore(self, *, crds: bool) -> None:
        kept = SYSTEM if crds else SYSTEM + CRDS
        for _ in range(ROUNDS):
            added = {key for key in self._etcd.objects() - self._keys if not key.startswith(kept)}
            if not added:
                return
            if len(added) < MANY:
                self._remove(added)
            else:
                self._remove_many(added)
        raise SandboxError(f"something keeps creating objects, such as {min(added)}")

    def _remove_many(self, keys: set[str]) -> None:
        numerous = {key for key in keys if key.startswith(NUMEROUS)}
        with self._control_plane.clients_stopped():
            self._etcd.delete_in_bulk(numerous)
            self._etcd.delete(keys - numerous)

    def _remove(self, keys: set[str]) -> None:
        if owners := [key for kinds in OWNERS for key in keys if key.startswith(kinds)]:
            self._etcd.delete(owners)
            self._control_plane.wait_for_controllers()
        # Events are many, and no controller watches them.
        events = {key for key in keys if key.startswith("events/")}
        self._etcd.delete_in_bulk(events)
        rest = keys.difference(owners, events)
        self._etcd.delete(sorted(rest, key=lambda key: not key.startswith("pods/")))
