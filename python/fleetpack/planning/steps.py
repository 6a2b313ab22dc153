"""Pairs each object in Git with its counterpart in the cluster, for the stages of planning."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from fleetpack.kinds.base import Kind, Subject
from fleetpack.kinds.registry import KINDS
from fleetpack.model.desired import Desired, Manifest
from fleetpack.model.objects import Definition, Object
from fleetpack.model.plan import Action, FieldChange, ObjectPlan
from fleetpack.model.resources import Ref
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.fields import FieldPath, Json
from fleetpack.support.problems import Finding, Location, Problem

_CLUSTER = Location("(cluster)")
_UNREADABLE = Finding(("spec",), "it is not valid; pipe it to `fleetpack validate -` to see why")


@dataclass(kw_only=True, slots=True)
class Step:
    """One object of the plan, and all that a pass has to do about it.

    Planning fills the fields in by stages: first the action, and then the status.
    """

    kind: Kind[Any]
    ref: Ref
    definition: Definition | None  # None if the CRD is missing, or the snapshot doesn't say
    live: Object | None  # as the cluster serves it
    manifest: Manifest | None = None  # None if it has left Git
    subject: Subject[Any] | None = None  # None if it left Git and its spec is unreadable

    action: Action = "unchanged"
    message: str = ""
    findings: list[Finding] = field(default_factory=list)
    body: Json = field(default_factory=dict)  # to apply
    removals: list[FieldPath] = field(default_factory=list)
    changes: tuple[FieldChange, ...] = ()
    foreign: tuple[FieldChange, ...] = ()  # of a policy: Git omits them, another manager sets them

    status: Json = field(default_factory=dict)
    status_to_write: Json | None = None
    status_changes: tuple[FieldChange, ...] = ()
    status_writer: str | None = None
    finalizers_to_write: list[str] | None = None
    summary: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    details: Json = field(default_factory=dict)

    @property
    def differs(self) -> bool:
        """Return whether the object in the cluster is not as Git has it."""
        return self.action in ("create", "update", "delete") or bool(self.foreign)

    def refuse(self, findings: list[Finding]) -> None:
        """Record that the change in Git can't be applied, and why."""
        self.action, self.message = "refuse", findings[0].message
        self.findings += findings

    def problems(self) -> list[Problem]:
        """Return the findings as problems, placed in the manifest's file if there is one."""
        if self.manifest:
            return [self.manifest.problem(finding) for finding in self.findings]
        return [
            Problem(message=finding.message, severity=finding.severity, object=str(self.ref))
            for finding in self.findings
        ]

    def object_plan(self) -> ObjectPlan:
        """Return the part of the step that the plan prints."""
        return ObjectPlan(
            kind=self.ref.kind,
            name=self.ref.name,
            namespace=self.ref.namespace or None,
            action=self.action,
            status=self.status,
            message=self.message,
            file=self.manifest.location.file if self.manifest else "",
            changes=self.changes,
            status_changes=self.status_changes,
            status_writer=self.status_writer,
            summary=self.summary,
            notes=self.notes,
            details=self.details,
        )


def in_preferred_version(kind: Kind[Any], live: Object) -> Object:
    """Return the object in the API version that its kind's code reads."""
    if live.api_version == kind.resource.api_version:
        return live
    converted = kind.convert(msgspec.to_builtins(live), kind.resource.version)
    return msgspec.convert(converted, Object)


def subject_of(kind: Kind[Any], manifest: Manifest, live: Object | None) -> Subject[Any]:
    """Return what a kind's code is given for an object that Git describes."""
    metadata = manifest.body["metadata"]
    return Subject(
        manifest.ref,
        manifest.spec,
        metadata.get("labels", {}),
        metadata.get("annotations", {}),
        live and in_preferred_version(kind, live),
    )


def subject_as_it_stands(kind: Kind[Any], live: Object) -> Subject[Any] | None:
    """Return the subject of an object that is not in Git, or None if its spec is unreadable."""
    live = in_preferred_version(kind, live)
    try:
        spec = kind.spec_model.model_validate(live.spec)
    except ValueError:
        return None
    return Subject(live.ref, spec, live.metadata.labels, live.metadata.annotations, live)


def desired_in(snapshot: Snapshot) -> Desired:
    """Return the cluster's own objects in place of manifests, for when another tool applies them.

    Others write these objects too, so an invalid one is left out with a warning, and stops nothing.
    """
    manifests, problems = [], []
    for kind in KINDS:
        for live in snapshot.objects(kind.resource):
            if live.metadata.deletion_timestamp:
                continue
            subject = subject_as_it_stands(kind, live)
            findings = list(kind.check(subject)) if subject else [_UNREADABLE]
            manifest = Manifest(live.ref, body_of(kind, live), subject and subject.spec, _CLUSTER)
            for finding in findings:
                note = "skipped: " * (finding.severity == "error") + finding.message
                problems.append(manifest.problem(Finding(finding.path, note, "warning")))
            if all(finding.severity != "error" for finding in findings):
                manifests.append(manifest)
    return Desired(manifests=manifests, problems=problems)


def body_of(kind: Kind[Any], live: Object) -> Json:
    """Return the object as a manifest would state it, without its status."""
    live = in_preferred_version(kind, live)
    metadata: Json = {"name": live.metadata.name}
    if kind.resource.namespaced:
        metadata["namespace"] = live.metadata.namespace
    metadata |= {"labels": live.metadata.labels, "annotations": live.metadata.annotations}
    header = {"apiVersion": kind.resource.api_version, "kind": kind.resource.kind}
    return {**header, "metadata": metadata, "spec": live.spec}
