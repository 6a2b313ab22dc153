"""Under every way of sharing, the planner and a referee that shares no code with it agree."""

import random
from collections import Counter

import msgspec
import pytest

from benchmarks import make_cluster, sharing_referee
from benchmarks.catalogue import MIX
from fleetpack.model.selectors import LabelSelector
from fleetpack.planning.moves.planner import consolidate
from fleetpack.snapshots.files import encode_snapshot, read_snapshots
from tests.gpus import scenes
from tests.gpus.scenes import EVERY_WAY, GPU, flat, plan, protected
from tests.support.objects import node, pod
from tests.support.scenes import ALL_NODES, rules, whole

MODE = "kai.scheduler/gpu-compute-sharing-mode"


def kai(rng, name, pods):
    documents = [node(name, pods + 1, labels=scenes.nvidia(gpu_memory=rng.choice([16000, 24000])))]
    for card in range(pods):
        size = rng.choice([{"gpu-fraction": "0.4"}, {"gpu-memory": "9000"}])
        size = rng.choice([size, {"nvidia.com/container.c.gpu-memory.request": "7Gi"}])
        mode = {MODE: rng.choice(["time-slicing", "sm-sharing"])}
        documents.append(pod(f"{name}-{card}", name, card=card, annotations=size | mode))
    return [*documents, pod(f"{name}-whole", name, gpus=1)] if name == "target" else documents


def counted(make, resource):
    def build(rng, name, pods):
        users = [scenes.taking(f"{name}-{n}", name, {resource: 1}) for n in range(pods)]
        return [make(rng, name), *users]

    return build


def vgpu(way):
    def build(rng, name, pods):
        mib, documents = rng.choice([16000, 24000]), []
        for index in range(pods):
            percent, cores = rng.choice([None, 25, 50]), rng.choice([0, 30, 50])
            size = mib * percent // 100 if percent else rng.choice([3000, 8000])
            place = (size, cores, [index // 2], percent)
            documents.append(scenes.vgpu_pod(way, f"{name}-{index}", name, *place))
        cards = (pods + 1) // 2
        return [scenes.vgpu_node(way, name, cards, mib, rng.choice([2, 3])), *documents]

    return build


def dra(rng, name, pods):
    host = scenes.dra_node(name, rng.choice([4, 5]), memory=rng.choice(["24Gi", "48Gi"]))
    users = [scenes.dra_pod(f"{name}-{card}", name, [card]) for card in range(pods)]
    return flat([host, *users, scenes.device_class()])


def tensorfusion(rng, name, pods):
    sizes = [(rng.choice([20, 40]), rng.choice([5, 10])) for _ in range(pods)]
    users = [scenes.worker(f"{name}-{n}", name, *size, card=n) for n, size in enumerate(sizes)]
    return [*scenes.fusion_node(name, *((65 - tflops, 16 - gib) for tflops, gib in sizes)), *users]


WAYS = {
    "kai": kai,
    "time-slicing": counted(lambda rng, name: scenes.sliced(name, 1, rng.choice([4, 5])), GPU),
    "mig single": counted(lambda rng, n: scenes.mig_single(n, rng.choice([4, 6]), "3g.20gb"), GPU),
    "mig mixed": counted(
        lambda rng, name: scenes.mig_mixed(name, p1g_5gb=rng.choice([4, 5]), p3g_20gb=2),
        "nvidia.com/mig-1g.5gb",
    ),
    "amd": counted(
        lambda rng, name: scenes.amd(name, rng.choice([4, 6]), "dpx_nps1"), "amd.com/gpu"
    ),
    **{way: vgpu(way) for way in ("hami", "hami-json", "volcano")},
    "dra": dra,
    "tensorfusion": tensorfusion,
}


def faults(documents, *consolidations):
    as_json = {"consolidations": msgspec.to_builtins(consolidations)}
    return sharing_referee.score(documents, as_json).faults


@pytest.mark.parametrize("way", WAYS)
def test_one_pod_moves_exactly_where_the_referee_lets_it(way):
    verdicts = Counter()
    for seed in range(40):
        rng = random.Random(seed)
        target = protected(WAYS[way](rng, "target", rng.choice([1, 2, 3, 4, 4])))
        documents = flat([WAYS[way](rng, "source", 1), target])
        result = plan(*documents, threshold_percent=100)
        move = {"pod": "team/source-0", "to": "target", "method": "evict"}
        drain = {"node": "source", "gpus": len(result.nodes[0].before), "moves": [move]}
        found = faults(documents, {"drains": [drain], "later": []})
        assert bool(result.drains) == (not found), (seed, found, result.kept)
        verdicts[not found] += 1
    assert min(verdicts[True], verdicts[False]) >= 3


@pytest.mark.parametrize("strategy", ["first-fit", "optimal"])
@pytest.mark.parametrize("way", WAYS)
def test_whole_plans_are_sound(way, strategy):
    freed = 0
    for seed in range(4):
        rng = random.Random(seed)
        documents = flat([WAYS[way](rng, f"n{index}", rng.randint(1, 3)) for index in range(7)])
        pool = rules(strategy=strategy, sharing=EVERY_WAY, max_nodes=ALL_NODES, steer=True)
        (result,) = consolidate([pool], whole(*documents), effort=0.05)
        assert faults(documents, result) == [], seed
        freed += result.gpus_freed
    assert freed


@pytest.mark.parametrize("way", WAYS)
def test_a_saved_snapshot_gives_the_same_plan(way, tmp_path):
    rng = random.Random(1)
    live = whole(*flat([WAYS[way](rng, f"n{index}", rng.randint(1, 2)) for index in range(7)]))
    (tmp_path / "saved.json").write_bytes(encode_snapshot(live))
    pools = [rules(sharing=EVERY_WAY, steer=True)]
    (result,) = consolidate(pools, live)
    assert result.gpus_freed
    assert consolidate(pools, read_snapshots([tmp_path / "saved.json"])) == [result]


@pytest.mark.parametrize("way", ["hami", "volcano", "dra", "tensorfusion"])
def test_a_snapshot_without_a_ways_records_moves_nothing_and_empties_nothing(way):
    """The first release saved none of these annotations, fields and kinds."""
    rng = random.Random(1)
    documents = flat([WAYS[way](rng, f"n{index}", 1) for index in range(4)])
    documents = [each for each in documents if each["kind"] in ("Node", "Pod", "GPU")]
    for document in documents:
        annotations = document["metadata"].get("annotations", {})
        document["metadata"]["annotations"] = {
            k: v for k, v in annotations.items() if "fusion" in k
        }
        document["status"].pop("available", None)
    result = plan(*documents, whole_gpu_nodes=True, idle_gpu_nodes=True)
    assert [stay.reason for stay in result.kept] == ["Unmodelled"] * 4


def test_a_cluster_with_five_ways_of_sharing_is_packed_soundly():
    items = make_cluster.build(1)
    options = {"whole_gpu_nodes": True, "disposable_volumes": ("*",), "steer": True}
    pools = [
        rules(
            pool,
            selector=LabelSelector({make_cluster.POOL_LABEL: pool}),
            sharing=EVERY_WAY,
            **options,
        )
        for pool in MIX
    ]
    results = consolidate(pools, whole(*items))
    assert faults(items, *results) == []
    assert [result.gpus for result in results] == [48, 24, 56, 12, 16, 12, 8]
    assert all(
        result.gpus_freed
        for result in results
        if result.policy in ("pool-a100-mig", "pool-v100-hami")
    )
