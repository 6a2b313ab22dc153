"""Reads what makes one node a worse place than another, apart from its free room."""

import re
from collections.abc import Mapping

from msgspec import Struct

from fleetpack.fleet.health import trouble
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.fleet.retirement import retirement
from fleetpack.gpus.amounts import is_count
from fleetpack.gpus.cards import CardProfile
from fleetpack.model.capacity_types import CapacityType, capacity_type, instance_type
from fleetpack.model.snapshot import Snapshot

Version = tuple[int, ...]  # empty if no label gives it

# In each list, the first labels that a node has count. GPU Feature Discovery renamed its labels.
_CUDA = (
    ("nvidia.com/cuda.runtime-version.major", "nvidia.com/cuda.runtime-version.minor"),
    ("nvidia.com/cuda.runtime.major", "nvidia.com/cuda.runtime.minor"),
)
_DRIVER_BRANCH = (("nvidia.com/cuda.driver-version.major",), ("nvidia.com/cuda.driver.major",))
_GENERATION = (("nvidia.com/gpu.compute.major",),)
_GKE_DRIVER = "cloud.google.com/gke-gpu-driver-version"
# The keys under which other clouds, and people, name a node's cards.
_CARD_LABEL = re.compile(
    r"(accelerator|gpu.*(model|name|type|class|product|family|memory))$", re.IGNORECASE
)


class Grade(Struct, frozen=True, cache_hash=True):
    """The facts by which nodes are compared. A fleet has few distinct grades."""

    trouble: str
    cards: CardProfile
    has_gpus: bool
    capacity_type: CapacityType
    cuda: Version  # the newest that the node's driver can run
    driver_branch: Version
    generation: Version  # the major number of the cards' compute capability
    latest_gke_driver: bool
    # Where the cards' model and size are unknown, the instance type and any label that seems to
    # name the cards stand in for them. Otherwise None.
    machine: tuple[str, ...] | None

    def older_than(self, source: "Grade") -> str:
        """Return what is older here than on the source, or "" if nothing is.

        An image that was built for the source's CUDA may not start under an older driver. A
        version that the source states and this node doesn't is no evidence, so it counts as older.
        """
        for what, here, there in (
            ("CUDA version", self.cuda, source.cuda),
            ("driver", self.driver_branch, source.driver_branch),
            ("compute capability", self.generation, source.generation),
        ):
            if here < there:
                return f"its {what} is {_written(here)}, and the pod has {_written(there)} now"
        if source.latest_gke_driver and not self.latest_gke_driver and not source.driver_branch:
            return "the pod has GKE's latest driver now, and this node does not"
        return ""

    def may_have_other_cards(self, source: "Grade") -> bool:
        """Return whether the source's cards are unknown, and this is another type of machine."""
        return source.machine is not None and self.machine != source.machine


def grade_of(occupancy: Occupancy, snapshot: Snapshot) -> Grade:
    """Return the node's grade, from its labels, taints, conditions and NodeClaim."""
    labels, cards = occupancy.node.metadata.labels, occupancy.layout.profile
    return Grade(
        trouble=trouble(occupancy.node)
        or retirement(snapshot, occupancy.node)
        or "one of its GPUs has failed" * occupancy.layout.has_failed_card,
        cards=cards,
        has_gpus=occupancy.gpus > 0,
        capacity_type=capacity_type(labels),
        cuda=_version(labels, _CUDA),
        driver_branch=_version(labels, _DRIVER_BRANCH),
        generation=_version(labels, _GENERATION),
        latest_gke_driver=labels.get(_GKE_DRIVER) == "latest",
        machine=None if cards.model or cards.largest else _machine(labels),
    )


def _machine(labels: Mapping[str, str]) -> tuple[str, ...]:
    named = sorted(value for key, value in labels.items() if _CARD_LABEL.search(key))
    return instance_type(labels), *named


def _version(labels: Mapping[str, str], spellings: tuple[tuple[str, ...], ...]) -> Version:
    for keys in spellings:
        full = labels.get(keys[0].replace("major", "full"), "")
        if not (full or keys[0] in labels):
            continue
        major, _, rest = full.partition(".")
        parts = [labels.get(key, part) for key, part in zip(keys, (major, rest), strict=False)]
        if is_count(parts[0]):
            return tuple(int(part) if is_count(part) else 0 for part in parts)
    return ()


def _written(version: Version) -> str:
    return ".".join(map(str, version)) or "unknown"
