"""Works out an edge host's hardware and roles, from its agent's report and from its tags."""

import re
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

from fleetpack.kinds.lenient import integer_at
from fleetpack.kinds.specs import INT32_MAX
from fleetpack.model.edge_hosts import EdgeHost

_GROUP_PREFIX = "palette.ai.rg/"
_MEMORY = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(?:([MG])(?:i|i?B)?)?", re.IGNORECASE)


@dataclass(frozen=True, slots=True, order=True)
class Gpus:
    model: str = ""
    count: int = 0
    gigabytes: int = 0  # of each card


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    architecture: str
    cpus: int
    gpus: Gpus
    resource_groups: tuple[tuple[str, str], ...]
    control_plane: bool
    worker: bool
    complaints: tuple[str, ...]  # what is wrong with its tags


def is_tagged(host: EdgeHost, tag: str) -> bool:
    return host.tags.get(tag) == "true"


def in_use(host: EdgeHost) -> bool:
    return host.state == "in-use" or host.in_cluster


def machine_state(host: EdgeHost) -> str:
    if host.health != "healthy":
        return "unhealthy"
    if in_use(host):
        return "in-use"
    return "available" if host.state == "ready" else "unhealthy"


def gigabytes(text: str) -> int:
    """Return a memory size in whole GiB, or 0 if it is unreadable. A bare number is in MiB."""
    match = _MEMORY.fullmatch(text.strip())
    if not match:
        return 0
    amount = Fraction(match[1]) / (1 if match[2] in ("G", "g") else 1024)
    return int(amount + Fraction(1, 2))


def profile(host: EdgeHost) -> Profile:
    complaints: list[str] = []
    gpus = _gpus(host, complaints)
    as_worker = is_tagged(host, "palette.ai/worker")
    as_control_plane = is_tagged(host, "palette.ai/control-plane")
    both = as_worker and as_control_plane
    if both:
        complaints.append("both role tags are set, which means worker only")
    cpus = _count_tag(host, "cpus", complaints) or host.cpu_cores
    groups = (
        (key.removeprefix(_GROUP_PREFIX), value)
        for key, value in host.tags.items()
        if key.startswith(_GROUP_PREFIX) and key != _GROUP_PREFIX
    )
    return Profile(
        architecture=host.architecture.upper(),
        cpus=cpus,
        gpus=gpus,
        resource_groups=tuple(sorted(groups)),
        control_plane=not both and (as_control_plane or not gpus.count),
        worker=as_worker or gpus.count > 0,
        complaints=tuple(complaints),
    )


def _count_tag(host: EdgeHost, tag: str, complaints: list[str]) -> int | None:
    count = integer_at(host.tags, tag)
    if tag in host.tags and (count is None or count > INT32_MAX):
        complaints.append(f"the {tag} tag is not a whole number, so it is ignored")
        return None
    return count


def _gpus(host: EdgeHost, complaints: list[str]) -> Gpus:
    tags = host.tags
    tagged_count = _count_tag(host, "gpus", complaints)
    count = sum(gpu.count for gpu in host.gpus)
    count = count or (len(host.gpus) if tagged_count is None else tagged_count)
    tagged_memory = gigabytes(tags.get("gpu-memory", ""))
    if "gpu-memory" in tags and not tagged_memory:
        complaints.append("the gpu-memory tag is not a size like 80G, so it is ignored")
    if "gpu-family" in tags:
        complaints.append("the gpu-family tag is deprecated; use gpu-model")
    tagged_model = tags.get("gpu-model", "").strip() or tags.get("gpu-family", "").strip()
    if not count:
        if tagged_model or tagged_memory:
            complaints.append("GPUs are described but not counted; add the gpus tag")
        return Gpus()
    reported = _commonest_gpu(host, complaints)
    gpus = Gpus(tagged_model or reported.model, count, reported.gigabytes or tagged_memory)
    if not gpus.model:
        complaints.append("the GPU model is unknown; add the gpu-model tag")
    if not gpus.gigabytes:
        complaints.append("the GPU memory is unknown; add the gpu-memory tag")
    return gpus


def _commonest_gpu(host: EdgeHost, complaints: list[str]) -> Gpus:
    counts: Counter[Gpus] = Counter()
    for gpu in host.gpus:
        counts[Gpus(gpu.model, gigabytes=gigabytes(gpu.memory))] += gpu.count or 1
    if len(counts) > 1:
        complaints.append("the GPUs differ, and all are shown as the commonest model")
    return max(counts, key=lambda variant: (counts[variant], variant), default=Gpus())
