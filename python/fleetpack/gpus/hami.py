"""Reads the NVIDIA cards that HAMi shares.

A node lists its cards in an annotation: with commas up to HAMi 2.7, and in JSON from 2.8.
"""

from typing import Annotated

import msgspec

from fleetpack.gpus import vgpu
from fleetpack.gpus.amounts import UnreadableError
from fleetpack.gpus.cards import Card, Layout, NodeView, Way, named_layout, reading
from fleetpack.gpus.vgpu import is_true, listed_in, whole_number
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.model.pods import Pod
from fleetpack.model.resources import NODES, PODS
from fleetpack.model.snapshot import Need

REGISTER = "hami.io/node-nvidia-register"
NODE_POLICY = "hami.io/node-scheduler-policy"
CARD_POLICY = "hami.io/gpu-scheduler-policy"

_CORDON = "hami.io/device-cordon"
_DIALECT = vgpu.Dialect(
    way="hami",
    number=GPU_RESOURCE,
    memory="nvidia.com/gpumem",
    percent="nvidia.com/gpumem-percentage",
    cores="nvidia.com/gpucores",
    others=("nvidia.com/priority",),
    allocated="hami.io/vgpu-devices-allocated",
    mode="nvidia.com/vgpu-mode",
    pins=("nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid"),
    exclusive=CARD_POLICY,
)
_Size = Annotated[int, msgspec.Meta(ge=0, lt=10**9)]


class _Device(msgspec.Struct):
    """One card of the node's list, with its fields in the order of the comma encoding.

    The JSON encoding leaves out what is zero, false or empty.
    """

    id: str = ""
    count: _Size = 0
    devmem: _Size = 0
    devcore: _Size = 0
    type: str = ""
    numa: int = 0
    health: bool = False
    mode: str = ""


def policies(pod: Pod) -> tuple[str, str]:
    """How HAMi orders nodes, and cards, for the pod: `binpack` or `spread`."""
    annotations = pod.metadata.annotations
    return (
        "spread" if "spread" in listed_in(annotations, NODE_POLICY) else "binpack",
        "binpack" if "binpack" in listed_in(annotations, CARD_POLICY) else "spread",
    )


def _devices(text: str) -> list[_Device]:
    if text.lstrip().startswith("["):
        try:
            return msgspec.json.decode(text, type=list[_Device])
        except (msgspec.MsgspecError, RecursionError) as error:
            raise UnreadableError(str(error)) from error
    devices = []
    for entry in filter(None, text.strip().split(":")):
        fields = entry.split(",")
        if len(fields) not in (7, 9):
            raise UnreadableError(f"a card has {len(fields)} fields, not 7 or 9")
        count, memory, cores = map(whole_number, fields[1:4])
        numa = whole_number(fields[5]) if fields[5].isdigit() else -1
        healthy, mode = is_true(fields[6]), fields[8] if len(fields) == 9 else ""
        devices.append(_Device(fields[0], count, memory, cores, fields[4], numa, healthy, mode))
    return devices


def _cards(view: NodeView) -> Layout:
    annotations = view.node.metadata.annotations
    cordoned = listed_in(annotations, _CORDON)
    # The annotation outlives the device plugin, without which no pod starts.
    served = view.node.status.allocatable.get(GPU_RESOURCE, "0") != "0"
    with reading(f"its annotation {REGISTER}"):
        devices = _devices(annotations[REGISTER])
        cards = [
            Card(each.id, each.type, each.devmem, each.devcore, each.count, served and each.health)
            for each in devices
        ]
        vgpu.check_listing(cards)
    for card in cards:
        card.open = card.open and card.id not in cordoned
    traits = vgpu.mode_trait({device.mode or "hami-core" for device in devices})
    if len({device.numa for device in devices}) == 1:
        traits.add(vgpu.ONE_NUMA_NODE)
    return named_layout("hami", cards, traits)


WAY = Way(
    name="hami",
    title="shared through HAMi",
    recognises=lambda view: REGISTER in view.node.metadata.annotations,
    cards=_cards,
    account=_DIALECT.account,
    asks=_DIALECT.asks,
    needs=(
        Need(NODES, annotations=(REGISTER, _CORDON)),
        Need(PODS, annotations=(*_DIALECT.pod_annotations, NODE_POLICY)),
    ),
)
