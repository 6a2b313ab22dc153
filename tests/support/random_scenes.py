"""Seeded nodes and pod specs that use every scheduling constraint, all valid for an API server."""

from tests.support.objects import merged, node
from tests.support.scenes import HOST, REQUIRED, ZONE, mounts, nodes_with, volume

APPS = ("web", "db", "cache", "queue")
NAMESPACES = {"red": {"tier": "gold"}, "blue": {}}
ZONES = ("east", "west", "north")
NIC = "example.com/nic"


def random_node(rng, name):
    labels = {"rank": str(rng.randint(1, 9)), "disk": rng.choice(["ssd", "ssd", "hdd"])}
    if rng.random() < 0.85:
        labels[ZONE] = rng.choice(ZONES)
    spec = {"unschedulable": rng.random() < 0.1}
    if rng.random() < 0.3:
        effect = rng.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
        spec["taints"] = [{"key": "team", "value": rng.choice("ab"), "effect": effect}]
    size = {"pods": str(rng.choice([5, 12, 30])), NIC: str(rng.randint(0, 2))}
    return node(
        name,
        rng.choice([0, 2, 4]),
        cpu=rng.choice(["3", "6", "12"]),
        memory=rng.choice(["3Gi", "8Gi"]),
        labels=labels,
        spec=spec,
        status={"allocatable": size, "capacity": size},
    )


def zonal_volumes():
    """Yield, for each namespace and zone, a volume in that zone and the claim bound to it."""
    for namespace in NAMESPACES:
        for zone in ZONES:
            name, size = f"{namespace}-{zone}", {"storage": "1Gi"}
            disk, claim = volume(
                name,
                namespace,
                capacity=size,
                accessModes=["ReadWriteMany"],
                nfs={"server": "storage.invalid", "path": "/"},
                nodeAffinity={"required": nodes_with(ZONE, zone)},
            )
            claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
            claim["spec"] |= {"accessModes": ["ReadWriteMany"], "resources": {"requests": size}}
            yield from (disk, claim)


def random_pod(rng, name):
    namespace = rng.choice([*NAMESPACES, "red"])
    labels = {"app": rng.choice(APPS), "release": rng.choice("12")}
    spec = _containers(rng)
    for chance, constraint in (
        (0.25, _node_constraint),
        (0.5, _toleration),
        (0.4, _pod_affinity),
        (0.35, _spread),
    ):
        if rng.random() < chance:
            spec = merged(spec, constraint(rng, labels["app"]))
    if rng.random() < 0.1:
        spec |= mounts(f"{namespace}-{rng.choice(ZONES)}")
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _container(rng, name, scale=1):
    requests = {"cpu": f"{scale * rng.choice([0, 100, 250, 700])}m"}
    requests["memory"] = f"{scale * rng.choice([0, 64, 200, 500])}Mi"
    return {"name": name, "image": "example/app:1", "resources": {"requests": requests}}


def _containers(rng):
    main = _container(rng, "main")
    if rng.random() < 0.25:
        main["resources"]["limits"] = {rng.choice(["nvidia.com/gpu", NIC]): rng.choice("112")}
    if rng.random() < 0.25:
        port = {"containerPort": 80, "hostPort": 80, "protocol": rng.choice(["TCP", "TCP", "UDP"])}
        main["ports"] = [port | rng.choice([{}, {"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.2"}])]
    spec = {"containers": [main], "initContainers": []}
    for index in range(rng.choice([0, 0, 1, 3])):
        sidecar = rng.random() < 0.5
        init = _container(rng, f"init-{index}", 1 if sidecar else 3)
        spec["initContainers"].append(init | ({"restartPolicy": "Always"} if sidecar else {}))
    if not spec["initContainers"] and rng.random() < 0.15:
        spec["resources"] = {"requests": {"cpu": rng.choice(["800m", "2"]), "memory": "1Gi"}}
    if rng.random() < 0.15:
        spec["runtimeClassName"] = "heavy"
    return spec


def _node_constraint(rng, _app):
    terms = [
        nodes_with(ZONE, *rng.sample(ZONES, 2), operator=rng.choice(["In", "NotIn"])),
        nodes_with(ZONE, operator=rng.choice(["Exists", "DoesNotExist"])),
        nodes_with("rank", str(rng.randint(2, 8)), operator=rng.choice(["Gt", "Lt"])),
    ]
    terms = [selector["nodeSelectorTerms"][0] for selector in terms]
    terms.append({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n1"]}]})
    required = {"nodeSelectorTerms": rng.sample(terms, rng.randint(1, 2))}
    by_affinity = {"affinity": {"nodeAffinity": {REQUIRED: required}}}
    return rng.choice([by_affinity, by_affinity, {"nodeSelector": {"disk": "ssd"}}])


def _toleration(rng, _app):
    options = [
        {"key": "team", "operator": "Exists"},
        {"key": "team", "value": rng.choice("ab")},
        {"key": "team", "operator": "Exists", "effect": "NoSchedule"},
        {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
    ]
    return {"tolerations": rng.sample(options, rng.randint(1, 2))}


def _selector(rng, app):
    expression = {"key": "app", "operator": "In", "values": rng.sample(APPS, 2)}
    own, other = {"matchLabels": {"app": app}}, {"matchLabels": {"app": rng.choice(APPS)}}
    return rng.choice([own, own, other, {"matchExpressions": [expression]}])


def _pod_affinity(rng, app):
    def term():
        scope = [{}, {}, {"namespaces": ["blue"]}, {"namespaceSelector": {}}]
        scope.append({"namespaceSelector": {"matchLabels": {"tier": "gold"}}})
        keys = [{}, {}, {"matchLabelKeys": ["release"]}, {"mismatchLabelKeys": ["release"]}]
        base = {"topologyKey": rng.choice([HOST, HOST, ZONE]), "labelSelector": _selector(rng, app)}
        return base | rng.choice(scope) | rng.choice(keys)

    kind = rng.choice(["podAffinity", "podAntiAffinity"])
    return {"affinity": {kind: {REQUIRED: [term() for _ in range(rng.choice([1, 1, 2]))]}}}


def _spread(rng, app):
    def constraint(key):
        hard = {"whenUnsatisfiable": "DoNotSchedule"}
        variants = [hard, hard, hard | {"minDomains": 4}, {"whenUnsatisfiable": "ScheduleAnyway"}]
        return {
            "topologyKey": key,
            "maxSkew": rng.choice([1, 1, 2]),
            "labelSelector": _selector(rng, app) if rng.random() < 0.9 else {},
            "nodeAffinityPolicy": rng.choice(["Honor", "Ignore"]),
            "nodeTaintsPolicy": rng.choice(["Honor", "Ignore"]),
            **rng.choice(variants),
            **rng.choice([{}, {}, {"matchLabelKeys": ["release"]}]),
        }

    keys = rng.sample([HOST, ZONE], rng.choice([1, 1, 2]))
    return {"topologySpreadConstraints": [constraint(key) for key in keys]}
