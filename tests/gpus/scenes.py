"""Nodes and pods of each way of sharing, as their plugins and schedulers write them."""

import json
from typing import get_args

from fleetpack.fleet.occupancy import occupancy_of
from fleetpack.model.rules import Sharing
from tests.support import scenes
from tests.support.objects import PROBE, merged, node, pod, snapshot

EVERY_WAY = frozenset(get_args(Sharing))
PROTECTED = {"annotations": {"fleetpack.dev/do-not-disrupt": "true"}}
GPU = "nvidia.com/gpu"
DRA = "resource.k8s.io/v1"
DRIVER = "gpu.nvidia.com"
FUSION = "tensor-fusion.ai/"


def plan(*documents, **options):
    return scenes.plan(*flat(documents), **{"sharing": EVERY_WAY} | options)


def flat(documents):
    return [one for each in documents for one in (each if isinstance(each, list) else [each])]


def occupancy(*documents, name="source"):
    return occupancy_of(snapshot(*flat(documents)), name)


def protected(documents):
    """It stays, so that only the other node's pods move."""
    first, *rest = flat([documents])
    return [merged(first, {"metadata": PROTECTED}), *rest]


def offering(name, resources, labels=None, annotations=None):
    sizes = {resource: str(count) for resource, count in resources.items()}
    status = {"allocatable": sizes, "capacity": sizes}
    metadata = {"annotations": annotations or {}}
    return node(name, 0, labels=labels, status=status, metadata=metadata)


def taking(name, on, *containers, **options):
    """Each container is given as its limits."""
    document = pod(name, on, **options)
    document["spec"]["containers"] = [
        {
            "name": f"c{index}",
            "image": "example/app:1",
            "resources": {"limits": {key: str(n) for key, n in limits.items()}},
            **PROBE,
        }
        for index, limits in enumerate(containers)
    ]
    return document


def nvidia(**labels):
    return {f"nvidia.com/{key.replace('_', '.', 1)}": str(value) for key, value in labels.items()}


def sliced(name, cards=4, replicas=5, strategy="time-slicing", resource=GPU, product="Tesla-T4"):
    labels = nvidia(gpu_count=cards, gpu_replicas=replicas, gpu_memory=15360)
    labels |= {f"{GPU}.product": product + "-SHARED" * (resource == GPU)}
    labels |= {f"{GPU}.sharing-strategy": strategy}
    return offering(name, {resource: cards * replicas}, labels)


def mig_single(name, instances=14, profile="1g.5gb", model="A100-SXM4-40GB"):
    labels = nvidia(gpu_count=instances, gpu_product=f"{model}-MIG-{profile}")
    return offering(name, {GPU: instances}, labels | nvidia(mig_strategy="single"))


def mig_mixed(name, cards=2, **profiles):
    """A profile is written like `p2g_10gb`."""
    sizes = {f"nvidia.com/mig-{key[1:].replace('_', '.')}": n for key, n in profiles.items()}
    labels = nvidia(gpu_count=cards, gpu_product="NVIDIA-A100-SXM4-40GB", mig_strategy="mixed")
    return offering(name, sizes, labels)


