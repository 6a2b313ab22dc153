"""Works out a node's virtual capacity, which is how far its TFLOPS and VRAM may be oversold."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from fleetpack.gpus.tensorfusion import GROUP
from fleetpack.kinds.base import StatusInputs, Subject
from fleetpack.kinds.gpunode.spec import GpuNodeSpec
from fleetpack.kinds.gpunode.usage import Amount
from fleetpack.kinds.lenient import integer_at
from fleetpack.model.names import PREFIX
from fleetpack.model.objects import Object
from fleetpack.model.resources import Resource
from fleetpack.model.snapshot import Need
from fleetpack.support.fields import lookup

POOLS = Resource(GROUP, "v1", "GPUPool", "gpupools")
POOL_NEED = Need(POOLS, ("spec.capacityConfig.oversubscription",))

POOL_LABEL = f"{GROUP}/pool-"
_POOL_DEFAULTS = {"tflopsOversellRatio": 500, "vramExpandToHostMem": 50, "vramExpandToHostDisk": 70}


def _percentage(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch("[0-9]{1,6}%?", text) or not least <= int(text.rstrip("%")) <= most:
            raise ValueError(f"{text!r} is not a percentage from {least} to {most}")
        return int(text.rstrip("%"))

    return parse


# In the order of Oversubscription's fields.
OPTIONS = {
    "tflops-oversell-ratio": _percentage(100, 100_000),
    "vram-expand-to-host-mem": _percentage(0, 100),
    "vram-expand-to-host-disk": _percentage(0, 100),
}


class Oversubscription(NamedTuple):
    """How far a node is oversold, in percentages. Zero adds nothing."""

    tflops: int = 0
    host_memory: int = 0
    host_disk: int = 0

    def apply(self, total: Amount, ram: int, disk: int) -> Amount:
        oversold = total.milli_tflops * self.tflops // 100_000 * 1000  # in whole TFLOPS
        borrowed = ram * self.host_memory // 100 + disk * self.host_disk // 100
        return Amount(oversold or total.milli_tflops, total.vram + borrowed if total.vram else 0)


def _pools(inputs: StatusInputs) -> Mapping[str, Object]:
    return {pool.metadata.name: pool for pool in inputs.snapshot.objects(POOLS)}


def oversubscription(
    subject: Subject[GpuNodeSpec], inputs: StatusInputs
) -> tuple[Oversubscription, str]:
    """Return the GPUPool's oversubscription, or else that of the annotations.

    The second value is a note for the report, if the choice may surprise.
    """
    # TensorFusion adds the pool's label itself, so Git may not have it.
    labels = (*subject.labels, *(subject.live.metadata.labels if subject.live else ()))
    names = sorted(key.removeprefix(POOL_LABEL) for key in labels if key.startswith(POOL_LABEL))
    if not (names or subject.annotations):
        return Oversubscription(), ""
    texts = {name: subject.annotations.get(PREFIX + name) for name in OPTIONS}
    pools = inputs.index(_pools)
    if pool := next((pools[name] for name in names if name in pools), None):
        overruled = f"GPUPool {pool.metadata.name} sets virtual capacity, not the annotations."
        return _of_pool(pool), overruled if any(texts.values()) else ""
    annotated = Oversubscription(*(_read(name, text) for name, text in texts.items()))
    if not names:
        return annotated, ""
    absence = "does not exist" if inputs.snapshot.captured(POOLS) else "is not in the snapshot"
    return annotated, f"GPUPool {names[0]} {absence}, so its oversubscription is left out."


def _read(name: str, text: str | None) -> int:
    try:
        return OPTIONS[name](text) if text else 0
    except ValueError:
        return 0  # only on an object that didn't come through validation


def _of_pool(pool: Object) -> Oversubscription:
    block = lookup(pool.spec, "capacityConfig", "oversubscription")
    if not isinstance(block, dict):
        return Oversubscription()
    stated = _POOL_DEFAULTS | block
    return Oversubscription(*(max(integer_at(stated, key) or 0, 0) for key in _POOL_DEFAULTS))
