"""Makes the namespace, the job's ServiceAccount, and the roles that are bound to the account."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from fleetpack.install.installation import NAME, Grant
from fleetpack.install.permissions import Permission, permissions
from fleetpack.model.names import DEFAULT_NAMESPACE
from fleetpack.model.resources import SECRETS
from fleetpack.support.fields import Json

GROUP = "rbac.authorization.k8s.io"
NAME_LABEL = "app.kubernetes.io/name"


def document(api_version: str, kind: str, name: str, namespace: str = "", **fields: object) -> Json:
    scope = {"namespace": namespace} if namespace else {}
    metadata = {"name": name, **scope, "labels": {NAME_LABEL: NAME}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def account(namespace: str) -> list[Json]:
    home = document("v1", "Namespace", namespace)
    home["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "restricted"
    return [home, document("v1", "ServiceAccount", NAME, namespace)]


def roles(grant: Grant, namespace: str) -> Iterator[Json]:
    """Yield the ClusterRole and the Role of a step or a power, each with its binding."""
    for scope in ("", namespace):
        if granted := [each for each in permissions(grant) if each.in_own_namespace == bool(scope)]:
            yield from _bound_role(role_name(grant, namespace), namespace, scope, granted)


def secret_roles(secrets: Iterable[str], namespace: str) -> Iterator[Json]:
    """Yield roles that may read exactly these Secrets, each given as namespace/name."""
    by_namespace = defaultdict(list)
    for secret in sorted(set(secrets)):
        scope, _, name = secret.partition("/")
        by_namespace[scope].append(name)
    for scope, names in by_namespace.items():
        granted = [Permission(("get",), SECRETS, names=tuple(names))]
        yield from _bound_role(role_name("palette", namespace), namespace, scope, granted)


def role_name(purpose: str, namespace: str) -> str:
    """Name a role. Instances share no role, so upgrading one takes nothing from another."""
    return f"{NAME}-{purpose}" + ("" if namespace == DEFAULT_NAMESPACE else f"-{namespace}")


def _bound_role(name: str, home: str, scope: str, granted: Iterable[Permission]) -> list[Json]:
    kind, version = "Role" if scope else "ClusterRole", f"{GROUP}/v1"
    role = {"apiGroup": GROUP, "kind": kind, "name": name}
    subject = {"kind": "ServiceAccount", "name": NAME, "namespace": home}
    return [
        document(version, kind, name, scope, rules=rules(granted)),
        document(version, f"{kind}Binding", name, scope, roleRef=role, subjects=[subject]),
    ]


def rules(granted: Iterable[Permission]) -> list[Json]:
    """Return a role's rules, with the resources that have the same group and verbs in one."""
    alike = defaultdict(list)
    for permission in granted:
        path = "/".join(filter(None, (permission.resource.plural, permission.subresource)))
        alike[permission.resource.group, permission.verbs, permission.names].append(path)
    return [
        {
            "apiGroups": [group],
            "resources": sorted(paths),
            **({"resourceNames": sorted(names)} if names else {}),
            "verbs": list(verbs),
        }
        for (group, verbs, names), paths in sorted(alike.items())
    ]
