"""Finds the cards that HAMi has overbooked, or may overbook.

HAMi 2.10 stops counting a running pod whose init container has no GPU, and hands out that pod's
room again. The replay foresees this. These checks tell the user, and catch what is left.
"""

from collections.abc import Iterable, Iterator

from fleetpack.fleet.occupancy import Occupancy, occupancy_of
from fleetpack.gpus import hami
from fleetpack.model.pods import Pod
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.wording import listed


def is_on_overbooked_card(snapshot: Snapshot, pod: Pod) -> bool:
    """Return whether HAMi gave the pod a card whose pods hold more memory than it has."""
    name = pod.spec.node_name
    if hami.DIALECT.allocated not in pod.metadata.annotations or name not in snapshot.nodes_by_name:
        return False
    node = occupancy_of(snapshot, name)
    return any(
        each.pod.key == pod.key and node.layout.is_overbooked(each.cards)
        for each in node.allocations
    )


def forgotten_pod_warnings(nodes: Iterable[Occupancy]) -> Iterator[str]:
    """Yield a warning if HAMi has lost count of any pod on the nodes."""
    of_hami = (node for node in nodes if node.way == "hami")
    if pods := [each.pod.key for node in of_hami for each in node.allocations if each.forgotten]:
        yield (
            f"HAMi 2.10 doesn't count {listed(pods)}, whose init containers have no GPU, and may "
            "overbook their cards with any new pod; let those init containers ask for the same GPU"
        )
