"""Build a 38-node GPU cluster with pods as their Helm charts render them, the morning after a peak.

    python -m benchmarks.make_cluster OUT --seed 1 --option whole-gpu-nodes=true

Writes OUT/snapshot.json, and OUT/manifests/policies.yaml with one policy a pool and each option as
a fleetpack.dev/ annotation. No node is arranged by hand: workloads are drawn from the catalogue and
packed until each pool is full, and then about half of the GPU pods go.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import catalogue
from benchmarks.catalogue import CHARTS, POOLS, SLICES, Json
from benchmarks.cluster_objects import (
    DRA,
    DRIVER,
    GPU,
    MIG_SLICE,
    ONE_GPU,
    POOL_LABEL,
    Objects,
    annotate,
    card_id,
    container,
    mount,
    selector,
)

ZONES = ("eu-west-1a", "eu-west-1b", "eu-west-1c")
RESERVATIONS = "kai-resource-reservation"
GPU_TOLERATION = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
PEAK_LOAD = 0.97
STAY = 0.45  # the chance that a pod of the peak is still there


@dataclass
class Machine:
    name: str
    zone: str
    used: list[float]  # of each card, or of each slice
    cpu: int
    gib: int


@dataclass
class Workload:
    name: str
    pool: str
    chart: str
    namespace: str
    size: float
    peak: int
    seats: list[tuple[Machine, int]] = field(default_factory=list)  # with the first card


class Builder(Objects):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.machines: dict[str, list[Machine]] = defaultdict(list)
        self._serial = 0
        self._card_groups: dict[tuple[str, int], str] = {}

    def add_foundations(self) -> None:
        for name in catalogue.NAMESPACES:
            labels = {"istio-injection": "enabled"} if name in catalogue.MESHED else None
            self.add("v1", "Namespace", name, labels=labels)
        for number, (pool_name, pool) in enumerate(POOLS.items()):
            for index in range(pool.nodes):
                name = f"ip-10-{number}-{index % 3 * 32}-{10 + index}.eu-west-1.compute.internal"
                zone = ZONES[0 if pool.cards == 8 else index % 3]
                self.node(name, zone, pool_name, pool)
                used = [0.0] * (pool.cards * SLICES.get(pool.sharing, 1))
                self.machines[pool_name].append(
                    Machine(name, zone, used, pool.cpu - 2, pool.gib - 4)
                )
        rule = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
        self.add(DRA, "DeviceClass", DRIVER, spec={"selectors": [{"cel": {"expression": rule}}]})
        self.add(DRA, "ResourceClaimTemplate", "single-gpu", "llm", spec={"spec": ONE_GPU})

    def add_daemons(self) -> None:
        everywhere = [machine for pool in self.machines.values() for machine in pool]
        with_gpus = [machine for machine in everywhere if machine.used]
        for namespace, name, cpu, volumes in catalogue.DAEMONS:
            template = _template(name, container("main", f"registry.example/{name}:1", cpu))
            spec, gpu_only = template["spec"], namespace == "gpu-operator"
            spec |= {"volumes": volumes, "priorityClassName": "system-node-critical"}
            spec["tolerations"] = [GPU_TOLERATION if gpu_only else {"operator": "Exists"}]
            if gpu_only:
                spec["nodeSelector"] = {"nvidia.com/gpu.present": "true"}
            spec = {"selector": selector(name), "template": template}
            owner = self.add("apps/v1", "DaemonSet", name, namespace, spec=spec)
            for machine in with_gpus if gpu_only else everywhere:
                self.pod(f"{name}-{self.tag()}", namespace, template, machine.name, owner)
        owner = self.add("nvidia.com/v1", "ClusterPolicy", "cluster-policy")
        name = "nvidia-cuda-validator"
        template = _template(name, container("validator", "nvcr.io/nvidia/gpu-operator:v25.3.0"))
        template["spec"] |= {"restartPolicy": "OnFailure", "tolerations": [GPU_TOLERATION]}
        for machine in with_gpus:
            pod = self.pod(f"{name}-{self.tag()}", "gpu-operator", template, machine.name, owner)
            unready = [{"type": "Ready", "status": "False"}]
            pod["status"] |= {"phase": "Succeeded", "conditions": unready}

    def add_addons(self) -> None:
        untainted = self.machines["system"] + self.machines["a10g-dev"]
        for namespace, name, replicas, volumes, has_budget in catalogue.ADDONS:
            template = _template(name, container("main", f"registry.example/{name}:1", "100m"))
            spec = template["spec"]
            spec["volumes"] = volumes
            if namespace == "kube-system":
                spec["priorityClassName"] = "system-cluster-critical"
                spec["tolerations"] = [{"key": "CriticalAddonsOnly", "operator": "Exists"}]
            owner = self.deployment(name, namespace, template, replicas)
            for machine in self.random.sample(untainted, replicas):
                pod_name = f"{owner['metadata']['name']}-{self.tag()}"
                self.pod(pod_name, namespace, template, machine.name, owner)
            if has_budget:
                self.budget(name, namespace, replicas, maxUnavailable=1)

    def add_workloads(self, pool: str) -> None:
        chosen = self._draw(pool)
        arrivals = [workload for workload in chosen for _ in range(workload.peak)]
        self.random.shuffle(arrivals)
        for workload in arrivals:
            self._seat(workload)
        for workload in chosen:
            seats = [seat for seat in workload.seats if self.random.random() < STAY]
            lasting = CHARTS[workload.chart].owner not in ("", "Job")
            if not seats and lasting and self.random.random() < 0.5:
                seats = workload.seats[:1]
            workload.seats = seats
            if seats:
                self._add_workload(workload)

    def _draw(self, pool: str) -> list[Workload]:
        mix, chosen = catalogue.MIX[pool], []
        room = sum(len(machine.used) for machine in self.machines[pool]) * PEAK_LOAD
        for _ in range(80):
            (demand,) = self.random.choices(mix, [demand.weight for demand in mix])
            size, peak = self.random.choice(demand.sizes), self.random.choice(demand.replicas)
            self._serial += 1
            stem = "jupyter-user" if demand.chart == "notebook" else demand.chart
            if size * peak <= room:
                room -= size * peak
                name = f"{stem}-{self._serial}"
                chosen.append(Workload(name, pool, demand.chart, demand.namespace, size, peak))
        return chosen

    def _seat(self, workload: Workload) -> None:
        """Place one replica on the fullest node and cards that have room, as KAI does."""
        chart = CHARTS[workload.chart]
        piece, count = min(workload.size, 1), max(1, int(workload.size))
        for machine in sorted(self.machines[workload.pool], key=lambda each: -sum(each.used)):
            fullest = sorted(enumerate(machine.used), key=lambda card: -card[1])
            cards = [card for card, used in fullest if used + piece <= 1][:count]
            if machine.cpu >= chart.cpu and machine.gib >= chart.gib and len(cards) == count:
                for card in cards:
                    machine.used[card] += piece
                machine.cpu -= chart.cpu
                machine.gib -= chart.gib
                workload.seats.append((machine, cards[0]))
                return

    def _add_workload(self, workload: Workload) -> None:
        name, namespace, kind = workload.name, workload.namespace, CHARTS[workload.chart].owner
        template = _gpu_template(workload)
        _mount_volumes(template["spec"], self._volumes(workload))
        owner = self._owner(workload, template)
        for index, (machine, card) in enumerate(workload.seats):
            pod_name = name
            if owner:
                suffix = index if kind == "StatefulSet" else self.tag()
                pod_name = f"{owner['metadata']['name']}-{suffix}"
            pod = self.pod(pod_name, namespace, template, machine.name, owner)
            if kind == "StatefulSet":
                self.volume(namespace, f"model-store-{pod_name}", machine.zone)
                pod["spec"]["volumes"].append(mount("model-store", f"model-store-{pod_name}"))
                pod["spec"] |= {"hostname": pod_name, "subdomain": name}
                pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = pod_name
            self._give_card(workload, pod, card, first=index == 0)
        if kind == "Deployment":
            self._add_guards(workload)

    def _volumes(self, workload: Workload) -> list[Json]:
        chart, volumes = CHARTS[workload.chart], []
        for volume in chart.volumes:
            if isinstance(volume, dict):
                volumes.append(volume)
            elif volume == "efs":
                self.volume(workload.namespace, "shared-models")
                volumes.append(mount("models", "shared-models"))
            elif chart.owner != "StatefulSet":
                self.volume(workload.namespace, f"claim-{workload.name}", workload.seats[0][0].zone)
                volumes.append(mount("data", f"claim-{workload.name}"))
        return volumes + catalogue.MESH_VOLUMES * (workload.namespace in catalogue.MESHED)

    def _owner(self, workload: Workload, template: Json) -> Json | None:
        name, namespace, chart = workload.name, workload.namespace, CHARTS[workload.chart]
        replicas = len(workload.seats)
        if chart.owner == "Deployment":
            return self.deployment(name, namespace, template, replicas, "ebs" in chart.volumes)
        if chart.owner == "RayCluster":
            return self.add("ray.io/v1", chart.owner, name, namespace)
        spec: Json = {"selector": selector(name), "template": deepcopy(template)}
        if chart.owner == "Job":
            spec["manualSelector"] = True
            return self.add("batch/v1", chart.owner, name, namespace, spec=spec)
        if chart.owner == "StatefulSet":
            disk = {"accessModes": ["ReadWriteOnce"], "storageClassName": "gp3"}
            claim = {**disk, "resources": {"requests": {"storage": "100Gi"}}}
            spec["volumeClaimTemplates"] = [{"metadata": {"name": "model-store"}, "spec": claim}]
            spec["updateStrategy"] = {"type": "OnDelete"}
            spec |= {"replicas": replicas, "serviceName": name}
            return self.add("apps/v1", chart.owner, name, namespace, spec=spec)
        return None

    def _give_card(self, workload: Workload, pod: Json, card: int, *, first: bool) -> None:
        pool, node = POOLS[workload.pool], pod["spec"]["nodeName"]
        if pool.sharing == "hami":
            size = f"{int(pool.card_mib * workload.size)},{int(100 * workload.size)}"
            held = f"{card_id(node, card)},NVIDIA,{size}:;"
            annotate(pod, {"hami.io/vgpu-node": node, "hami.io/bind-phase": "success"})
            annotate(pod, {"hami.io/vgpu-devices-allocated": held})
        elif pool.sharing == "dra":
            self.device_claim(pod, card)
        elif pool.sharing == "kai":
            # KAI makes a group for each pod of a Deployment, and one gang of a RayCluster.
            gang = CHARTS[workload.chart].owner == "RayCluster"
            group = f"pg-{workload.name if gang else pod['metadata']['name']}"
            annotate(pod, {"pod-group-name": group})
            if first or not gang:
                spec = {"minMember": 2 if gang else 1, "queue": workload.namespace}
                api = "scheduling.run.ai/v2alpha2"
                self.add(api, "PodGroup", group, workload.namespace, spec=spec)
            if workload.size < 1:
                pod["metadata"]["labels"]["runai-gpu-group"] = self._reserve(node, card)

    def _reserve(self, node: str, card: int) -> str:
        if (node, card) not in self._card_groups:
            group = self._card_groups[node, card] = self.uid()
            hold = container("hold", "kai/resourcereservation:v0.9", "", 0, **{GPU: "1"})
            template = _template(RESERVATIONS, hold)
            template["metadata"]["labels"]["runai-gpu-group"] = group
            annotate(template, {"karpenter.sh/do-not-disrupt": "true"})
            name = f"gpu-reservation-{node.partition('.')[0]}-{self.tag()}"
            self.pod(name, RESERVATIONS, template, node, None)
        return self._card_groups[node, card]

    def _add_guards(self, workload: Workload) -> None:
        name, namespace, replicas = workload.name, workload.namespace, len(workload.seats)
        dice = self.random.random()
        if replicas > 1 and dice < 0.5:
            self.budget(name, namespace, replicas, maxUnavailable=1)
        elif replicas == 1 and dice < 0.1:
            self.budget(name, namespace, 1, minAvailable=1)
        if workload.peak > 1:
            target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
            spec = {"minReplicas": 1, "maxReplicas": workload.peak, "scaleTargetRef": target}
            self.add("autoscaling/v2", "HorizontalPodAutoscaler", name, namespace, spec=spec)


def _template(app: str, main: Json) -> Json:
    return {"metadata": {"labels": {"app": app}}, "spec": {"containers": [main]}}


def _devices(workload: Workload) -> dict[str, str]:
    pool, size = POOLS[workload.pool], workload.size
    if pool.sharing == "mig":
        return {MIG_SLICE: "1"}
    if pool.sharing == "hami":
        mib, cores = int(pool.card_mib * size), int(100 * size)
        return {GPU: "1", "nvidia.com/gpumem": str(mib), "nvidia.com/gpucores": str(cores)}
    return {} if pool.sharing == "dra" or size < 1 else {GPU: str(size)}


def _gpu_template(workload: Workload) -> Json:
    chart, sharing = CHARTS[workload.chart], POOLS[workload.pool].sharing
    main = container("main", chart.image, chart.cpu, chart.gib, **_devices(workload))
    template = _template(workload.name, main)
    metadata, spec = template["metadata"], template["spec"]
    metadata["annotations"] = {}
    spec |= {"nodeSelector": {POOL_LABEL: workload.pool}, "tolerations": [GPU_TOLERATION]}
    if sharing in ("kai", "hami"):
        spec["schedulerName"] = f"{sharing}-scheduler"
    if sharing == "kai":
        metadata["labels"]["kai.scheduler/queue"] = workload.namespace
        if workload.size < 1:
            metadata["annotations"]["gpu-fraction"] = str(workload.size)
    if sharing == "dra":
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "single-gpu"}]
        main["resources"]["claims"] = [{"name": "gpu"}]
    if workload.chart == "kserve":
        image = "kserve/storage-initializer:v0.15.2"
        spec["initContainers"] = [container("storage-initializer", image, "100m")]
    if workload.namespace in catalogue.MESHED:
        proxy = container("istio-proxy", "istio/proxyv2:1.27.1", "100m")
        spec.setdefault("initContainers", []).append(proxy | {"restartPolicy": "Always"})
    if chart.owner == "Job":
        spec["restartPolicy"] = "Never"
    elif chart.owner:
        main["readinessProbe"] = {"tcpSocket": {"port": 8000}}
    if not chart.owner:
        spec["restartPolicy"] = "OnFailure"
        metadata["labels"]["component"] = "singleuser-server"
    return template


def _mount_volumes(spec: Json, volumes: list[Json]) -> None:
    """Give the pod these volumes. KServe's init container fills the one that its server reads."""
    names = [volume["name"] for volume in volumes if volume not in catalogue.MESH_VOLUMES]
    mounts = [{"name": name, "mountPath": catalogue.PATHS.get(name, f"/{name}")} for name in names]
    for init in spec.get("initContainers", ()):
        if init["name"] == "storage-initializer":
            init["volumeMounts"] = mounts
            mounts = [each | {"readOnly": True} for each in mounts]
    spec["volumes"], spec["containers"][0]["volumeMounts"] = volumes, mounts


