"""Checks TensorFusion's GPUResourceQuotas, which bound a namespace's workers, TFLOPS and VRAM."""

from collections.abc import Iterator
from contextlib import suppress

from fleetpack.fleet.refusals import Refusal
from fleetpack.fleet.sharing_quotas.bounds import QuotaUsage
from fleetpack.gpus.amounts import UnreadableError, amount, number_at
from fleetpack.gpus.signs import is_worker
from fleetpack.gpus.tensorfusion import GPUS, GROUP, asked, assigned_cards, size_of
from fleetpack.model.objects import Object
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import PODS, Resource
from fleetpack.model.snapshot import Need, Snapshot
from fleetpack.support.fields import lookup

QUOTAS = Resource(GROUP, "v1", "GPUResourceQuota", "gpuresourcequotas", namespaced=True)
NEEDS = (Need(QUOTAS, ("spec.total", "spec.single"), optional=True, watched=True),)

# Each bound is named by its path in the quota's spec.
_WORKERS, _CARDS = "total.maxWorkers", "single.maxGPUCount"


class TensorFusionQuotas:
    """The namespaces' use of their GPUResourceQuotas."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._usage: dict[str, QuotaUsage] = {}  # by namespace

    def refusal(self, pod: Pod, *, beside: bool) -> Refusal | None:
        """Return the quota that might refuse a replacement, `beside` the worker or after it."""
        if not is_worker(pod):
            return None
        namespace = pod.metadata.namespace
        for quota in sorted(self._snapshot.within(QUOTAS, namespace), key=lambda each: each.ref):
            if why := next(self._objections(quota, pod, beside), ""):
                name = f"the GPUResourceQuota {namespace}/{quota.metadata.name}"
                return Refusal(Reason.RESOURCE_QUOTA, name, why)
        return None

    def _objections(self, quota: Object, pod: Pod, beside: bool) -> Iterator[str]:
        usage = self._usage_of(pod.metadata.namespace)
        for path, wanted in self._charge(pod).items():
            if (stated := lookup(quota.spec, *path.split("."))) is None:
                continue
            with suppress(UnreadableError):  # a bound beyond any real amount
                most = amount("cpu" if path.endswith("tflops") else path, str(stated))
                if path.startswith("single."):
                    if wanted > most and (most or path == _CARDS):
                        yield f"allows less than the worker asks for ({path})"
                elif why := usage.shortage(path, most, wanted, wanted * (not beside)):
                    yield why

    def _usage_of(self, namespace: str) -> QuotaUsage:
        if namespace not in self._usage:
            usage = self._usage[namespace] = QuotaUsage()
            for pod in self._snapshot.within(PODS, namespace):
                if not is_worker(pod) or pod.finished:
                    continue
                if assigned_cards(pod):
                    usage.add(self._charge(pod))
                elif not pod.terminating:
                    usage.waiting.append(self._charge(pod))
        return self._usage[namespace]

    def _charge(self, pod: Pod) -> dict[str, int]:
        """Return what a worker counts for under each bound, in thousandths of a TFLOPS or bytes."""
        annotations, names = pod.metadata.annotations, assigned_cards(pod)
        cards = len(names) or number_at(annotations, f"{GROUP}/gpu-count") or 1
        gpu = self._snapshot.find(GPUS, names[0]) if names else None
        card = size_of(gpu) if gpu else None
        charge = {_WORKERS: 1, _CARDS: cards}
        for bound, fallback in (("request", "limit"), ("limit", "request")):
            with suppress(UnreadableError):  # such a worker keeps its node anyway
                size = asked(annotations, card.milli_tflops if card else 0, bound, fallback)
                for name, each in zip(("tflops", "vram"), size, strict=True):
                    charge[f"total.{bound}s.{name}"] = each * cards
                    charge[f"single.max{bound.title()}s.{name}"] = each
        return charge
