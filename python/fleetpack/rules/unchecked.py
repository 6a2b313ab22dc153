"""Deals with checks that can't be made, because the snapshot lacks the objects that they need.

A job that the cluster refuses such objects evicts nothing. `scan` and a plan of a dump change
nothing anyway, so they go on, and warn of what they took on trust.
"""

from collections.abc import Iterator, Sequence

from fleetpack.fleet.queues import is_kai_pod
from fleetpack.fleet.sharing_quotas import tensorfusion, volcano
from fleetpack.gpus.signs import is_worker
from fleetpack.model import resources
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import Resource
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.wording import listed
from fleetpack.workloads.kinds import OWNER_RESOURCES

_OWNERS = "owners' replica counts, rollouts, templates and opt-outs"
_SURGES = "selectors and autoscalers that a surge would upset"
_CHECKS = {
    **dict.fromkeys(OWNER_RESOURCES, _OWNERS),
    resources.JOBS: "opt-outs on Jobs",
    resources.NAMESPACES: "opt-outs on Namespaces",
    resources.QUOTAS: "quotas",
    resources.LIMIT_RANGES: "quotas",
    resources.QUEUES: "quotas",
    volcano.QUEUES: "quotas",
    tensorfusion.QUOTAS: "quotas",
    resources.CSI_NODES: "limits on attached volumes",
    resources.SERVICES: _SURGES,
    resources.NETWORK_POLICIES: _SURGES,
    resources.POD_AUTOSCALERS: _SURGES,
}
_CONCERN_EVERY_POD = (resources.NAMESPACES, resources.QUOTAS, resources.LIMIT_RANGES)


def missing_permission(snapshot: Snapshot) -> Obstacle | None:
    """Return the obstacle that every node has while the job may not read what a check needs."""
    if not snapshot.forbidden:
        return None
    names = listed(snapshot.forbidden, len(snapshot.forbidden))
    return Obstacle(
        Reason.MISSING_PERMISSION,
        f"nothing is evicted, since fleetpack lacks the permission to list {names}; run "
        "`fleetpack install` again, or apply the roles that it prints",
        cause="a missing permission",
    )


def unchecked(snapshot: Snapshot, pods: Sequence[Pod], rules: PoolRules) -> Iterator[str]:
    """Yield warnings of the checks that were skipped for `pods`, which the policy might move.

    Every pool gets the same words, so that a report shows each warning once.
    """
    if refused := missing_permission(snapshot):
        yield refused.message
    if refused or not pods:
        return
    if not snapshot.shows_probes and rules.downtime == "never":
        yield "the snapshot was saved without probes, so they went unchecked; take it again"
    surges = rules.surge != "never"

    def matters(kind: Resource) -> bool:
        if _CHECKS[kind] == _SURGES:
            return surges
        name = kind.key if kind is volcano.QUEUES else kind.kind  # KAI has a kind Queue too
        return kind in _CONCERN_EVERY_POD or bool(
            snapshot.grouped(resources.PODS, _kinds_of_concern, name)
        )

    if missing := [kind for kind in _CHECKS if not snapshot.captured(kind) and matters(kind)]:
        names = listed([kind.plural for kind in missing], len(_CHECKS))
        checks = "; ".join(dict.fromkeys(_CHECKS[kind] for kind in missing))
        yield (
            f"the snapshot lacks {names}, so these went unchecked: {checks}. Add them to the dump, "
            "or take it with `fleetpack snapshot`"
        )
    if surges and resources.DEPLOYMENTS in missing:
        yield "no replacement starts first, since Deployments can't be read"
    elif surges and "surge" in snapshot.history.denied:
        yield (
            "no replacement starts first, since the job may not patch pods; run `fleetpack "
            "install --allow surge`"
        )


def _kinds_of_concern(pod: Pod) -> Iterator[str]:
    """Yield the kinds of object that bear on this pod's move."""
    if pod.is_daemon:  # most of a large cluster's pods, and none of them moves
        return
    if pod.metadata.owner_references and not pod.finished:
        yield pod.workload.split("/")[1]
    if is_kai_pod(pod):
        yield resources.QUEUES.kind
    elif volcano.is_volcano_pod(pod):
        yield volcano.QUEUES.key
    elif is_worker(pod):
        yield tensorfusion.QUOTAS.kind
    if pod.spec.volumes and any(volume.persistent_volume_claim for volume in pod.spec.volumes):
        yield resources.CSI_NODES.kind
