"""Check a consolidation plan for a cluster with any way of sharing GPUs.

    python -m benchmarks.sharing_referee cluster/snapshot.json plan.json

Shares no code with the product. It reads objects as kubectl prints them, and decides by exhaustive
search whether each node's arrivals fit its cards. Prints one JSON line; exits 1 on a fault.
"""

import argparse
import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
FUSION = "tensor-fusion.ai/"
COUNTED = re.compile(r"nvidia\.com/(gpu|gpu\.shared|mig-.*)|amd\.com/.*")
SLICE_LABELS = re.compile(
    r"nvidia\.com/gpu\.(product|replicas|sharing-strategy)|cloud\.google\.com/gke-.*(gpu|acc).*"
    r"|amd\.com/.*"
)
UNITS = {"": 1, "m": Fraction(1, 1000), "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
UNLIMITED = 10**9


class Dialect(NamedTuple):
    register: str
    held: str
    number: str
    memory: str
    percent: str
    cores: str


VGPU = {
    "hami": Dialect(
        "hami.io/node-nvidia-register",
        "hami.io/vgpu-devices-allocated",
        *(GPU + suffix for suffix in ("", "mem", "mem-percentage", "cores")),
    ),
    "volcano": Dialect(
        *("volcano.sh/node-vgpu-register", "volcano.sh/vgpu-ids-new", "volcano.sh/vgpu-number"),
        *(f"volcano.sh/vgpu-{name}" for name in ("memory", "memory-percentage", "cores")),
    ),
}


class Card(NamedTuple):
    """A GPU, with how much of it is free."""

    size: Fraction  # MiB in all
    memory: Fraction
    compute: Fraction = Fraction(UNLIMITED)
    slots: int = UNLIMITED
    modes: frozenset[str] = frozenset()  # of its users


class Ask(NamedTuple):
    """What one container or pod asks for, on each of `count` cards."""

    count: int
    part: Fraction = Fraction(0)  # of a card
    memory: Fraction = Fraction(0)
    compute: Fraction = Fraction(0)
    mode: str = "default"
    alone: bool = False

    def taken_from(self, card: Card) -> Card:
        memory = card.memory - self.memory - self.part * card.size
        modes = card.modes | {self.mode}
        return Card(card.size, memory, card.compute - self.compute, card.slots - 1, modes)

    def fits(self, card: Card) -> bool:
        after = self.taken_from(card)
        roomy = card.compute > 0 and min(after.memory, after.compute, after.slots) >= 0
        return roomy and len(after.modes) == 1 and not (self.alone and card.modes)


@dataclass
class Node:
    item: Json
    free: dict[str, Fraction]
    way: str = "kai"
    gpus: int = 0
    cards: dict[str, Card] = field(default_factory=dict)
    pods: dict[str, Json] = field(default_factory=dict)  # those that a drain moves
    in_use: bool = False

    @property
    def labels(self) -> dict[str, str]:
        return self.item["metadata"].get("labels", {})

    @property
    def card_size(self) -> Fraction:
        return min((card.size for card in self.cards.values()), default=Fraction(0))


class Score(NamedTuple):
    nodes: int
    gpus: int
    moves: int
    services_down: int
    faults: list[str]


def quantity(text: str) -> Fraction:
    digits = text.rstrip("KMGTim")
    return Fraction(digits) * UNITS[text[len(digits) :]]


def notes(item: Json) -> dict[str, str]:
    return item["metadata"].get("annotations", {})


def key_of(item: Json) -> str:
    return f"{item['metadata'].get('namespace', '')}/{item['metadata']['name']}"


def owner_of(item: Json) -> tuple[str, str]:
    for owner in item["metadata"].get("ownerReferences", ()):
        return owner["kind"], f"{item['metadata']['namespace']}/{owner['name']}"
    return "", ""


def requested(container: Json) -> Counter[str]:
    resources = container.get("resources", {})
    sizes = resources.get("limits", {}) | resources.get("requests", {})
    return Counter({name: quantity(text) for name, text in sizes.items()})


def requests(pod: Json) -> Counter[str]:
    total, peak = Counter[str](), Counter[str]()
    for container in pod["spec"].get("initContainers", ()):
        peak |= total + requested(container)
        if container.get("restartPolicy") == "Always":
            total += requested(container)
    for container in pod["spec"]["containers"]:
        total += requested(container)
    return (total | peak) + Counter(pods=1)


def packs(asks: list[Ask], cards: list[Card]) -> bool:
    if not asks:
        return True
    ask, tried = asks[0], set()
    for chosen in combinations((i for i, card in enumerate(cards) if ask.fits(card)), ask.count):
        if (alike := frozenset(Counter(cards[i] for i in chosen).items())) not in tried:
            tried.add(alike)
            after = [ask.taken_from(card) if i in chosen else card for i, card in enumerate(cards)]
            if packs(asks[1:], after):
                return True
    return False


class Cluster:
    def __init__(self, items: list[Json]) -> None:
        self.kinds: dict[str, dict[str, Json]] = defaultdict(dict)
        for item in items:
            self.kinds[item["kind"]][key_of(item)] = item
        self.nodes = {key[1:]: self._node(item) for key, item in self.kinds["Node"].items()}
        self.replicas = Counter[tuple[str, str]]()
        for pod in self.kinds["Pod"].values():
            if pod["spec"].get("nodeName") and pod["status"]["phase"] == "Running":
                self._add(pod, self.nodes[pod["spec"]["nodeName"]])
        for node in self.nodes.values():
            if node.way == "kai":
                unused = Card(*[self._plain_size(node)] * 2)
                node.cards |= {f"free-{i}": unused for i in range(node.gpus - len(node.cards))}

    def asks(self, pod: Json, way: str) -> list[Ask]:
        if way in VGPU:
            return list(_vgpu_asks(pod, VGPU[way]))
        if way == "dra":
            count = sum(len(self._results(claim)) for claim in self._claims(pod))
            return [Ask(count, Fraction(1))] if count else []
        if way == "tensorfusion":
            return [_worker_ask(notes(pod))] if FUSION + "gpu-ids" in notes(pod) else []
        return list(_kai_asks(pod)) if way == "kai" else []

    def uses_gpu(self, pod: Json, node: Node) -> bool:
        return bool(self.asks(pod, node.way)) or any(map(COUNTED.fullmatch, requests(pod)))

    def _node(self, item: Json) -> Node:
        free = {name: quantity(text) for name, text in item["status"]["allocatable"].items()}
        node, name = Node(item, defaultdict(Fraction, free)), item["metadata"]["name"]
        for way, dialect in VGPU.items():
            if dialect.register in notes(item):
                node.way, node.cards = way, dict(_registered(way, notes(item)[dialect.register]))
        for each in self.kinds["ResourceSlice"].values():
            for device in each["spec"]["devices"] if each["spec"].get("nodeName") == name else ():
                size = quantity(device["capacity"]["memory"]["value"]) / 2**20
                node.way, node.cards[device["name"]] = "dra", Card(size, size)
        for gpu in self.kinds["GPU"].values():
            if gpu["metadata"]["labels"][FUSION + "managed-by"] == name:
                size, free = gpu["status"]["capacity"], gpu["status"]["available"]
                memory = (quantity(each["vram"]) / 2**20 for each in (size, free))
                node.cards[gpu["metadata"]["name"]] = Card(*memory, quantity(free["tflops"]))
                node.way = "tensorfusion"
        node.gpus = len(node.cards)
        if not node.cards:
            node.way, node.gpus = _counted(node)
        return node

    def _add(self, pod: Json, node: Node) -> None:
        for name, size in requests(pod).items():
            node.free[name] -= size
        if owner_of(pod)[0] == "DaemonSet" or key_of(pod).startswith("kai-resource-reservation/"):
            return
        node.pods[key_of(pod)] = pod
        node.in_use = node.in_use or self.uses_gpu(pod, node)
        self.replicas[owner_of(pod)] += 1
        for card, ask in self._held(pod, node):
            unused = Card(*[self._plain_size(node)] * 2)
            node.cards[card] = ask.taken_from(node.cards.get(card, unused))

    def _held(self, pod: Json, node: Node) -> Iterator[tuple[str, Ask]]:
        if node.way in VGPU:
            for entry in re.split("[:;]", notes(pod).get(VGPU[node.way].held, "")):
                if entry:
                    card, _, memory, cores = entry.split(",")
                    yield card, Ask(1, memory=Fraction(memory), compute=Fraction(cores))
        elif node.way == "dra":
            for claim in self._claims(pod):
                yield from ((each["device"], Ask(1, Fraction(1))) for each in self._results(claim))
        elif node.way == "tensorfusion":  # what is available leaves its workers out already
            cards = notes(pod).get(FUSION + "gpu-ids", "").split(",")
            yield from ((card, Ask(1)) for card in cards if card)
        elif node.way == "kai":
            labels = pod["metadata"].get("labels", {})
            groups = [name for key, name in labels.items() if key.startswith("runai-gpu-group")]
            for ask in _kai_asks(pod):
                own = (f"{key_of(pod)}/{index}" for index in range(ask.count))
                yield from ((card, ask) for card in groups or own)

    def _claims(self, pod: Json) -> list[Json]:
        entries = (
            *pod["spec"].get("resourceClaims", ()),
            *pod["status"].get("resourceClaimStatuses", ()),
        )
        names = filter(None, (entry.get("resourceClaimName") for entry in entries))
        return [self.kinds["ResourceClaim"][f"{pod['metadata']['namespace']}/{n}"] for n in names]

    @staticmethod
    def _results(claim: Json) -> list[Json]:
        return claim["status"]["allocation"]["devices"]["results"]

    @staticmethod
    def _plain_size(node: Node) -> Fraction:
        return Fraction(int(node.labels.get(f"{GPU}.memory", 100)) // 100 * 100)


def _counted(node: Node) -> tuple[str, int]:
    labels, free = node.labels, node.free
    if "amd.com/gpu" in free:
        parts = {"cpx": 8, "qpx": 4, "dpx": 2}.get(
            labels.get("amd.com/compute-memory-partition", "")[:3], 1
        )
        return "amd", int(free["amd.com/gpu"] / parts)
    clients = labels.get("cloud.google.com/gke-max-shared-clients-per-gpu")
    sharers = int(clients or labels.get(f"{GPU}.replicas", 1))
    if single := re.search(r"-MIG-(\d)g", labels.get(f"{GPU}.product", "")):
        return "mig", int(free[GPU] / sharers / (7 // int(single[1])))
    if any("/mig-" in name for name in free):
        return "mig", int(labels[f"{GPU}.count"])
    units = free.get(GPU, 0) + free.get(f"{GPU}.shared", 0)
    return "kai" if sharers == 1 else "time-slicing", int(units / sharers)


def _registered(way: str, text: str) -> Iterator[tuple[str, Card]]:
    if text.startswith("["):
        names = ("id", "count", "devmem", "devcore", "health")
        rows = [[each.get(name, 0) for name in names] for each in json.loads(text)]
    else:
        fields = [entry.split(",") for entry in text.split(":") if entry]
        hami = way == "hami"
        rows = [[*f[:3], f[3] if hami else 100, f[6 if hami else 4] == "true"] for f in fields]
    for name, slots, memory, cores, healthy in rows:
        yield name, Card(Fraction(memory), Fraction(memory), Fraction(cores), int(slots) * healthy)


def _vgpu_asks(pod: Json, dialect: Dialect) -> Iterator[Ask]:
    for container in pod["spec"]["containers"]:
        asked = requested(container)
        if count := int(asked[dialect.number]):
            memory, cores = Fraction(asked[dialect.memory]), Fraction(asked[dialect.cores])
            part = Fraction(0) if memory else Fraction(asked[dialect.percent] or 100) / 100
            yield Ask(count, part, memory, cores, alone=cores == 100)


def _worker_ask(annotations: dict[str, str]) -> Ask:
    count = len(annotations[FUSION + "gpu-ids"].split(","))
    if annotations.get(FUSION + "isolation") == "shared":
        return Ask(count, Fraction(1), alone=True)
    memory = quantity(annotations[FUSION + "vram-request"]) / 2**20
    return Ask(count, memory=memory, compute=quantity(annotations[FUSION + "tflops-request"]))


def _kai_asks(pod: Json) -> Iterator[Ask]:
    annotations = notes(pod)
    count = int(annotations.get("gpu-fraction-num-devices", 1))
    mode = annotations.get("kai.scheduler/gpu-compute-sharing-mode", "time-slicing")
    sizes = [text for key, text in annotations.items() if key.endswith(".gpu-memory.request")]
    if "gpu-fraction" in annotations:
        yield Ask(count, Fraction(annotations["gpu-fraction"]), mode=mode)
    elif "gpu-memory" in annotations:
        yield Ask(count, memory=Fraction(annotations["gpu-memory"]), mode=mode)
    elif sizes:
        yield Ask(count, memory=quantity(sizes[0]) / 2**20, mode=mode)
    elif whole := int(requests(pod)[GPU]):
        yield Ask(whole, Fraction(1), alone=True)


def _volumes(cluster: Cluster, pod: Json) -> Iterator[Json]:
    for volume in pod["spec"].get("volumes", ()):
        if mounted := volume.get("persistentVolumeClaim"):
            name = f"{pod['metadata']['namespace']}/{mounted['claimName']}"
            bound = cluster.kinds["PersistentVolumeClaim"][name]["spec"]["volumeName"]
            yield cluster.kinds["PersistentVolume"][f"/{bound}"]["spec"]


def _pod_faults(cluster: Cluster, pod: Json, method: str) -> Iterator[str]:
    kind, owner = owner_of(pod)
    if kind in ("", "Job", "RayCluster"):
        yield "would lose its work"
    if any("resourceClaimName" in claim for claim in pod["spec"].get("resourceClaims", ())):
        yield "has a named claim"
    if any(key.endswith("use-gpuuuid") for key in notes(pod)):
        yield "is pinned to its card"
    if method == "surge":
        above = kind == "ReplicaSet" and owner_of(cluster.kinds[kind][owner])[1]
        rolls = above and cluster.kinds["Deployment"][above]["spec"]["strategy"]["type"]
        alone = any(each["accessModes"] == ["ReadWriteOnce"] for each in _volumes(cluster, pod))
        if rolls != "RollingUpdate" or alone:
            yield "cannot run beside its replacement"
        return
    labels = pod["metadata"].get("labels", {}).items()
    for budget in cluster.kinds["PodDisruptionBudget"].values():
        near = budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
        covers = near and budget["spec"]["selector"]["matchLabels"].items() <= labels
        if covers and not budget["status"]["disruptionsAllowed"]:
            yield "is evicted past its budget"


def _place_faults(cluster: Cluster, pod: Json, source: Node, target: Node) -> Iterator[str]:
    spec = pod["spec"]
    if not spec.get("nodeSelector", {}).items() <= target.labels.items():
        yield "goes against its node selector"
    tolerated = {toleration.get("key") for toleration in spec.get("tolerations", ())}
    if any(taint["key"] not in tolerated for taint in target.item["spec"].get("taints", ())):
        yield "goes against a taint"
    for volume in _volumes(cluster, pod):
        for term in volume.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ()):
            if any(target.labels[e["key"]] not in e["values"] for e in term["matchExpressions"]):
                yield "goes out of its volume's reach"
    if target.gpus and not target.in_use:
        yield "goes to an empty GPU node"
    if not cluster.uses_gpu(pod, source):
        return
    slices = [
        {key: text for key, text in node.labels.items() if SLICE_LABELS.fullmatch(key)}
        for node in (source, target)
    ]
    if target.way != source.way or (not source.cards and slices[0] != slices[1]):
        yield "goes to another kind of slice"
    asks = cluster.asks(pod, source.way)
    if any(ask.part for ask in asks) and target.card_size < source.card_size:
        yield "goes to a smaller card"


def _overflows(cluster: Cluster, node: Node, pods: list[Json]) -> bool:
    wanted = sum(map(requests, pods), Counter[str]())
    asks = [ask for pod in pods for ask in cluster.asks(pod, node.way)]
    if node.way == "kai" and asks and len(asks) == len(pods):
        # Whichever share comes last, KAI wants a slot beyond its own.
        wanted["pods"] += all(ask.part != 1 for ask in asks)
    by_count = (name for name in wanted if not node.cards or "/" not in name)
    if any(wanted[name] > node.free[name] for name in by_count):
        return True
    asks.sort(key=lambda ask: (-ask.part, -ask.memory, -ask.compute))
    return not packs(asks, list(node.cards.values()))


def score(items: list[Json], plan: Json) -> Score:
    cluster = Cluster(items)
    drains = [d for pool in plan["consolidations"] for d in (*pool["drains"], *pool["later"])]
    drained = Counter(drain["node"] for drain in drains)
    faults = [f"{name} is drained twice" for name, times in drained.items() if times > 1]
    arrivals: dict[str, list[Json]] = defaultdict(list)
    down = 0
    for drain in drains:
        source = cluster.nodes[drain["node"]]
        if drain["gpus"] != source.gpus:
            faults.append(f"{drain['node']} has {source.gpus} cards, not {drain['gpus']}")
        if sorted(move["pod"] for move in drain["moves"]) != sorted(source.pods):
            faults.append(f"the moves off {drain['node']} are not exactly its workload pods")
            continue
        for move in drain["moves"]:
            pod, target = source.pods[move["pod"]], cluster.nodes.get(move["to"])
            down += move["method"] == "evict" and cluster.replicas[owner_of(pod)] == 1
            found = list(_pod_faults(cluster, pod, move["method"]))
            if target is None or move["to"] in drained:
                found.append("goes to a drained or unknown node")
            else:
                found += _place_faults(cluster, pod, source, target)
                arrivals[move["to"]].append(pod)
            faults += [f"{move['pod']} {fault}" for fault in found]
    full = (
        name for name, pods in arrivals.items() if _overflows(cluster, cluster.nodes[name], pods)
    )
    faults += [f"{name} overflows" for name in full]
    gpus = sum(cluster.nodes[name].gpus for name in drained)
    return Score(len(drained), gpus, sum(len(d["moves"]) for d in drains), down, faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", type=Path)
    parser.add_argument("plan", type=Path, help="output of `fleetpack plan -o json`")
    arguments = parser.parse_args()
    items = json.loads(arguments.snapshot.read_text())["items"]
    result = score(items, json.loads(arguments.plan.read_text()))
    print(json.dumps(result._asdict()))
    sys.exit(1 if result.faults else 0)


if __name__ == "__main__":
    main()
