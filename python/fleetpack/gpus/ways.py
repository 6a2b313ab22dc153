"""Lists the ways of sharing a GPU, and reads each node by the first way that recognises it."""

from collections.abc import Collection, Iterable, Mapping

from fleetpack.gpus import amd, dra, hami, kai, mig, signs, tensorfusion, time_slicing, volcano
from fleetpack.gpus.amounts import CARD, UnreadableError
from fleetpack.gpus.cards import (
    CardProfile,
    Layout,
    NodeView,
    UnknownWayError,
    UnmodelledError,
    Way,
    fill,
    unmodelled,
    unreadable,
)
from fleetpack.gpus.demand import UNEXPLAINED, card_memory
from fleetpack.gpus.dra import objects as dra_objects
from fleetpack.gpus.labels import card_count, product_of
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.objects import Object
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import NODES, PODS, Resource
from fleetpack.model.rules import Sharing
from fleetpack.model.snapshot import Need

# Those that name their cards go first, since they also offer more units than there are cards.
WAYS: Mapping[Sharing, Way] = {
    module.WAY.name: module.WAY
    for module in (hami, volcano, tensorfusion, dra, mig, time_slicing, amd, kai)
}
NEEDS: tuple[Need, ...] = (
    Need(NODES, annotations=signs.NODE_ANNOTATIONS),
    Need(PODS, annotations=signs.POD_ANNOTATIONS),
    *(need for way in WAYS.values() for need in way.needs),
)
EVERY_NODE = "*"  # in place of the names of all nodes


def lay_out(view: NodeView, *, place_plain: bool = True) -> Layout:
    """Return the node's cards and their free room, and fill in each of the view's allocations.

    If the cards or a pod can't be read, the layout has an `obstacle` that says why. A caller that
    only adds up whole cards and KAI's shares may pass `place_plain=False`, which skips working out
    their cards.
    """
    for way in WAYS.values():
        if way.recognises(view):
            break
    layout = None
    try:
        layout = way.cards(view)
        if place_plain or way is not kai.WAY:
            way.account(view, layout)
    except UnknownWayError as error:
        obstacle = unmodelled(str(error))
    except UnmodelledError as error:
        obstacle = unmodelled(f"its cards are {way.title}, and {error}")
    except UnreadableError as error:
        obstacle = unreadable(str(error))
    else:
        return layout
    return _unknown(view, way, layout, obstacle)


def _unknown(view: NodeView, way: Way, layout: Layout | None, obstacle: Obstacle) -> Layout:
    """Return the layout of a node whose use is unknown: no more than its number of cards.

    The cards count as full if any pod uses them, so that unknown room is never shown as free.
    """
    labels = view.node.metadata.labels
    if layout:
        profile, gpus = layout.profile, layout.gpus
    else:
        profile = CardProfile(way.name, product_of(labels))
        unshared = time_slicing.unshared_cards(view.node) if way is time_slicing.WAY else 0
        gpus = min(unshared or card_count(labels), kai.MOST_GPUS)
    for allocation in view.allocations:
        allocation.cards = 0
        allocation.piece = allocation.demand.fraction
        if not allocation.demand.fraction:  # gpu-only still adds up KAI's fractions
            allocation.demand = UNEXPLAINED
    free = fill(gpus, gpus * CARD if view.allocations else 0)
    known, scale = layout is not None, card_memory(view.node)
    return Layout(profile, gpus, free, scale=scale, obstacle=obstacle, cards_known=known)


def ways_of(profile: CardProfile) -> tuple[Sharing, ...]:
    """Return the ways that a policy must list to pack such cards: two for time-sliced MIG."""
    if profile.way == "mig" and not all(each.accounted for each in profile.slices):
        return "mig", "time-slicing"
    return (profile.way,)


def unlisted(profile: CardProfile, sharing: Collection[Sharing]) -> Obstacle | None:
    """Return an obstacle if the cards are shared in a way that the policy's `sharing` omits."""
    for way in ways_of(profile):
        if way not in sharing:
            return Obstacle(
                Reason.UNMODELLED,
                f"its cards are {WAYS[way].title}, so it is neither drained nor given pods; add "
                f"{way} to {PREFIX}sharing on the policy",
                cause=f"sharing by {way}",
                option=("sharing", way),
            )
    return None


def nodes_touched(resource: Resource, item: Object) -> Iterable[str]:
    """Return the nodes whose layout depends on an object that is neither a Node nor a Pod.

    A drain reads those nodes again when the object changes.
    """
    if resource.key == dra_objects.SLICES.key:
        return dra_objects.slice_nodes(item)
    if resource.key in (dra_objects.TAINT_RULES.key, dra_objects.CLASSES.key):
        return (EVERY_NODE,)
    if resource.key == dra_objects.CLAIMS.key:
        return dra_objects.claim_nodes(item)
    return tensorfusion.gpu_nodes(item) if resource.key == tensorfusion.GPUS.key else ()
