"""Reads the NVIDIA cards that HAMi shares.

A node lists its cards in an annotation: with commas up to HAMi 2.7, and in JSON from 2.8.
"""

from datetime import datetime, timedelta
from typing import Annotated

import msgspec

from fleetpack.gpus import vgpu
from fleetpack.gpus.amounts import UnreadableError
from fleetpack.gpus.cards import Layout, NamedCard, NodeView, Way, named_layout, reading
from fleetpack.gpus.hami_settings import card_placement, node_placement, settings_of
from fleetpack.gpus.signs import offers_whole_gpus
from fleetpack.gpus.vgpu import is_true, listed_in, whole_number
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.resources import NODES, PODS
from fleetpack.model.rules import HamiPlacement
from fleetpack.model.snapshot import Need, Snapshot

REGISTER = "hami.io/node-nvidia-register"
NODE_POLICY = "hami.io/node-scheduler-policy"
CARD_POLICY = "hami.io/gpu-scheduler-policy"

_CORDON = "hami.io/device-cordon"
_LOCK = "hami.io/mutex.lock"
_USUAL_LOCK = timedelta(seconds=5)  # a binding that goes well has released the lock by then
DIALECT = vgpu.Dialect(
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
    numa="nvidia.com/numa-bind",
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
    numa: Annotated[int, msgspec.Meta(ge=-1, lt=10**9)] = 0
    health: bool = False
    mode: str = ""


def placement(pod: Pod, installed: HamiPlacement) -> HamiPlacement:
    """Return how HAMi orders nodes and cards for a pod, whose annotations override `installed`."""
    annotations = pod.metadata.annotations
    nodes, cards = annotations.get(NODE_POLICY), annotations.get(CARD_POLICY)
    return HamiPlacement(
        installed.nodes if nodes is None else node_placement(nodes),
        installed.cards if cards is None else card_placement(cards),
    )


def locked_by(node: Node, snapshot: Snapshot) -> str:
    """Return what has locked the node for too long, such as "pod team/web", or "" if nothing has.

    HAMi locks a node from each binding until the pod starts. It still picks a locked node, and the
    binding then fails, until the lock expires or the pod that has it is gone.
    """
    time, _, owner = node.metadata.annotations.get(_LOCK, "").partition(",")
    try:
        age = snapshot.time - datetime.fromisoformat(time)
    except (ValueError, TypeError):  # no lock, or none with a time and its zone
        return ""
    if not _USUAL_LOCK < age <= settings_of(snapshot).lock_timeout:
        return ""
    namespace, _, name = owner.partition(",")
    if not name:
        return "a pod"
    return f"pod {namespace}/{name}" if snapshot.find(PODS, name, namespace) else ""


def frees_init_containers(node: Node, snapshot: Snapshot) -> bool:
    """Return whether HAMi takes back an init container's part of the node's cards, as 2.10 does.

    Where the scheduler's release doesn't show, a node's list in JSON is taken to be a recent one's.
    """
    if release := settings_of(snapshot).release:
        return release >= (2, 10)
    return node.metadata.annotations.get(REGISTER, "").lstrip().startswith("[")


def largest_card(node: Node) -> int:
    """Return the MiB of the largest card that HAMi lists on the node, or 0."""
    try:
        devices = _devices(node.metadata.annotations.get(REGISTER, ""))
    except UnreadableError:
        return 0
    return max((device.devmem for device in devices), default=0)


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
    served = offers_whole_gpus(view.node)
    with reading(f"its annotation {REGISTER}"):
        devices = _devices(annotations[REGISTER])
        cards = [
            NamedCard(each.id, each.type, each.devmem, each.devcore, each.count) for each in devices
        ]
        vgpu.check_listing(cards)
    for card, device in zip(cards, devices, strict=True):
        card.open, card.numa = served and device.health and card.id not in cordoned, device.numa
    traits = vgpu.mode_trait({device.mode or "hami-core" for device in devices})
    layout = named_layout("hami", cards, traits)
    layout.has_failed_card = not all(device.health for device in devices)
    return layout


def _account(view: NodeView, layout: Layout) -> None:
    DIALECT.account(view, layout, frees_init=frees_init_containers(view.node, view.snapshot))


WAY = Way(
    name="hami",
    title="shared through HAMi",
    recognises=lambda view: REGISTER in view.node.metadata.annotations,
    cards=_cards,
    account=_account,
    asks=DIALECT.asks,
    needs=(
        Need(NODES, annotations=(REGISTER, _CORDON, _LOCK)),
        Need(PODS, annotations=(*DIALECT.pod_annotations, NODE_POLICY)),
    ),
)
