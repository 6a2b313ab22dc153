"""Writes the Kubernetes objects of make_cluster's cluster, with seeded names and uids."""

import random
import uuid
from copy import deepcopy
from typing import Any

from benchmarks.catalogue import SLICES, Json, Pool

CREATED = "2026-12-24T08:00:00Z"
POOL_LABEL = "karpenter.sh/nodepool"
ZONE_LABEL = "topology.kubernetes.io/zone"
GPU = "nvidia.com/gpu"
MIG_SLICE = "nvidia.com/mig-2g.10gb"
DRA = "resource.k8s.io/v1"
DRIVER = "gpu.nvidia.com"
_ONE = {"deviceClassName": DRIVER, "allocationMode": "ExactCount", "count": 1}
ONE_GPU = {"devices": {"requests": [{"name": "gpu", "exactly": _ONE}]}}
_HAMI_SPLIT = 10


def card_id(node: str, card: int) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{node}/{card}')}"


def container(name: str, image: str, cpu: int | str = "", gib: int = 0, **devices: str) -> Json:
    sizes = {"cpu": cpu and str(cpu), "memory": gib and f"{gib}Gi"}
    requests = {key: size for key, size in sizes.items() if size} | devices
    return {"name": name, "image": image, "resources": {"requests": requests, "limits": devices}}


def mount(name: str, claim: str) -> Json:
    return {"name": name, "persistentVolumeClaim": {"claimName": claim}}


def selector(app: str) -> Json:
    return {"matchLabels": {"app": app}}


def own(item: Json, owner: Json) -> None:
    names = {key: owner["metadata"][key] for key in ("name", "uid")}
    kind = {key: owner[key] for key in ("apiVersion", "kind")}
    item["metadata"]["ownerReferences"] = [kind | names | {"controller": True}]


def annotate(item: Json, annotations: dict[str, str]) -> None:
    item["metadata"].setdefault("annotations", {}).update(annotations)


