"""Asks the API server whether the job has the permissions that steering and surges need."""

from collections.abc import Iterable

from fleetpack.cluster.client import Cluster, Target
from fleetpack.model.history import Power
from fleetpack.model.resources import Resource
from fleetpack.model.rules import PoolRules
from fleetpack.support.fields import lookup

_MAY_I = Resource(
    "authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews"
)


def denied_powers(
    cluster: Cluster, namespace: str, policies: Iterable[PoolRules]
) -> tuple[Power, ...]:
    """Return the powers that a policy wants and the job lacks."""

    def may(verb: str, within: str = "") -> bool:
        attributes = {"verb": verb, "resource": "pods", "namespace": within}
        reply = cluster.create(Target(_MAY_I), {"spec": {"resourceAttributes": attributes}})
        return lookup(reply, "status", "allowed") is True

    policies, denied = list(policies), list[Power]()
    steers = any(rules.steer for rules in policies)
    if steers and not (may("create", namespace) and may("delete", namespace)):
        denied.append("steer")
    # Steering may patch pods too. Changing their owners, as a surge does, can take `delete`.
    if any(rules.surge != "never" for rules in policies) and not (may("patch") and may("delete")):
        denied.append("surge")
    return tuple(denied)
