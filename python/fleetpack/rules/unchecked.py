"""What a plan had to take on trust, because the snapshot lacks the objects that would tell."""

from collections.abc import Iterator, Sequence

from fleetpack.fleet.queues import is_kai_pod
from fleetpack.model import resources
from fleetpack.model.pods import Pod
from fleetpack.model.resources import Resource
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.wording import listed

_OWNERS = "owners' replica counts, rollouts, templates and opt-outs"
_SELECTORS = "selectors that a surge would upset"
_CHECKS = {
    resources.DEPLOYMENTS: _OWNERS,
    resources.REPLICA_SETS: _OWNERS,
    resources.STATEFUL_SETS: _OWNERS,
    resources.JOBS: "opt-outs on Jobs",
    resources.NAMESPACES: "opt-outs on Namespaces",
    resources.QUOTAS: "quotas",
    resources.QUEUES: "quotas",
    resources.CSI_NODES: "limits on attached volumes",
    resources.SERVICES: _SELECTORS,
    resources.NETWORK_POLICIES: _SELECTORS,
}


def unchecked(snapshot: Snapshot, pods: Sequence[Pod], rules: PoolRules) -> Iterator[str]:
    """`pods` are those that the policy might move. Pools get the same words, so they merge."""
    if not pods:
        return
    surges = rules.surge != "never"

    def matters(kind: Resource) -> bool:
        if _CHECKS[kind] == _SELECTORS:
            return surges
        always = kind in (resources.NAMESPACES, resources.QUOTAS)
        return always or bool(snapshot.grouped(resources.PODS, _kinds_of_concern, kind.kind))

    if missing := [kind for kind in _CHECKS if not snapshot.captured(kind) and matters(kind)]:
        names = listed([kind.plural for kind in missing], len(_CHECKS))
        checks = "; ".join(dict.fromkeys(_CHECKS[kind] for kind in missing))
        yield (
            f"the snapshot lacks {names}, so these went unchecked: {checks}. Add them to the dump, "
            "or let the job read them with `fleetpack install`"
        )
    if surges and resources.DEPLOYMENTS in missing:
        yield "no replacement starts first, since Deployments can't be read"
    elif surges and "surge" in snapshot.history.denied:
        yield (
            "no replacement starts first, since the job may not patch pods; run `fleetpack "
            "install --allow surge`"
        )


def _kinds_of_concern(pod: Pod) -> Iterator[str]:
    if pod.is_daemon:  # most of a large cluster's pods, and none of them moves
        return
    if pod.metadata.owner_references and not pod.finished:
        yield pod.workload.split("/")[1]
    if is_kai_pod(pod):
        yield resources.QUEUES.kind
    if pod.spec.volumes and any(volume.persistent_volume_claim for volume in pod.spec.volumes):
        yield resources.CSI_NODES.kind
