"""Works out a GPUNode's status from its Node and from the pods there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fleetpack.kinds.amounts import byte_quantity, milli_quantity
from fleetpack.kinds.base import StatusInputs, Subject
from fleetpack.kinds.gpunode.cards import Card, Hardware, hardware_of
from fleetpack.kinds.gpunode.software import hypervisor_status, loaded_models
from fleetpack.kinds.gpunode.spec import GpuNodeSpec
from fleetpack.kinds.gpunode.usage import Amount, Usage, Users, usage_of, users_of
from fleetpack.kinds.gpunode.virtual import oversubscription
from fleetpack.kinds.lenient import quantity_at
from fleetpack.model.conditions import Condition
from fleetpack.model.nodes import Node
from fleetpack.model.resources import NODES, PODS
from fleetpack.support.fields import Json
from fleetpack.support.problems import Finding
from fleetpack.support.wording import counted, listed

# TensorFusion's schema requires these, whatever is known.
_REQUIRED: Json = {"totalGPUs": 0, "managedGPUs": 0, "totalTFlops": "0", "totalVRAM": "0"}
_READINESS = {
    "Running": Condition("Ready", True, "NodeReady", "The Node is Ready."),
    "Migrating": Condition("Ready", False, "Draining", "fleetpack is draining the Node."),
    "Failed": Condition("Ready", False, "NodeNotReady", "The Node is not Ready."),
    "Unknown": Condition("Ready", None, "NodeUnreachable", "The Node's readiness is unknown."),
    "Pending": Condition("Ready", False, "NodeNotFound", "No Node has this name."),
    "Provisioning": Condition("Ready", False, "AwaitingNode", "The Node has not joined yet."),
    "Destroying": Condition("Ready", False, "Deleting", "This or its Node is being deleted."),
}


@dataclass(slots=True)
class Observation:
    status: Json
    conditions: list[Condition]
    model: str = ""
    notes: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def observe(subject: Subject[GpuNodeSpec], inputs: StatusInputs) -> Observation:
    snapshot = inputs.snapshot
    if not snapshot.captured(NODES):
        unknown = Condition("Ready", None, "NotCaptured", "The snapshot has no Nodes.")
        return Observation({"phase": "Unknown"} | _REQUIRED | subject.previous_fields, [unknown])
    node = snapshot.nodes_by_name.get(subject.ref.name)
    phase = _phase(subject, node)
    found = Observation({"phase": phase} | _REQUIRED, [_READINESS[phase]])
    if node:
        _add_node(found, subject, node, inputs)
    return found


def _phase(subject: Subject[GpuNodeSpec], node: Node | None) -> str:
    if subject.deleting or (node and node.metadata.deletion_timestamp):
        return "Destroying"
    if node is None:
        return "Provisioning" if subject.spec.manage_mode == "Provisioned" else "Pending"
    if node.readiness != "True":
        return "Failed" if node.readiness == "False" else "Unknown"
    return "Migrating" if node.draining_taint else "Running"


def _add_node(
    found: Observation, subject: Subject[GpuNodeSpec], node: Node, inputs: StatusInputs
) -> None:
    users = users_of(node, inputs)
    hardware = hardware_of(node, users.layout, inputs)
    managed = _managed_cards(found, hardware, subject.spec.gpu_card_indices)
    total = Amount(sum(card.milli_tflops for card in managed), sum(card.vram for card in managed))
    ram, disk = (quantity_at(node.status.capacity, key) for key in ("memory", "ephemeral-storage"))
    ratios, note = oversubscription(subject, inputs)
    virtual = ratios.apply(total, ram.value if ram else 0, disk.value if disk else 0)
    amounts = {"total": total, "virtual": virtual}
    sizes = {"ramSize": ram, "dataDiskSize": disk}
    optional: Json = {
        "managedGPUDeviceIDs": [card.id for card in managed],
        "nodeInfo": {name: str(size) for name, size in sizes.items() if size},
    }
    found.model = hardware.model
    found.conditions.append(hardware.condition)
    found.status.update(totalGPUs=len(hardware.cards), managedGPUs=len(managed))
    if inputs.snapshot.captured(PODS):
        usage = usage_of(node, users, hardware, managed)
        if not users.unexplained:
            left = _minus(total, usage.requests)
            amounts["available"] = Amount(max(left.milli_tflops, 0), max(left.vram, 0))
            amounts["virtualAvailable"] = _minus(virtual, usage.limits)
        found.status["totalGPUPods"] = usage.workloads.total()
        found.conditions += _usage_doubts(users, usage)
        optional |= _pod_fields(subject, usage, inputs)
    else:
        message = "The snapshot has no Pods, so usage is unknown."
        found.conditions.append(Condition("UsageKnown", None, "NotCaptured", message))
    found.status |= _quantities(amounts, hardware)
    if hardware.tflops_known:  # for kubectl's columns: as a quantity, 302.5 is spelt 302500m
        shown = (name for name in ("total", "available") if name in amounts)
        optional["tflops"] = {name: _decimal(amounts[name].milli_tflops) for name in shown}
    found.status |= {name: value for name, value in optional.items() if value}
    found.notes += [condition.message for condition in found.conditions[1:] if not condition.status]
    found.notes += [note] if note else []


def _pod_fields(subject: Subject[GpuNodeSpec], usage: Usage, inputs: StatusInputs) -> Json:
    pods = inputs.snapshot.pods_on(subject.ref.name)
    return {
        "allocationInfo": [
            {"namespace": namespace, "name": name, "count": count}
            for (namespace, name), count in sorted(usage.workloads.items())
        ],
        "loadedModels": loaded_models(pods),
        "hypervisorStatus": hypervisor_status(pods, subject.previous_status, inputs.snapshot.time),
    }


def _usage_doubts(users: Users, usage: Usage) -> Iterator[Condition]:
    if users.unexplained:
        message = f"What is available is unknown: {users.unexplained}."
        yield Condition("UsageKnown", False, "UnexplainedUse", message)
    elif usage.unreadable:
        message = f"Left out, for unreadable GPU requests: {listed(sorted(usage.unreadable))}."
        yield Condition("UsageKnown", False, "UnreadableRequest", message)


def _decimal(thousandths: int) -> str:
    return f"{thousandths / 1000:.1f}".removesuffix(".0")


def _minus(have: Amount, used: Amount) -> Amount:
    return Amount(have.milli_tflops - used.milli_tflops, have.vram - used.vram)


def _quantities(amounts: dict[str, Amount], hardware: Hardware) -> Json:
    fields = {}
    for name, amount in amounts.items():
        if hardware.tflops_known:
            fields[f"{name}TFlops"] = milli_quantity(amount.milli_tflops)
        if hardware.vram_known:
            fields[f"{name}VRAM"] = byte_quantity(amount.vram)
    return fields


def _managed_cards(found: Observation, hardware: Hardware, indices: list[int]) -> Sequence[Card]:
    if not indices:
        return hardware.cards
    absent = sorted(set(indices) - {card.position for card in hardware.cards})
    if absent and hardware.cards:
        cards, names = counted(len(hardware.cards), "card"), listed(list(map(str, absent)))
        message = f"the node has {cards}, numbered from 0, and none with index {names}"
        found.findings.append(Finding(("spec", "gpuCardIndices"), message, "warning"))
    return [card for card in hardware.cards if card.position in indices]
