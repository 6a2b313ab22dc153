"""Finds a cluster's pools of interchangeable GPU nodes, with selectors that don't overlap."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fleetpack.fleet.occupancy import GpuUse, Occupancy
from fleetpack.fleet.queues import NODE_POOL_LABEL
from fleetpack.gpus.labels import MODEL_LABELS
from fleetpack.gpus.ways import ways_of
from fleetpack.model.rules import Sharing, price_key
from fleetpack.model.selectors import LabelSelector, Requirement

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
# In each list, the first label that a node has counts.
POOL_LABELS = (
    "kubex.ai/gpu-pool",
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "doks.digitalocean.com/node-pool",
    "kops.k8s.io/instancegroup",
    "node.deckhouse.io/group",
    NODE_POOL_LABEL,
    "agentpool",
    "nodepool",
    "node-pool",
    "pool",
)
CARD_LABELS = (*MODEL_LABELS, "amd.com/gpu.product-name")
_SHARING_LABELS = (
    "nvidia.com/gpu.sharing-strategy",
    "nvidia.com/mig.config",
    "cloud.google.com/gke-gpu-sharing-strategy",
    "cloud.google.com/gke-gpu-partition-size",
    "gpu",  # HAMi's
)
_LONGEST_NAME = 56  # leaves room for a number, within a label's 63

_Labels = tuple[tuple[str, str], ...]  # keys and values


@dataclass(frozen=True)
class FoundPool:
    """Interchangeable GPU nodes, with a name and a selector for their policy."""

    name: str
    selector: LabelSelector
    nodes: Sequence[Occupancy]
    is_autoscaled: bool = False

    @property
    def models(self) -> list[str]:
        keys = (*CARD_LABELS, INSTANCE_TYPE)
        labelled = {value for node in self.nodes for _, value in _first(node, keys)}
        return sorted(labelled or {node.model for node in self.nodes if node.model})

    @property
    def sharing(self) -> list[Sharing]:
        return sorted({way for node in self.nodes for way in ways_of(node.layout.profile)})

    @property
    def instance_types(self) -> list[str]:
        return sorted({value for node in self.nodes for _, value in _first(node, [INSTANCE_TYPE])})

    @property
    def price_keys(self) -> list[str]:
        """Return the names under which `cost-per-hour` would list the nodes' prices."""
        return sorted({price_key(node.node) for node in self.nodes} - {""})


def find_pools(nodes: Iterable[Occupancy], autoscaled: Container[str] = ()) -> list[FoundPool]:
    """Group the GPU nodes by their pool label, then by model and way of sharing."""
    nodes = list(nodes)
    by_label: dict[_Labels, list[Occupancy]] = defaultdict(list)
    for node in nodes:
        by_label[_first(node, POOL_LABELS)].append(node)
    groups = dict(group for marks, members in by_label.items() for group in _split(marks, members))
    pools, taken = [], set[str]()
    for marks, members in sorted(groups.items()):
        name = _unused(_name(marks), taken)
        taken.add(name)
        is_autoscaled = any(node.node.name in autoscaled for node in members)
        pools.append(FoundPool(name, _selector(marks, groups), members, is_autoscaled))
    return pools


def _first(node: Occupancy, keys: Iterable[str]) -> _Labels:
    """Return the first of those labels that the node has, with its value, or nothing."""
    labels = node.node.metadata.labels
    return next((((key, labels[key]),) for key in keys if key in labels), ())


def _split(pool: _Labels, nodes: Sequence[Occupancy]) -> Iterator[tuple[_Labels, list[Occupancy]]]:
    """Split one pool's nodes by model and way of sharing, and yield each part with its labels.

    Sizes of machine stay together, since an autoscaler mixes them in a pool. The instance type
    groups only nodes that have neither a pool's label nor a model's.
    """
    model_labels = CARD_LABELS if pool else (*CARD_LABELS, INSTANCE_TYPE)
    by_model: dict[_Labels, list[Occupancy]] = defaultdict(list)
    for node in nodes:
        if node.use is not GpuUse.NO_GPUS:
            by_model[_first(node, model_labels)].append(node)
    for model, members in by_model.items():
        marks = pool if pool and len(members) == len(nodes) else pool + model
        if len({node.way for node in members}) == 1:
            yield marks, members
            continue
        labels = [node.node.metadata.labels for node in members]
        keys = [key for key in _SHARING_LABELS if len({each.get(key) for each in labels}) > 1]
        by_way: dict[_Labels, list[Occupancy]] = defaultdict(list)
        for node, each in zip(members, labels, strict=True):
            by_way[marks + tuple((key, each[key]) for key in keys if key in each)].append(node)
        yield from by_way.items()


def _selector(marks: _Labels, groups: Mapping[_Labels, Sequence[Occupancy]]) -> LabelSelector:
    """Return a selector for the group with these labels that matches no other group's node.

    Where another group's node has these labels too, the selector also requires the absence of a
    label that only the other group has.
    """
    wanted = dict(marks)
    ours = {key for node in groups[marks] for key in node.node.metadata.labels}
    absent = set()
    for other, nodes in groups.items():
        if other != marks and any(wanted.items() <= n.node.metadata.labels.items() for n in nodes):
            absent.add(next(key for key, _ in other if key not in ours))
    lacking = tuple(Requirement(key, "DoesNotExist") for key in sorted(absent))
    return LabelSelector(match_labels=wanted, match_expressions=lacking)


def _name(marks: _Labels) -> str:
    words = "-".join(value.lower().removeprefix("nvidia-") for _, value in marks)
    return re.sub(r"[^a-z0-9]+", "-", words)[:_LONGEST_NAME].strip("-") or "gpu"


def _unused(name: str, taken: set[str]) -> str:
    numbered = (f"{name}-{number}" for number in range(2, len(taken) + 3))
    return next(choice for choice in (name, *numbered) if choice not in taken)
