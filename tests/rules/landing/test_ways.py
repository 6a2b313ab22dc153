"""Landings under the other ways of sharing a GPU."""

import pytest

from fleetpack.gpus.counted import MEMORY_WARNING
from tests.gpus.scenes import GPU, nvidia, plan, protected, sliced, taking, vgpu_node, vgpu_pod
from tests.support.objects import merged, node, pod
from tests.support.scenes import drained, kept


def predicted(result):
    return [move.predicted for drain in result.drains for move in drain.moves]


def asking(document, policy, order):
    return merged(document, {"metadata": {"annotations": {f"hami.io/{policy}-policy": order}}})


def test_hami_takes_the_node_with_most_of_its_slots_cores_and_memory_in_use_unless_told_to_spread():
    fleet = [vgpu_node("hami", "source")]
    for name, mib, cores in (("by-memory", 8000, 0), ("by-cores", 2000, 60)):
        fleet += [protected(vgpu_node("hami", name)), vgpu_pod("hami", name, name, mib, cores)]
    mover = vgpu_pod("hami", "mover", "source", 1000)
    assert predicted(plan(*fleet, mover)) == ["by-cores"]
    assert predicted(plan(*fleet, asking(mover, "node-scheduler", "spread"))) == ["by-memory"]
    (move,) = plan(*fleet, mover, steer=True).drains[0].moves
    assert (move.predicted, move.steered) == ("by-cores", False)


def test_hami_spreads_over_cards_so_the_largest_pod_cannot_always_go_first():
    fleet = [vgpu_node("hami", "source", 2), protected(vgpu_node("hami", "target", 3, 10000))]
    for card, mib in enumerate((6000, 4000, 10000)):
        fleet.append(vgpu_pod("hami", f"r{card}", "target", mib, cards=(card,)))
    # Only 4,000 on the fuller card leaves the other for both halves of 6,000.
    movers = [vgpu_pod("hami", f"m{n}", "source", mib) for n, mib in enumerate((4000, 3000, 3000))]
    packing = [asking(mover, "gpu-scheduler", "binpack") for mover in movers]
    for pods, order in ((packing, ["m0", "m1", "m2"]), (movers, ["m1", "m0", "m2"])):
        (drain,) = plan(*fleet, *pods).drains
        assert [move.pod[-2:] for move in sorted(drain.moves, key=lambda move: move.turn)] == order


def test_any_node_that_fits_may_get_a_volcano_pod():
    fleet = [vgpu_node("volcano", "source"), vgpu_pod("volcano", "mover", "source", 1000)]
    fleet += [protected(vgpu_node("volcano", "target")), vgpu_pod("volcano", "r", "target", 8000)]
    fleet.append(vgpu_node("volcano", "empty"))
    assert kept(plan(*fleet)).reason == "WouldOpenNode"
    assert predicted(plan(*fleet, close_empty_nodes=True)) == ["target"]


def whole_cards(name, used, memory=15360, **options):
    labels = nvidia(gpu_memory=memory)
    return [node(name, 4, labels=labels, **options), pod(f"on-{name}", name, gpus=used, cpu="4")]


@pytest.mark.parametrize(
    ("lure", "reason"),
    [
        (protected([sliced("lure"), taking("slice", "lure", {GPU: 1})]), "WouldChangeCard"),
        (protected(whole_cards("lure", 1, memory=8000, cpu="128")), "WouldChangeCard"),
        (
            [*whole_cards("lure", 1, cpu="128"), pod("odd", "lure", "a third")],
            "WouldLandUnmodelled",
        ),
    ],
)
def test_a_whole_card_is_not_given_up_for_less_unless_the_pod_is_steered_clear(lure, reason):
    fleet = [*whole_cards("source", 1), *whole_cards("target", 3), lure]
    assert kept(plan(*fleet, whole_gpu_nodes=True)).reason == reason
    assert predicted(plan(*fleet, whole_gpu_nodes=True, steer=True)) == ["target"]


def test_gpu_only_warns_of_a_smaller_card():
    large, small = (nvidia(gpu_memory=memory) for memory in (81920, 23034))
    fleet = [node("source", labels=large), pod("web", "source", 0.1)]
    result = plan(*fleet, node("small", labels=small), pod("r", "small", 0.8), strategy="gpu-only")
    assert drained(result) == ["source"]
    assert any("team/web would go from cards of 81" in warning for warning in result.warnings)


@pytest.mark.parametrize(("strategy", "warned"), [("time-slicing", True), ("mps", False)])
def test_packing_time_slices_warns_that_their_memory_is_not_counted(strategy, warned):
    fleet = [sliced(name, strategy=strategy) for name in ("source", "target")]
    result = plan(*fleet, *(taking(name, name, {GPU: 1}) for name in ("source", "target")))
    assert len(result.drains) == 1
    assert (MEMORY_WARNING in result.warnings) == warned
