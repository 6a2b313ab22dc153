"""The VirtualMachineClass kind: its schema, the checks on a change, and its status."""

from collections.abc import Iterator, Sequence

from fleetpack.kinds.base import Evaluation, Kind, StatusInputs, Subject
from fleetpack.kinds.lenient import list_at
from fleetpack.kinds.openapi import QUANTITY, TEXT, Column, list_of, map_of, one_of, record
from fleetpack.kinds.vmclass.machines import (
    CLASSES,
    DEFAULT_CLASS,
    GROUP,
    MACHINE_NEED,
    MACHINES,
    default_classes,
    machines_by_class,
)
from fleetpack.kinds.vmclass.nodes import Suitability, suitability, untolerated_taints
from fleetpack.kinds.vmclass.review import judge, warnings
from fleetpack.kinds.vmclass.spec import IMMUTABLE_CPU, ClassSpec
from fleetpack.kinds.vmclass.versions import respell_fractions
from fleetpack.model.conditions import Condition
from fleetpack.model.objects import Object
from fleetpack.model.resources import NODES, PODS, Ref
from fleetpack.model.snapshot import Need
from fleetpack.support.fields import Json
from fleetpack.support.problems import Finding
from fleetpack.support.wording import counted, listed

_DEFAULT_PATH = ("metadata", "annotations", DEFAULT_CLASS)
_UNKNOWN_WITHOUT = {
    PODS: "The snapshot has no Pods, so every node is taken to run virt-handler.",
    MACHINES: "The snapshot has no VirtualMachines, so those in the cluster were not checked.",
}


class VirtualMachineClass(Kind[ClassSpec]):
    resource = CLASSES
    spec_model = ClassSpec
    other_versions = ("v1alpha3",)
    reads = (Need(NODES), Need(PODS), MACHINE_NEED)
    reads_from_git = (MACHINES,)
    finalizer = f"{GROUP}/vm-cleanup"
    short_names = ("vmc", "vmclass")
    status_schema = {
        "phase": one_of("Pending", "Ready", "Terminating"),
        "availableNodes": list_of(TEXT),
        "cpuFeatures": record(enabled=list_of(TEXT), notEnabledCommon=list_of(TEXT)),
        "maxAllocatableResources": map_of(QUANTITY),
    }
    columns = (
        Column("Phase", ".status.phase"),
        Column("CPU", ".spec.cpu.type"),
        Column("Max-Cores", ".status.maxAllocatableResources.cpu"),
        Column("Max-Memory", ".status.maxAllocatableResources.memory"),
    )

    def convert(self, document: Json, version: str) -> Json:
        return super().convert(respell_fractions(document, version), version)

    def check(self, subject: Subject[ClassSpec]) -> Iterator[Finding]:
        yield from super().check(subject)
        if subject.annotations.get(DEFAULT_CLASS, "true") != "true":
            yield Finding(_DEFAULT_PATH, 'this may only be "true": remove it from other classes')
        for index, policy in enumerate(subject.spec.sizing_policies):
            if policy.cores is None:
                message = (
                    "without cores, this policy covers every count that no other does; "
                    "Deckhouse Virtualization 1.4 and later refuse it"
                )
                yield Finding(("spec", "sizingPolicies", index), message, "warning")

    def check_together(
        self, subjects: Sequence[Subject[ClassSpec]]
    ) -> Iterator[tuple[Ref, Finding]]:
        defaults = [each.ref for each in subjects if each.annotations.get(DEFAULT_CLASS) == "true"]
        for ref in defaults[1:]:
            message = f"only one class may be the default, and {defaults[0].name} already is"
            yield ref, Finding(_DEFAULT_PATH, message)

    def check_change(self, subject: Subject[ClassSpec], inputs: StatusInputs) -> Iterator[Finding]:
        # As written, since that is what the API server compares.
        cpu = subject.spec.cpu.model_dump(by_alias=True, exclude_unset=True, exclude_none=True)
        if subject.live and subject.live.spec.get("cpu", cpu) != cpu:
            yield Finding(("spec", "cpu"), IMMUTABLE_CPU)
        if subject.annotations.get(DEFAULT_CLASS) == "true":
            others = [name for name in inputs.index(default_classes) if name != subject.ref.name]
            if others:
                message = f"the cluster already has a default class: {listed(others)}"
                yield Finding(_DEFAULT_PATH, message, "warning")

    def forbids_deletion(self, live: Object, inputs: StatusInputs) -> str | None:
        deleting = live.metadata.deletion_timestamp is not None
        # A VM that is only in Git stops a prune, but can't hold up someone else's deletion.
        machines = inputs.index(machines_by_class).get(live.metadata.name, ())
        if names := sorted({vm.name for vm in machines if vm.live or not deleting}):
            return f"in use by {counted(len(names), 'VirtualMachine')}: {listed(names)}"
        if not inputs.snapshot.captured(MACHINES):
            return "possibly in use: the snapshot has no VirtualMachines"
        return None

    def evaluate(self, subject: Subject[ClassSpec], inputs: StatusInputs) -> Evaluation:
        found = self._suitability(subject, inputs)
        verdicts = judge(subject.spec, inputs.index(machines_by_class).get(subject.ref.name, ()))
        taints = untolerated_taints(subject.spec, found.nodes)
        unknown = [
            note for kind, note in _UNKNOWN_WITHOUT.items() if not inputs.snapshot.captured(kind)
        ]
        notes = [
            *unknown,
            *(note for verdict in verdicts if verdict.violations for note in verdict.notes()),
            *(f"Taint {taint} on {listed(on)} is not tolerated." for taint, on in taints.items()),
            *(note for verdict in verdicts if not verdict.violations for note in verdict.notes()),
        ]
        return Evaluation(
            status=found.status,
            conditions=found.conditions,
            findings=warnings(subject, verdicts),
            summary={
                "Phase": str(found.status.get("phase", "")),
                "CPU": subject.spec.cpu.model or subject.spec.cpu.type,
                "Nodes": str(len(list_at(found.status, "availableNodes"))),
                "VMs": str(len({verdict.machine.name for verdict in verdicts})),
                "In violation": str(len({v.machine.name for v in verdicts if v.violations})),
            },
            notes=notes,
            details={
                "virtualMachines": [verdict.to_json() for verdict in verdicts],
                "untoleratedTaints": taints,
            },
        )

    def _suitability(self, subject: Subject[ClassSpec], inputs: StatusInputs) -> Suitability:
        if subject.live and subject.deleting:
            conditions = [old for old in subject.previous_conditions if old.type != "InUse"]
            if why := self.forbids_deletion(subject.live, inputs):
                message = f"The class cannot be deleted: it is {why}."
                conditions.append(Condition("InUse", True, "VirtualMachineClassInUse", message))
            return Suitability((), subject.previous_fields | {"phase": "Terminating"}, conditions)
        if not inputs.snapshot.captured(NODES):
            unknown = Condition("Ready", None, "NotCaptured", "The snapshot has no Nodes.")
            return Suitability((), {"phase": "Pending"} | subject.previous_fields, [unknown])
        return suitability(subject, inputs)
