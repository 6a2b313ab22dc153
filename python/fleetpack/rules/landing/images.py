"""Finds the nodes that have a pod's images cached, which kube-scheduler prefers."""

from collections.abc import Iterator

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.resources import NODES

_LARGEST = 2**50  # bytes; far beyond the size at which an image scores in full


def images_of(pod: Pod) -> tuple[str, ...]:
    """Return the images of the pod's containers and volumes, spelt as nodes list them."""
    spec = pod.spec
    names = [container.image for container in (*spec.init_containers, *spec.containers)]
    names += [volume.image.reference for volume in spec.volumes if volume.image]
    return tuple(name if ":" in name.rpartition("/")[2] else f"{name}:latest" for name in names)


def cached_on(fleet: Fleet, image: str) -> tuple[int, int]:
    """Return the set of nodes that have the image, and the bytes that it counts for on them.

    kube-scheduler scales an image's size by the share of all nodes that have the image, so that
    pods don't pile up on the first node that pulled it.
    """
    nodes = fleet.snapshot.grouped(NODES, _image_names, image)
    if not nodes:
        return 0, 0
    first = min(nodes, key=lambda node: node.name)
    size = max(each.size_bytes for each in first.status.images if image in (each.names or ()))
    indexes = (fleet.index[node.name] for node in nodes if node.name in fleet.index)
    return fleet.sets.of(indexes), min(max(size, 0), _LARGEST) * len(nodes) // len(fleet.index)


def _image_names(node: Node) -> Iterator[str]:
    return (name for image in node.status.images for name in image.names or ())
