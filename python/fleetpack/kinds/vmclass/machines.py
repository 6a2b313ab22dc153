"""Finds the VirtualMachines of a class, in the cluster and in Git. fleetpack only reads them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleetpack.kinds.base import StatusInputs
from fleetpack.kinds.lenient import integer_at, mapping_at, quantity_at, records_at, text_at
from fleetpack.kinds.vmclass.sizing import Size
from fleetpack.kinds.vmclass.spec import AUTO
from fleetpack.kinds.vmclass.versions import percentage
from fleetpack.model.objects import Object
from fleetpack.model.resources import Resource
from fleetpack.model.snapshot import Need
from fleetpack.support.fields import Json, lookup

GROUP = "virtualization.deckhouse.io"
CLASSES = Resource(GROUP, "v1alpha2", "VirtualMachineClass", "virtualmachineclasses")
MACHINES = Resource(GROUP, "v1alpha2", "VirtualMachine", "virtualmachines", namespaced=True)
DEFAULT_CLASS = f"virtualmachineclass.{GROUP}/is-default-class"

MACHINE_NEED = Need(
    MACHINES,
    fields=(
        "spec.virtualMachineClassName",
        "spec.cpu.cores",
        "spec.cpu.coreFraction",
        "spec.cpu.dedicatedCores",
        "spec.memory.size",
        "spec.nodeSelector",
        "spec.tolerations",
        "spec.affinity.nodeAffinity",
    ),
)

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True, slots=True)
class Machine:
    name: str  # namespace/name
    live: bool  # otherwise it is from Git
    spec: Json

    def size(self) -> Size:
        """Return the size that the VM asks for. Raises ValueError if its spec states none."""
        cores = integer_at(self.spec, "cpu", "cores")
        if cores is None or cores < 1:
            raise ValueError("spec.cpu.cores is not a positive number")
        memory = quantity_at(self.spec, "memory", "size")
        if memory is None or memory.value < 1:
            raise ValueError("spec.memory.size is not a positive quantity")
        stated = lookup(self.spec, "cpu", "coreFraction")
        fraction = AUTO if stated == AUTO else percentage(stated)
        if fraction is None and stated not in (None, ""):
            raise ValueError('spec.cpu.coreFraction is neither "1%" to "100%" nor Auto')
        dedicated = lookup(self.spec, "cpu", "dedicatedCores")
        return Size(cores, memory.value, fraction, dedicated if type(dedicated) is bool else None)

    def placement(self, class_spec: Json) -> Json:
        """Return the placement of the VM's pod. Where their labels differ, the class's win."""
        terms = records_at(self.spec, "affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms")
        if added := records_at(class_spec, "nodeSelector", "matchExpressions"):
            terms = [
                {**term, "matchExpressions": records_at(term, "matchExpressions") + added}
                for term in terms or [{}]
            ]
        merged = {
            "nodeSelector": mapping_at(self.spec, "nodeSelector")
            | mapping_at(class_spec, "nodeSelector", "matchLabels"),
            "nodeSelectorTerms": terms,
            "tolerations": records_at(self.spec, "tolerations")
            + records_at(class_spec, "tolerations"),
        }
        return {part: value for part, value in merged.items() if value}


def machines_by_class(inputs: StatusInputs) -> Mapping[str, Sequence[Machine]]:
    by_class = defaultdict(list)
    default = next(iter(default_classes(inputs)), "")
    sources: dict[bool, Sequence[Object]] = {
        True: inputs.snapshot.objects(MACHINES),
        False: inputs.desired.related.get(MACHINES.key, ()),
    }
    for live, machines in sources.items():
        for machine in machines:
            name = f"{machine.metadata.namespace or 'default'}/{machine.metadata.name}"
            class_name = text_at(machine.spec, "virtualMachineClassName") or default
            by_class[class_name].append(Machine(name, live, machine.spec))
    return {name: sorted(found, key=lambda vm: vm.name) for name, found in by_class.items()}


def default_classes(inputs: StatusInputs) -> list[str]:
    """Return the names of the default classes: first Git's, then those of the cluster alone."""
    in_git = {
        manifest.ref.name: text_at(manifest.body, "metadata", "annotations", DEFAULT_CLASS)
        for manifest in inputs.desired.manifests
        if manifest.ref.kind == CLASSES.kind
    }
    only_live = {
        live.metadata.name: live.metadata.annotations.get(DEFAULT_CLASS, "")
        for live in inputs.snapshot.objects(CLASSES)
        if live.metadata.name not in in_git
    }
    return [name for name, marked in (in_git | only_live).items() if marked == "true"]
