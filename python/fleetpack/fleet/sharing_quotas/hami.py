"""Checks the ResourceQuotas on GPU memory and cores, which HAMi enforces and Kubernetes doesn't.

HAMi adds up what it has given to a namespace's pods, over all their cards and with terminating pods
included. Its webhook refuses to create a pod beyond the quota, and its filter refuses to place one.
It ignores a quota's scopes.
"""

from collections.abc import Iterator
from contextlib import suppress

from fleetpack.fleet.refusals import Refusal
from fleetpack.fleet.sharing_quotas.bounds import QuotaUsage
from fleetpack.gpus import hami
from fleetpack.gpus.amounts import UnreadableError, amount
from fleetpack.gpus.vgpu import Take
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import DEPLOYMENTS, PODS, QUOTAS, STATEFUL_SETS
from fleetpack.model.snapshot import Snapshot

_MEMORY, _CORES = f"limits.{hami.DIALECT.memory}", f"limits.{hami.DIALECT.cores}"
_MOST_MISSING = 1000  # pods of one owner that are counted as waiting


class HamiQuotas:
    """The namespaces' use of HAMi's memory and cores."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._usage: dict[str, QuotaUsage] = {}  # by namespace
        self._largest_cards: dict[frozenset[tuple[str, str]], int] = {}  # by node selector

    def refusal(self, pod: Pod, *, beside: bool) -> Refusal | None:
        """Return the quota that might refuse a replacement, `beside` the pod or after it."""
        if hami.DIALECT.allocated not in pod.metadata.annotations:
            return None
        namespace = pod.metadata.namespace
        for name, key, most in self._bounds(namespace):
            # A pod that can't be read keeps its node anyway.
            with suppress(UnreadableError):
                peak = hami.DIALECT.given(pod)
                wanted = _by_key(Take(*map(max, peak, self._requested(pod))))
                freed = 0 if beside else _by_key(self._given(pod))[key]
                most *= self._memory_factor(pod, peak) if key == _MEMORY else 1
                if why := self._usage_of(namespace).shortage(key, most, wanted[key], freed):
                    used = self._usage_of(namespace).used.get(key, 0)
                    why += f" (HAMi counts {used} of {most} in use)"
                    return Refusal(Reason.RESOURCE_QUOTA, f"the ResourceQuota {name}", why)
        return None

    def _bounds(self, namespace: str) -> Iterator[tuple[str, str, int]]:
        """Yield the name of each quota of the namespace, with each of HAMi's keys and its bound."""
        for quota in sorted(
            self._snapshot.within(QUOTAS, namespace), key=lambda q: q.metadata.name
        ):
            hard = quota.spec.hard or quota.status.hard
            for key in sorted(hard.keys() & {_MEMORY, _CORES}):
                with suppress(UnreadableError):  # a bound beyond any real amount
                    yield f"{namespace}/{quota.metadata.name}", key, amount(key, hard[key])

    def _usage_of(self, namespace: str) -> QuotaUsage:
        """Return what the namespace's pods have of HAMi's memory and cores, and what they await.

        Pending pods count as waiting, and so do the pods that an owner has yet to create, since
        either may take the quota before a replacement does.
        """
        if namespace not in self._usage:
            usage = self._usage[namespace] = QuotaUsage()
            for pod in (*self._snapshot.within(PODS, namespace), *self._not_created(namespace)):
                with suppress(UnreadableError):
                    if pod.finished:
                        continue
                    if hami.DIALECT.allocated in pod.metadata.annotations:
                        usage.add(_by_key(self._given(pod)))
                    elif not (pod.spec.node_name or pod.terminating):
                        usage.waiting.append(_by_key(self._requested(pod)))
        return self._usage[namespace]

    def _not_created(self, namespace: str) -> Iterator[Pod]:
        """Yield the pods that owners lack, as they do when the webhook keeps refusing them."""
        for kind in (DEPLOYMENTS, STATEFUL_SETS):
            for owner in self._snapshot.within(kind, namespace):
                missing = min(owner.spec.replicas - owner.status.replicas, _MOST_MISSING)
                if owner.spec.template:
                    yield from [Pod(owner.metadata, owner.spec.template.spec)] * missing

    def _given(self, pod: Pod) -> Take:
        node = self._snapshot.nodes_by_name.get(pod.spec.node_name)
        frees_init = node is not None and hami.frees_init_containers(node, self._snapshot)
        return hami.DIALECT.given(pod, frees_init=frees_init)

    def _requested(self, pod: Pod) -> Take:
        """Return what the pod asks for. A percentage counts on the largest card that it may get."""
        selector = frozenset(pod.spec.node_selector.items())
        if selector not in self._largest_cards:
            nodes = (n for n in self._snapshot.nodes if selector <= n.metadata.labels.items())
            self._largest_cards[selector] = max(map(hami.largest_card, nodes), default=0)
        return hami.DIALECT.requested(pod, self._largest_cards[selector])

    def _memory_factor(self, pod: Pod, given: Take) -> int:
        """Return HAMi's `memoryFactor`, which scales requests and quotas alike, or 1.

        Only a pod that asks for all its memory by amount shows the factor.
        """
        asked = hami.DIALECT.requested(pod, 0).memory
        by_amount = asked > 0 and asked == self._requested(pod).memory
        return max(given.memory // asked, 1) if by_amount else 1


def _by_key(take: Take) -> dict[str, int]:
    return {_MEMORY: take.memory, _CORES: take.cores}