class Objects:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.items: list[Json] = []
        self._claims: set[tuple[str, str]] = set()

    def uid(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def tag(self, length: int = 5) -> str:
        return "".join(self.random.choice("bcdfghjklmnpqrstvwxz2456789") for _ in range(length))

    def add(
        self,
        api: str,
        kind: str,
        name: str,
        namespace: str = "",
        labels: dict[str, str] | None = None,
        annotations: dict[str, str] | None = None,
        **content: Any,
    ) -> Json:
        optional = {"namespace": namespace, "labels": labels, "annotations": annotations}
        metadata: Json = {"name": name, "uid": self.uid(), "creationTimestamp": CREATED}
        metadata |= {key: value for key, value in optional.items() if value}
        self.items.append({"apiVersion": api, "kind": kind, "metadata": metadata, **content})
        return self.items[-1]

    def pod(self, name: str, namespace: str, template: Json, node: str, owner: Json | None) -> Json:
        metadata, spec = deepcopy(template["metadata"]), deepcopy(template["spec"])
        ready = [{"type": "Ready", "status": "True"}]
        status = {"phase": "Running", "startTime": CREATED, "conditions": ready}
        spec["nodeName"] = node
        pod = self.add("v1", "Pod", name, namespace, **metadata, spec=spec, status=status)
        if owner:
            own(pod, owner)
        return pod

    def volume(self, namespace: str, claim: str, zone: str = "") -> None:
        """Add a claim and its volume: a disk in the zone, or else a file system for all nodes."""
        if (namespace, claim) in self._claims:
            return
        self._claims.add((namespace, claim))
        name, size, bound = f"pvc-{self.uid()}", {"storage": "100Gi"}, {"phase": "Bound"}
        common = {
            "accessModes": ["ReadWriteOnce" if zone else "ReadWriteMany"],
            "storageClassName": "gp3" if zone else "efs",
        }
        driver = f"{'ebs' if zone else 'efs'}.csi.aws.com"
        spec: Json = common | {
            "capacity": size,
            "claimRef": {"namespace": namespace, "name": claim},
            "csi": {"driver": driver, "volumeHandle": f"vol-{self.tag(12)}"},
        }
        if zone:
            term = {"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": [zone]}]}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        self.add("v1", "PersistentVolume", name, spec=spec, status=bound)
        spec = common | {"volumeName": name, "resources": {"requests": size}}
        self.add("v1", "PersistentVolumeClaim", claim, namespace, spec=spec, status=bound)

    def deployment(
        self, name: str, namespace: str, template: Json, replicas: int, recreate: bool = False
    ) -> Json:
        """Add a Deployment, label the template with its revision, and return its ReplicaSet."""
        revision = self.tag(10)
        pace = {"maxSurge": "25%", "maxUnavailable": "25%"}
        rolling = {"type": "RollingUpdate", "rollingUpdate": pace}
        strategy = {"type": "Recreate"} if recreate else rolling
        spec = {"replicas": replicas, "selector": selector(name), "template": deepcopy(template)}
        owner = self.add("apps/v1", "Deployment", name, namespace, spec=spec)
        spec["strategy"] = strategy
        labels = template["metadata"]["labels"]
        labels["pod-template-hash"] = revision
        chosen = {"matchLabels": {"app": name, "pod-template-hash": revision}}
        spec = {"replicas": replicas, "selector": chosen, "template": deepcopy(template)}
        replica_set = self.add(
            "apps/v1", "ReplicaSet", f"{name}-{revision}", namespace, dict(labels), spec=spec
        )
        own(replica_set, owner)
        return replica_set

    def budget(self, name: str, namespace: str, pods: int, **rule: int) -> None:
        wanted = rule.get("minAvailable", pods - 1)
        status = {
            "currentHealthy": pods,
            "desiredHealthy": wanted,
            "expectedPods": pods,
            "disruptionsAllowed": max(0, pods - wanted),
        }
        spec = {"selector": selector(name), **rule}
        self.add("policy/v1", "PodDisruptionBudget", name, namespace, spec=spec, status=status)

    def node(self, name: str, zone: str, pool_name: str, pool: Pool) -> None:
        labels = {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            ZONE_LABEL: zone,
            "node.kubernetes.io/instance-type": pool.instance_type,
            POOL_LABEL: pool_name,
            "karpenter.sh/capacity-type": "on-demand",
        }
        size = {"cpu": str(pool.cpu), "memory": f"{pool.gib}Gi", "pods": "110"}
        size["ephemeral-storage"] = "500Gi"
        annotations = {}
        if pool.cards:
            labels |= _gpu_labels(pool)
            size |= _gpu_resources(pool)
        if pool.sharing == "hami":
            card = f"{_HAMI_SPLIT},{pool.card_mib},100,NVIDIA-{pool.product},0,true"
            cards = (f"{card_id(name, index)},{card}:" for index in range(pool.cards))
            annotations["hami.io/node-nvidia-register"] = "".join(cards)
        if pool.sharing == "dra":
            self._resource_slice(name, pool)
        spec: Json = {"providerID": f"aws:///{zone}/i-{self.tag(12)}"}
        if pool.tainted:
            spec["taints"] = [{"key": GPU, "value": "true", "effect": "NoSchedule"}]
        ready = [{"type": "Ready", "status": "True"}]
        status = {"capacity": size, "allocatable": size, "conditions": ready}
        self.add("v1", "Node", name, "", labels, annotations, spec=spec, status=status)

    def _resource_slice(self, node: str, pool: Pool) -> None:
        product = pool.product.replace("-", " ")
        devices = [
            {
                "name": f"gpu-{card}",
                "capacity": {"memory": {"value": f"{pool.card_mib}Mi"}},
                "attributes": {
                    "type": {"string": "gpu"},
                    "uuid": {"string": card_id(node, card)},
                    "productName": {"string": product},
                },
            }
            for card in range(pool.cards)
        ]
        whole = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": node, "devices": devices, "pool": whole}
        self.add(DRA, "ResourceSlice", f"{node}-gpu", spec=spec)

    def device_claim(self, pod: Json, card: int) -> None:
        metadata, node = pod["metadata"], pod["spec"]["nodeName"]
        here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        result = {"request": "gpu", "driver": DRIVER, "pool": node, "device": f"gpu-{card}"}
        status = {
            "allocation": {
                "devices": {"results": [result]},
                "nodeSelector": {"nodeSelectorTerms": [here]},
            },
            "reservedFor": [{"resource": "pods", "name": metadata["name"], "uid": metadata["uid"]}],
        }
        name = f"{metadata['name']}-gpu"
        claim = self.add(
            DRA, "ResourceClaim", name, metadata["namespace"], spec=ONE_GPU, status=status
        )
        annotate(claim, {"resource.kubernetes.io/pod-claim-name": "gpu"})
        own(claim, pod)
        pod["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": name}]


def _gpu_labels(pool: Pool) -> dict[str, str]:
    capable = pool.cards == 8
    labels = {
        "gpu.present": "true",
        "gpu.product": pool.product,
        "gpu.count": str(pool.cards),
        "gpu.memory": str(pool.card_mib),
        "gpu.replicas": "1",
        "gpu.sharing-strategy": "none",
        "mig.strategy": "single",
        "mig.capable": str(capable).lower(),
        "mps.capable": "false",
    }
    if capable:
        labels["mig.config"] = "all-disabled"
    if pool.sharing == "time-slicing":
        labels["gpu.replicas"] = str(SLICES[pool.sharing])
        labels |= {"gpu.sharing-strategy": "time-slicing", "gpu.product": f"{pool.product}-SHARED"}
    if pool.sharing == "mig":
        labels["mig-2g.10gb.count"] = str(pool.cards * SLICES[pool.sharing])
        labels |= {"mig.strategy": "mixed", "mig.config": "all-2g.10gb"}
    named = {f"nvidia.com/{key}": value for key, value in labels.items()}
    return named | {"gpu": "on"} if pool.sharing == "hami" else named


def _gpu_resources(pool: Pool) -> dict[str, str]:
    units = str(pool.cards * (SLICES | {"hami": _HAMI_SPLIT}).get(pool.sharing, 1))
    if pool.sharing == "mig":
        return {GPU: "0", MIG_SLICE: units}
    return {} if pool.sharing == "dra" else {GPU: units}
