"""Reads the cards of Volcano's vGPU, which follows HAMi under other names."""

from fleetpack.gpus import vgpu
from fleetpack.gpus.amounts import UnreadableError
from fleetpack.gpus.cards import Card, Layout, NodeView, Way, named_layout, reading
from fleetpack.gpus.vgpu import is_true, whole_number
from fleetpack.model.resources import NODES, PODS
from fleetpack.model.snapshot import Need

REGISTER = "volcano.sh/node-vgpu-register"

_CORES = 100
_DIALECT = vgpu.Dialect(
    way="volcano",
    number="volcano.sh/vgpu-number",
    memory="volcano.sh/vgpu-memory",
    percent="volcano.sh/vgpu-memory-percentage",
    cores="volcano.sh/vgpu-cores",
    allocated="volcano.sh/vgpu-ids-new",
    mode="volcano.sh/vgpu-mode",
    pins=(
        "volcano.sh/vgpu-use-gpuuuid",
        "volcano.sh/vgpu-nouse-gpuuuid",
        "volcano.sh/vgpu-podgroup-policy",
    ),
    percent_first=True,
)


def _cards(view: NodeView) -> Layout:
    served = view.node.status.allocatable.get(_DIALECT.number, "0") != "0"
    cards, modes = [], set()
    with reading(f"its annotation {REGISTER}"):
        for entry in filter(None, view.node.metadata.annotations[REGISTER].strip().split(":")):
            fields = entry.split(",")
            if len(fields) < 6:
                raise UnreadableError(f"a card has {len(fields)} fields, not at least 6")
            slots, memory = map(whole_number, fields[1:3])
            healthy = served and is_true(fields[4])
            cards.append(Card(fields[0], fields[3], memory, _CORES, slots, healthy))
            modes.add("mig" if fields[5] == "mig" else "hami-core")
        vgpu.check_listing(cards)
    # Volcano does not look at NUMA nodes.
    return named_layout("volcano", cards, vgpu.mode_trait(modes) | {vgpu.ONE_NUMA_NODE})


WAY = Way(
    name="volcano",
    title="shared through Volcano's vGPU",
    recognises=lambda view: REGISTER in view.node.metadata.annotations,
    cards=_cards,
    account=_DIALECT.account,
    asks=_DIALECT.asks,
    needs=(Need(NODES, annotations=(REGISTER,)), Need(PODS, annotations=_DIALECT.pod_annotations)),
)
