"""Where we say that a claim or a slice fits, the real kube-scheduler binds its pod.

We don't run CEL, so we may refuse a DRA node that would do. That never happens between equal cards.
"""

import random
from collections import Counter

from fleetpack.sandbox.waiting import wait_until
from tests.gpus.scenes import (
    DRIVER,
    device,
    device_class,
    plan,
    protected,
    resource_slice,
    taking,
    template,
    wanting,
)
from tests.gpus.test_counted import KINDS
from tests.support.objects import node, pod
from tests.support.scenes import HOST

L40S = {"product": "NVIDIA L40S", "memory": "48Gi"}
CARDS = {
    "source": [L40S] * 12,
    "equal": [L40S] * 4,
    "equal-too": [L40S] * 5,
    "other": [{"product": "NVIDIA A40", "memory": "48Gi"}] * 4,
    "larger": [{"product": "NVIDIA H100", "memory": "80Gi"}] * 4,
    "smaller": [{"product": "NVIDIA L4", "memory": "24Gi"}] * 4,
}
CLAIMS = {
    "one": wanting(),
    "two": wanting(2),
    "named": wanting(1, f"device.attributes['{DRIVER}'].productName.lowerAscii().matches('l40s')"),
    "roomy": wanting(2, f"device.capacity['{DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0"),
}


def schedule(api, name, claim, on):
    """Whether the scheduler binds a new pod with that template's claim to the node."""
    entry = {"name": "gpu", "resourceClaimTemplateName": claim}
    spec = {"resourceClaims": [entry], "nodeSelector": {HOST: on}}
    return is_bound(api, pod(name, owner=None, spec=spec), "cannot allocate all claims")


def is_bound(api, document, refusal):
    name = api.create(document)["metadata"]["name"]

    def verdict():
        found = api.get("Pod", name, "team")
        if found["spec"].get("nodeName"):
            return "bound"
        messages = (each.get("message", "") for each in found["status"].get("conditions", ()))
        return "refused" if any(refusal in text for text in messages) else None

    bound = wait_until(verdict, f"a verdict on {name}") == "bound"
    if not bound:
        api.delete("Pod", name, "team", grace=0)
    return bound


def we_would_move(api, mover, target):
    nodes = [api.get("Node", "source"), *protected(api.get("Node", target))]
    pods = [
        each
        for each in api.list("Pod", "team")
        if each["metadata"]["name"] == mover or each["spec"].get("nodeName") == target
    ]
    for each in pods:
        del each["spec"]["nodeSelector"]
        each["metadata"]["ownerReferences"] = pod(each["metadata"]["name"])["metadata"][
            "ownerReferences"
        ]
        each["status"] |= pod("running", "source")["status"]
    kinds = ("ResourceSlice", "DeviceClass", "ResourceClaim", "ResourceClaimTemplate")
    return bool(plan(*nodes, *pods, *(api.list(kind) for kind in kinds)).drains)


def test_a_claim_fits_where_kube_scheduler_allocates_it(sandbox):
    api, verdicts = sandbox.api, Counter()
    sandbox.fleet.add_namespace("team")
    api.create(device_class())
    for name, wanted in CLAIMS.items():
        api.create(template(name, wanted))
    for name, cards in CARDS.items():
        api.create(resource_slice(name, [device(name, n, **card) for n, card in enumerate(cards)]))
        api.create(node(name, 0))
        api.create(
            pod(
                f"{name}-first",
                owner=None,
                spec={
                    "nodeSelector": {HOST: name},
                    "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}],
                },
            )
        )
    for name in CARDS:
        wait_until(
            lambda name=name: api.get("Pod", f"{name}-first", "team")["spec"].get("nodeName"), name
        )
    assert all(schedule(api, claim, claim, "source") for claim in CLAIMS)

    trials = [(claim, target) for claim in CLAIMS for target in CARDS if target != "source"]
    random.Random(1).shuffle(trials)
    for claim, target in trials:
        ours = we_would_move(api, claim, target)
        bound = schedule(api, f"{claim}-on-{target}", claim, target)
        assert bound or not ours, (claim, target)
        assert ours == bound or CARDS[target][0] != L40S, (claim, target)
        verdicts[ours, bound] += 1
    assert min(verdicts[True, True], verdicts[False, False]) >= 4


def test_a_slice_fits_exactly_where_kube_scheduler_binds_it(sandbox):
    api = sandbox.api
    sandbox.fleet.add_namespace("team")
    for kind, (make, resource, units, *_) in KINDS.items():
        name = kind.replace(" ", "-")
        users = [taking(f"{name}-full", name, {resource: units - 1}, owner=None)]
        target = api.create(make(name))
        api.create(users[0])
        source = [make("source"), taking("mover", "source", {resource: 1})]
        for index, fits in enumerate((True, False)):
            ours = bool(plan(*source, protected(target), users).drains)
            spec = {"nodeSelector": {HOST: name}}
            probe = taking(f"{name}-{index}", "", {resource: 1}, owner=None, spec=spec)
            assert (ours, is_bound(api, probe, f"Insufficient {resource}")) == (fits, fits), kind
            users.append(taking(f"{name}-{index}", name, {resource: 1}))
