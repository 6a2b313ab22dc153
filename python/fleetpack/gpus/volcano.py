"""Reads the cards of Volcano's vGPU, which follows HAMi under other names."""

from collections.abc import Sequence

from msgspec.structs import replace

from fleetpack.gpus import vgpu
from fleetpack.gpus.amounts import UnreadableError
from fleetpack.gpus.cards import Layout, NamedCard, NodeView, Way, named_layout, reading
from fleetpack.gpus.demand import MEMORY_UNIT
from fleetpack.gpus.labels import labelled_card
from fleetpack.gpus.models import nominal_memory
from fleetpack.gpus.vgpu import is_true, whole_number
from fleetpack.model.nodes import Node
from fleetpack.model.resources import NODES, PODS
from fleetpack.model.snapshot import Need

REGISTER = "volcano.sh/node-vgpu-register"

_CORES = 100
DIALECT = vgpu.Dialect(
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
    # Volcano ignores the cards unless all three are allocatable. On a node with much memory, the
    # device plugin can fail to offer the memory.
    wanted = (DIALECT.number, DIALECT.memory, DIALECT.cores)
    served = all(view.node.status.allocatable.get(name, "0") != "0" for name in wanted)
    cards, modes, failed = [], set(), False
    with reading(f"its annotation {REGISTER}"):
        for entry in filter(None, view.node.metadata.annotations[REGISTER].strip().split(":")):
            fields = entry.split(",")
            if len(fields) < 6:
                raise UnreadableError(f"a card has {len(fields)} fields, not at least 6")
            slots, memory = map(whole_number, fields[1:3])
            healthy = is_true(fields[4])
            failed = failed or not healthy
            cards.append(NamedCard(fields[0], fields[3], memory, _CORES, slots, served and healthy))
            modes.add("mig" if fields[5] == "mig" else "hami-core")
        vgpu.check_listing(cards)
    unit = _memory_unit(view.node, cards)
    layout = named_layout("volcano", cards, vgpu.mode_trait(modes) | {f"{MEMORY_UNIT}{unit}"})
    smallest, largest = layout.profile.smallest * unit, layout.profile.largest * unit
    layout.profile = replace(layout.profile, smallest=smallest, largest=largest)
    layout.memory_unit, layout.has_failed_card = unit, failed
    return layout


def _memory_unit(node: Node, cards: Sequence[NamedCard]) -> int:
    """Return the MiB in one unit of the cards' memory, which is the plugin's `gpuMemoryFactor`.

    No object shows the factor, so it is worked out from the cards' true size.
    """
    card = cards[0]
    size = nominal_memory(card.model)
    if len({each.model for each in cards}) == 1:
        size = labelled_card(node.metadata.labels).memory or size
    return max(round(size / card.memory), 1)


WAY = Way(
    name="volcano",
    title="shared through Volcano's vGPU",
    recognises=lambda view: REGISTER in view.node.metadata.annotations,
    cards=_cards,
    account=DIALECT.account,
    asks=DIALECT.asks,
    needs=(Need(NODES, annotations=(REGISTER,)), Need(PODS, annotations=DIALECT.pod_annotations)),
)
