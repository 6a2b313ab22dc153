"""Finds the Secret that holds a Compute's credentials for Palette.

Whoever may write in a namespace may write its Settings and Project, so nothing in them is trusted
to be well formed, and a Settings reaches no Secret outside its own namespace.
"""

import re
from collections.abc import Mapping

from fleetpack.kinds.base import Subject
from fleetpack.kinds.compute.spec import OBJECT_NAME, ComputeSpec
from fleetpack.kinds.lenient import text_at
from fleetpack.kinds.openapi import TEXT, described, record
from fleetpack.model.edge_hosts import HostListing, HostSource
from fleetpack.model.objects import Object
from fleetpack.model.resources import Resource
from fleetpack.model.snapshot import Need, Snapshot
from fleetpack.support.fields import Json
from fleetpack.support.wording import listed

GROUP = "spectrocloud.com"
SETTINGS = Resource(GROUP, "v1alpha1", "Settings", "settings", namespaced=True)
PROJECTS = Resource(GROUP, "v1alpha1", "Project", "projects", namespaced=True)
TENANTS = Resource(GROUP, "v1alpha1", "Tenant", "tenants")

NEEDS = (
    Need(SETTINGS, ("spec.integrations.palette.name", "spec.integrations.palette.namespace")),
    Need(PROJECTS, ("spec.settingsRef.name", "spec.tenantRef.name")),
    Need(TENANTS, ("spec.settingsRef.name", "spec.settingsRef.namespace")),
)

# Open, so that manifests written for PaletteAI itself still apply.
_OPEN = {"x-kubernetes-preserve-unknown-fields": True}
_SECRET = described(
    "The Secret, in this namespace, whose key palette holds the credentials.",
    record(name=TEXT, namespace=TEXT),
)
SUPPORT_SCHEMAS: Mapping[Resource, Json] = {
    SETTINGS: record(integrations=record(palette=_SECRET) | _OPEN) | _OPEN,
    PROJECTS: record(settingsRef=record(name=TEXT), tenantRef=record(name=TEXT)) | _OPEN,
}


class _UnresolvedError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.listing = HostListing(failure_reason=reason, failure_message=message)


def find_source(subject: Subject[ComputeSpec], snapshot: Snapshot) -> HostSource | HostListing:
    namespace, reference = subject.ref.namespace, subject.spec.settings_ref
    try:
        if reference:
            return _secret_of(_find(snapshot, SETTINGS, reference.name, namespace))
        return _secret_of(_settings_of_project(snapshot, _project_of(snapshot, namespace)))
    except _UnresolvedError as error:
        return error.listing


def _objects(snapshot: Snapshot, resource: Resource, namespace: str) -> list[Object]:
    if not snapshot.captured(resource):
        raise _UnresolvedError("NotCaptured", f"The snapshot has no {resource.kind} objects.")
    return [each for each in snapshot.objects(resource) if each.metadata.namespace == namespace]


def _find(snapshot: Snapshot, resource: Resource, name: str, namespace: str = "") -> Object:
    for candidate in _objects(snapshot, resource, namespace):
        if candidate.metadata.name == name:
            return candidate
    wanted = "/".join(filter(None, (namespace, name)))
    raise _UnresolvedError(f"{resource.kind}NotFound", f"{resource.kind} {wanted} does not exist.")


def _project_of(snapshot: Snapshot, namespace: str) -> Object:
    projects = _objects(snapshot, PROJECTS, namespace)
    if len(projects) == 1:
        return projects[0]
    if not projects:
        message = f"Set spec.settingsRef, or add a Project to namespace {namespace}."
        raise _UnresolvedError("NoSettings", message)
    names = listed(sorted(project.metadata.name for project in projects))
    message = f"Namespace {namespace} has the Projects {names}: set spec.settingsRef."
    raise _UnresolvedError("SeveralProjects", message)


def _settings_of_project(snapshot: Snapshot, project: Object) -> Object:
    tenant_name = text_at(project.spec, "tenantRef", "name")
    if name := text_at(project.spec, "settingsRef", "name"):
        settings = _find(snapshot, SETTINGS, name, project.metadata.namespace)
        if text_at(settings.spec, "integrations", "palette", "name") or not tenant_name:
            return settings
    if tenant_name:
        tenant = _find(snapshot, TENANTS, tenant_name)
        if name := text_at(tenant.spec, "settingsRef", "name"):
            return _find(snapshot, SETTINGS, name, text_at(tenant.spec, "settingsRef", "namespace"))
    message = f"Project {project.metadata.name} leads to no Settings: set spec.settingsRef."
    raise _UnresolvedError("NoSettings", message)


def _secret_of(settings: Object) -> HostSource:
    namespace = settings.metadata.namespace
    subject = f"Settings {namespace}/{settings.metadata.name}"
    name = text_at(settings.spec, "integrations", "palette", "name")
    if len(name) > OBJECT_NAME.longest or not re.fullmatch(OBJECT_NAME.pattern, name):
        message = f"{subject} must name a Secret in spec.integrations.palette.name."
        raise _UnresolvedError("InvalidSettings", message)
    if text_at(settings.spec, "integrations", "palette", "namespace") not in ("", namespace):
        message = f"{subject} may only name a Secret in its own namespace."
        raise _UnresolvedError("InvalidSettings", message)
    return HostSource(namespace, name)
