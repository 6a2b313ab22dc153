"""Placeholders: pods of ours that run nothing, and make an autoscaler start a cheaper node."""

from datetime import datetime

from fleetpack.model.names import PLACEHOLDER_LABEL
from fleetpack.model.objects import Metadata
from fleetpack.support.records import Record

PLACEHOLDER_PREFIX = "fleetpack-placeholder-"


class Swap(Record, frozen=True):
    """What a placeholder asks for."""

    instance_types: tuple[str, ...]  # any of them will do
    node_selector: dict[str, str]
    requests: dict[str, str]


class SwapRequest(Record, frozen=True):
    """A policy's last request for a cheaper node. It outlives its placeholder until `next_try`."""

    node: str  # the node to be replaced
    placeholder: str  # namespace/name
    until: datetime  # when the request is given up
    next_try: datetime


def is_placeholder(metadata: Metadata) -> bool:
    """Return whether the pod is a placeholder. A workload can't pass for one by its label alone."""
    is_named = metadata.name.startswith(PLACEHOLDER_PREFIX)
    return is_named and PLACEHOLDER_LABEL in metadata.labels and not metadata.owner_references
