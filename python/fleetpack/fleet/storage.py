"""Finds the persistent volumes that tie a pod to nodes, and how many a node can attach."""

from collections import Counter
from collections.abc import Iterable, Iterator

from fleetpack.model import resources
from fleetpack.model.pods import Pod, Volume
from fleetpack.model.selectors import NodeSelector, NodeSelectorTerm, Requirement
from fleetpack.model.snapshot import Snapshot
from fleetpack.model.volumes import CsiNode, PersistentVolume, PersistentVolumeClaim

ATTACHABLE = "attachable-volumes-"  # and a CSI driver's name
_NO_LIMIT = 2**31
_NODE_NAME_KEYS = ("/hostname", "/node", "/nodename", "/nodeid", "metadata.name")

# Older volumes name their zones in labels, joined by "__", and have no node affinity.
_PLACE_LABELS = {
    f"{prefix}/{place}": f"topology.kubernetes.io/{place}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for place in ("zone", "region")
}


class Storage:
    """Finds the claims and PersistentVolumes of pods in one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def claim(self, pod: Pod, name: str) -> PersistentVolumeClaim | None:
        """Return the PersistentVolumeClaim of that name in the pod's namespace, or None."""
        found: PersistentVolumeClaim | None = self._snapshot.find(
            resources.CLAIMS, name, pod.metadata.namespace
        )
        return found

    def volumes(self, pod: Pod) -> Iterator[tuple[str, PersistentVolume | None]]:
        """Yield the name of each of the pod's claims, with its volume if the snapshot has one.

        Generic ephemeral volumes are left out: a replacement gets new ones.
        """
        for volume in pod.spec.volumes:
            if claim := volume.persistent_volume_claim:
                yield claim.claim_name, self._bound(pod, claim.claim_name)

    def ephemeral(self, pod: Pod, volume: Volume) -> PersistentVolume | None:
        """Return the PersistentVolume that was made for a generic ephemeral volume of the pod."""
        return self._bound(pod, f"{pod.metadata.name}-{volume.name}") if volume.ephemeral else None

    def sharer(self, pod: Pod, claim: str) -> str | None:
        """Name another pod on the same node that uses the claim."""
        sharers = (
            other.key
            for other in self._snapshot.pods_on(pod.spec.node_name)
            if other is not pod
            and other.metadata.namespace == pod.metadata.namespace
            and not other.terminating
            and any(name == claim for name, _ in self.volumes(other))
        )
        return min(sharers, default=None)

    def attachments(self, pod: Pod) -> tuple[tuple[str, int], ...]:
        """Return what the pod takes of nodes' limits on attached volumes, named as resources."""
        if not (pod.spec.volumes and self._snapshot.captured(resources.CSI_NODES)):
            return ()
        return tuple(
            (ATTACHABLE + driver, count)
            for driver, count in sorted(self._attached([pod]).items())
            if self._snapshot.grouped(resources.CSI_NODES, _limits, driver)
        )

    def attachable(self, node: str, resource: str) -> int:
        """Return how many more volumes the node can attach. A shared volume counts once."""
        driver = resource.removeprefix(ATTACHABLE)
        found = self._snapshot.find(resources.CSI_NODES, node)
        limit = _limits(found).get(driver) if found else None
        if limit is None:
            return _NO_LIMIT
        return min(limit, _NO_LIMIT) - self._attached(self._snapshot.pods_on(node))[driver]

    def _attached(self, pods: Iterable[Pod]) -> Counter[str]:
        drivers = {}
        for pod in pods:
            for source in pod.spec.volumes:
                if source.persistent_volume_claim:
                    volume = self._bound(pod, source.persistent_volume_claim.claim_name)
                else:
                    volume = self.ephemeral(pod, source)
                if volume and volume.spec.csi:
                    drivers[volume.metadata.name] = volume.spec.csi.driver
        return Counter(drivers.values())

    def _bound(self, pod: Pod, name: str) -> PersistentVolume | None:
        claim = self.claim(pod, name)
        return self._snapshot.find(resources.VOLUMES, claim.spec.volume_name) if claim else None


def _limits(node: CsiNode) -> dict[str, int]:
    return {
        driver.name: driver.allocatable.count
        for driver in node.spec.drivers or ()
        if driver.allocatable and driver.allocatable.count is not None
    }


def is_on_one_node(volume: PersistentVolume) -> bool:
    """Return whether the volume is on a node's own disk.

    CSI drivers for local disks, such as TopoLVM, show that only by an affinity to the node's name.
    """
    spec = volume.spec
    required = spec.node_affinity.required if spec.node_affinity else None
    terms = required.node_selector_terms if required else ()
    if spec.local or spec.host_path:
        return True
    return len(terms) == 1 and any(
        each.operator == "In" and len(each.values) == 1 and each.key.endswith(_NODE_NAME_KEYS)
        for each in (*terms[0].match_expressions, *terms[0].match_fields)
    )


def reach(volume: PersistentVolume) -> Iterator[NodeSelector]:
    """Yield the selectors that a node must all match for the volume to be attached to it."""
    if volume.spec.node_affinity and volume.spec.node_affinity.required:
        yield volume.spec.node_affinity.required
    for label, current in _PLACE_LABELS.items():
        if places := volume.metadata.labels.get(label):
            wanted = (Requirement(key, "In", tuple(places.split("__"))) for key in (label, current))
            yield NodeSelector(tuple(NodeSelectorTerm((place,)) for place in wanted))
