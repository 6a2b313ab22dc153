"""Looks for other controllers that write the same objects or move the same pods."""

from collections import Counter
from collections.abc import Iterator

from fleetpack.doctor.checks import Check
from fleetpack.drains.journal import owner_of
from fleetpack.install.installation import Installation
from fleetpack.kinds.registry import KINDS
from fleetpack.model.objects import Object
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.ownership import other_status_writer, yields_to_git
from fleetpack.support.wording import counted, listed

_APPLIER_NAMES = {
    "kustomize-controller": "Flux",
    "helm-controller": "Flux",
    "argocd-controller": "Argo CD",
    "argocd-application-controller": "Argo CD",
    "helm": "Helm",
}
_APPLIER_MARKS = {
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
    "argocd.argoproj.io/tracking-id": "Argo CD",
}


def check_controllers(snapshot: Snapshot, namespace: str, job: Installation) -> Iterator[Check]:
    yield from _status_writers(snapshot)
    yield from _appliers(
        snapshot, applies=job.reads_manifests and "--no-apply" not in job.arguments
    )
    yield from _pod_movers(snapshot, namespace)


def _status_writers(snapshot: Snapshot) -> Iterator[Check]:
    for kind in KINDS:
        name, objects = kind.resource.kind, snapshot.objects(kind.resource)
        for writer, count in Counter(filter(None, map(other_status_writer, objects))).items():
            message = (
                f"{writer} writes the status of {counted(count, f'{name} object')}, "
                "so fleetpack only reports on them"
            )
            remedy = f"To take over, stop {writer} and give the job --own-status {name}"
            yield Check("controllers", "warning", message, remedy)


def _appliers(snapshot: Snapshot, *, applies: bool) -> Iterator[Check]:
    for kind in KINDS:
        objects = snapshot.objects(kind.resource)
        for tool, count in Counter(tool for live in objects for tool in _applied_by(live)).items():
            message = f"{tool} manages {counted(count, f'{kind.resource.kind} object')}"
            remedy = f"Give the job --no-apply, or take these objects out of {tool}"
            if applies:
                yield Check("controllers", "warning", message, remedy)
            else:
                yield Check("controllers", "ok", f"{message}, and the job leaves them to it")


def _applied_by(live: Object) -> list[str]:
    marks = live.metadata.labels.keys() | live.metadata.annotations.keys()
    tools = {tool for mark, tool in _APPLIER_MARKS.items() if mark in marks}
    tools.update(
        _APPLIER_NAMES.get(entry.manager, entry.manager)
        for entry in live.metadata.managed_fields
        if entry.fields.get("f:spec") and not yields_to_git(entry.manager)
    )
    return sorted(tools)


def _pod_movers(snapshot: Snapshot, namespace: str) -> Iterator[Check]:
    homes = {
        pod.metadata.namespace
        for pod in snapshot.pods
        if pod.metadata.labels.get("app.kubernetes.io/name") == "descheduler"
    }
    if homes:
        message = f"a descheduler runs in {listed(sorted(homes))}, and may spread the pods again"
        remedy = "Keep the pools' nodes out of its nodeSelector"
        yield Check("controllers", "warning", message, remedy)
    if others := {owner for node in snapshot.nodes if (owner := owner_of(node))} - {namespace}:
        message = f"another fleetpack, in {listed(sorted(others))}, has drained nodes here"
        yield Check("controllers", "warning", message, "Give each instance its own pools")
