"""Finds the nodes on which a class's VMs can run, and the CPU features that they get there."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleetpack.kinds.base import StatusInputs, Subject
from fleetpack.kinds.lenient import list_at, quantity_at, text_at
from fleetpack.kinds.vmclass.spec import ClassSpec, Cpu
from fleetpack.model.conditions import Condition
from fleetpack.model.nodes import Node, Toleration
from fleetpack.model.selectors import LabelSelector
from fleetpack.support.fields import Json
from fleetpack.support.wording import counted

# Deckhouse stores KubeVirt's labels under names of its own.
_DOMAINS = ("node.virtualization.deckhouse.io/", "node.kubevirt.io/")
_FEATURE_PREFIXES = tuple(f"cpu-feature.{domain}" for domain in _DOMAINS)
_HANDLER_LABELS = ("kubevirt.internal.virtualization.deckhouse.io", "kubevirt.io")
_HANDLER_NAMESPACE = "d8-virtualization"


@dataclass(frozen=True, slots=True)
class Host:
    node: Node
    features: frozenset[str]

    def has_model(self, model: str) -> bool:
        labels = self.node.metadata.labels
        return any(labels.get(f"cpu-model.{domain}{model}") == "true" for domain in _DOMAINS)


@dataclass(frozen=True, slots=True)
class Suitability:
    nodes: Sequence[Node]
    status: Json
    conditions: Sequence[Condition]


def _eligible_hosts(inputs: StatusInputs) -> list[Host]:
    """Return the nodes that run virt-handler, or all nodes if none does."""
    handlers = {
        pod.spec.node_name
        for pod in inputs.snapshot.pods
        if pod.metadata.namespace == _HANDLER_NAMESPACE
        and any(pod.metadata.labels.get(key) == "virt-handler" for key in _HANDLER_LABELS)
    }
    return [
        Host(node, _features(node))
        for node in sorted(inputs.snapshot.nodes, key=lambda node: node.name)
        if not handlers or node.name in handlers
    ]


def _features(node: Node) -> frozenset[str]:
    return frozenset(
        key.partition("/")[2]
        for key, value in node.metadata.labels.items()
        if value == "true" and key.startswith(_FEATURE_PREFIXES)
    )


def _selected(hosts: Sequence[Host], selector: LabelSelector) -> list[Host]:
    return [host for host in hosts if selector.matches(host.node.metadata.labels)]


def _common_features(hosts: Sequence[Host]) -> frozenset[str]:
    return frozenset.intersection(*(host.features for host in hosts)) if hosts else frozenset()


def suitability(subject: Subject[ClassSpec], inputs: StatusInputs) -> Suitability:
    spec, cpu = subject.spec, subject.spec.cpu
    eligible = inputs.index(_eligible_hosts)
    enabled = _discovered(subject, eligible) if cpu.type == "Discovery" else cpu.features or []
    required = frozenset(enabled)
    selector = spec.node_selector.selector() if spec.node_selector else LabelSelector()
    hosts = [
        host
        for host in _selected(eligible, selector)
        if required <= host.features and (cpu.model is None or host.has_model(cpu.model))
    ]
    nodes = [host.node for host in hosts]
    ready = _readiness(cpu, enabled, len(nodes))
    features = {"enabled": enabled}
    if cpu.type in ("Features", "Discovery"):
        features["notEnabledCommon"] = sorted(_common_features(hosts) - required)
    status = {
        "phase": "Ready" if ready.status else "Pending",
        "availableNodes": [node.name for node in nodes],
        "cpuFeatures": {name: found for name, found in features.items() if found},
        "maxAllocatableResources": _largest_allocatable(nodes),
    }
    filled = {name: value for name, value in status.items() if value}
    return Suitability(nodes, filled, [ready, _discovery(cpu, enabled)])


def _discovered(subject: Subject[ClassSpec], eligible: Sequence[Host]) -> list[str]:
    # Running VMs rely on these features, so a node that joins or leaves must not change them.
    frozen = list_at(subject.previous_status, "cpuFeatures", "enabled")
    if frozen and subject.live and text_at(subject.live.spec, "cpu", "type") == "Discovery":
        return list(map(str, frozen))
    discovery = subject.spec.cpu.discovery
    if discovery and discovery.node_selector:
        eligible = _selected(eligible, discovery.node_selector.selector())
    return sorted(_common_features(eligible))


def _readiness(cpu: Cpu, enabled: Sequence[str], nodes: int) -> Condition:
    if cpu.type == "Discovery" and not enabled:
        return Condition("Ready", False, "NoCpuFeaturesEnabled", "No CPU feature was discovered.")
    if nodes or cpu.type in ("Host", "HostPassthrough"):
        message = f"{counted(nodes, 'node')} can run VMs of this class."
        return Condition("Ready", True, "SuitableNodesFound", message)
    lacking = f"CPU model {cpu.model}" if cpu.model else "all the enabled CPU features"
    return Condition("Ready", False, "NoSuitableNodesFound", f"No selected node has {lacking}.")


def _discovery(cpu: Cpu, enabled: Sequence[str]) -> Condition:
    if cpu.type != "Discovery":
        return Condition("Discovered", False, "DiscoverySkip", f"The CPU type is {cpu.type}.")
    if enabled:
        message = f"Discovered {counted(len(enabled), 'CPU feature')}."
        return Condition("Discovered", True, "DiscoverySucceeded", message)
    message = "No node is selected for discovery, or the selected ones share no CPU feature."
    return Condition("Discovered", False, "DiscoveryFailed", message)


def _largest_allocatable(nodes: Sequence[Node]) -> Json:
    largest = {}
    for resource in ("cpu", "memory"):
        amounts = [quantity_at(node.status.allocatable, resource) for node in nodes]
        if stated := [amount for amount in amounts if amount]:
            largest[resource] = str(max(stated))
    return largest


def untolerated_taints(spec: ClassSpec, nodes: Sequence[Node]) -> dict[str, list[str]]:
    """Return the nodes that have a taint which the class doesn't tolerate, by that taint."""
    tolerations = [Toleration(**toleration.model_dump()) for toleration in spec.tolerations]
    by_taint: dict[str, list[str]] = {}
    for node in nodes:
        for taint in node.spec.taints:
            if taint.repels and not taint.tolerated_by(tolerations):
                by_taint.setdefault(str(taint), []).append(node.name)
    return dict(sorted(by_taint.items()))