def build(seed: int = 1) -> list[Json]:
    builder = Builder(seed)
    builder.add_foundations()
    builder.add_daemons()
    builder.add_addons()
    for pool in catalogue.MIX:
        builder.add_workloads(pool)
    return builder.items


def policy(pool: str, options: Mapping[str, str]) -> Json:
    annotations = {f"fleetpack.dev/{key}": value for key, value in options.items()}
    return {
        "apiVersion": "rightsizing.kubex.ai/v1alpha1",
        "kind": "GpuConsolidationPolicy",
        "metadata": {"name": pool, "annotations": annotations},
        "spec": {
            "experimental": {"gpuKaiContract": "v1alpha1-2026-07"},
            "nodeSelector": {"matchLabels": {POOL_LABEL: pool}},
        },
    }


def write(folder: Path, items: list[Json], options: Mapping[str, str]) -> None:
    (folder / "manifests").mkdir(parents=True, exist_ok=True)
    listing = {"apiVersion": "v1", "kind": "List", "items": items}
    (folder / "snapshot.json").write_text(json.dumps(listing))
    policies = (json.dumps(policy(pool, options), indent=1) for pool in catalogue.MIX)
    (folder / "manifests" / "policies.yaml").write_text("\n---\n".join(policies))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--option", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    options = dict(option.partition("=")[::2] for option in arguments.option)
    write(arguments.out, build(arguments.seed), options)


if __name__ == "__main__":
    main()