def amd(name, units=8, partition="spx_nps1", resource="amd.com/gpu"):
    labels = {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM", "amd.com/gpu.vram": "192G"}
    return offering(
        name, {resource: units}, labels | {"amd.com/compute-memory-partition": partition}
    )


def vgpu_node(way, name, cards=1, mib=16384, slots=10, model="NVIDIA-Tesla T4", healthy=True):
    """`way` is `hami`, `hami-json` or `volcano`."""
    ids, health = [f"GPU-{name}-{card}" for card in range(cards)], str(healthy).lower()
    if way == "volcano":
        text = "".join(f"{each},{slots},{mib},{model},{health},hami-core:" for each in ids)
        annotations = {"volcano.sh/node-vgpu-register": text}
        sizes = {"number": cards * slots, "memory": cards * mib, "cores": cards * 100}
        sizes = {f"volcano.sh/vgpu-{key}": size for key, size in sizes.items()}
        return offering(name, sizes, None, annotations)
    text = "".join(f"{each},{slots},{mib},100,{model},0,{health}:" for each in ids)
    if way == "hami-json":
        fields = {"count": slots, "devmem": mib, "devcore": 100, "type": model, "mode": "hami-core"}
        fields |= {"health": True} if healthy else {}
        text = json.dumps([{"id": each, **fields} for each in ids])
    return offering(name, {GPU: cards * slots}, None, {"hami.io/node-nvidia-register": text})


def vgpu_pod(way, name, on, mib, cores=0, cards=(0,), percent=None, **options):
    """With `percent`, it asks for that and has been given `mib`."""
    names = (GPU, f"{GPU}mem", f"{GPU}mem-percentage", f"{GPU}cores")
    key, end, scheduler = "hami.io/vgpu-devices-allocated", ";", "hami-scheduler"
    if way == "volcano":
        parts = ("number", "memory", "memory-percentage", "cores")
        names = tuple(f"volcano.sh/vgpu-{part}" for part in parts)
        key, end, scheduler = "volcano.sh/vgpu-ids-new", "", "volcano"
    sizes = (len(cards), 0 if percent else mib, percent, cores)
    limits = {resource: size for resource, size in zip(names, sizes, strict=True) if size}
    held = "".join(f"GPU-{on}-{card},NVIDIA,{mib},{cores}:" for card in cards) + end
    document = taking(name, on, limits, spec={"schedulerName": scheduler}, **options)
    return merged(document, {"metadata": {"annotations": {key: held}}}) if on else document


def _dra(kind, name, namespace=None, **content):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": DRA, "kind": kind, "metadata": metadata, **content}


def device(node_name, card, product="NVIDIA L40S", memory="48Gi", **fields):
    facts = {"type": "gpu", "uuid": f"GPU-{node_name}-{card}", "productName": product}
    attributes = {key: {"string": value} for key, value in facts.items()}
    capacity = {"memory": {"value": memory}}
    return merged({"name": f"gpu-{card}", "attributes": attributes, "capacity": capacity}, fields)


def resource_slice(node_name, devices, generation=1, count=1):
    pool = {"name": node_name, "generation": generation, "resourceSliceCount": count}
    spec = {"driver": DRIVER, "nodeName": node_name, "pool": pool, "devices": devices}
    return _dra("ResourceSlice", f"{node_name}-gpu-{generation}", spec=spec)


def dra_node(name, cards=4, **fields):
    devices = [device(name, card, **fields) for card in range(cards)]
    return [node(name, 0), resource_slice(name, devices)]


def device_class(**spec):
    rule = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
    return _dra("DeviceClass", DRIVER, spec={"selectors": [{"cel": {"expression": rule}}], **spec})


def wanting(count=1, selector=None, **request):
    exactly = {"deviceClassName": DRIVER, "allocationMode": "ExactCount", "count": count}
    if selector:
        exactly["selectors"] = [{"cel": {"expression": selector}}]
    return {"devices": {"requests": [{"name": "gpu", "exactly": exactly | request}]}}


def claim(name, on, cards, wanted, users=()):
    results = [
        {"request": "gpu", "driver": DRIVER, "pool": on, "device": f"gpu-{n}"} for n in cards
    ]
    reserved = [{"resource": "pods", "name": user, "uid": user} for user in users]
    status = {"allocation": {"devices": {"results": results}}, "reservedFor": reserved}
    return _dra("ResourceClaim", name, "team", spec=wanted, status=status)


def template(name, wanted):
    return _dra("ResourceClaimTemplate", name, "team", spec={"spec": wanted})


def dra_pod(name, on, cards=(0,), wanted=None):
    """With its template, and its claim if it has a node."""
    wanted = wanted or wanting(len(cards))
    document = pod(
        name, on, spec={"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]}
    )
    if not on:
        return [document, template(name, wanted)]
    made = [{"name": "gpu", "resourceClaimName": f"{name}-gpu"}]
    held = claim(f"{name}-gpu", on, cards, wanted, [name])
    held["metadata"]["ownerReferences"] = [{"kind": "Pod", "name": name, "controller": True}]
    return [
        merged(document, {"status": {"resourceClaimStatuses": made}}),
        template(name, wanted),
        held,
    ]


def fusion_node(name, *available, tflops=65, gib=16, **status):
    """A card for each pair of available TFLOPS and GiB."""
    cards = [
        {
            "apiVersion": "tensor-fusion.ai/v1",
            "kind": "GPU",
            "metadata": {"name": f"gpu-{name}-{index}", "labels": {FUSION + "managed-by": name}},
            "status": {
                "phase": "Running",
                "gpuModel": "Tesla T4",
                "capacity": {"tflops": str(tflops), "vram": f"{gib}Gi"},
                "available": {"tflops": str(free[0]), "vram": f"{free[1]}Gi"},
                **status,
            },
        }
        for index, free in enumerate(available)
    ]
    return [offering(name, {FUSION + "index_0": 36}), *cards]


def worker(name, on, tflops, gib, card=0, labels=None, **annotations):
    given = {"gpu_ids": on and f"gpu-{on}-{card}", "vram_request": f"{gib}Gi", **annotations}
    given |= {"tflops_request": tflops} if tflops else {}
    return taking(
        name,
        on,
        {FUSION + "index_0": 1},
        labels={FUSION + "component": "worker", **(labels or {})},
        annotations={FUSION + key.replace("_", "-"): str(n) for key, n in given.items() if n},
    )
