"""The policy that `scan` proposes for a pool: as a manifest, and as a file with comments."""

import textwrap
from collections.abc import Iterator, Mapping
from decimal import Decimal

from fleetpack.kinds.policy import CONTRACT, GpuConsolidationPolicy
from fleetpack.model.consolidations import BlockerGroup
from fleetpack.model.names import PREFIX
from fleetpack.model.plan import Plan
from fleetpack.model.rules import ANY_INSTANCE_TYPE, PoolRules
from fleetpack.planning.pools import FoundPool
from fleetpack.support.documents.writing import to_yaml
from fleetpack.support.fields import Json
from fleetpack.support.wording import counted, listed

_WIDTH = 100
_WHY = {
    "strategy": "Search for the packing that frees the most GPUs.",
    "whole-gpu-nodes": "Nodes whose pods use whole GPUs may be emptied too.",
    "idle-gpu-nodes": "So may GPU nodes that run only pods without a GPU.",
    "sharing": "How the pool's cards are handed out. kai covers whole GPUs and KAI's fractions.",
    "steer": "Draw each replacement to its planned node. Needs `fleetpack install --allow steer`.",
    "surge": "Start an only replica's replacement first. Needs `fleetpack install --allow surge`.",
    "downtime": "An only replica that can't run twice stays where it is.",
    "disposable-volumes": "Of a pod's emptyDir volumes, only sidecars' scratch space may be lost.",
    "cost-per-hour": "A node's price, from which plans and `fleetpack savings` work out money.",
}
_RISKS = {
    "downtime": "Each of these services is down while its pod restarts.",
    "disposable-volumes": "What the volume holds is lost when its pod moves.",
    "ownerless-pods": "Such a pod does not come back.",
}


def policy_for(pool: FoundPool, prices: Mapping[str, Decimal]) -> Json:
    """`prices` are by instance type."""
    resource = GpuConsolidationPolicy.resource
    selector: Json = {"matchLabels": pool.selector.match_labels}
    selector["matchExpressions"] = [
        {"key": term.key, "operator": term.operator} for term in pool.selector.match_expressions
    ]
    options = _options(pool, prices)
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {
            "name": pool.name,
            "annotations": {PREFIX + key: value for key, value in options.items()},
        },
        "spec": {
            "experimental": {"gpuKaiContract": CONTRACT},
            "nodeSelector": {key: part for key, part in selector.items() if part},
            "utilizationThresholdPercent": PoolRules.threshold_percent,
        },
    }


def _options(pool: FoundPool, prices: Mapping[str, Decimal]) -> dict[str, str]:
    options = {
        "strategy": "optimal",
        "whole-gpu-nodes": "true",
        "idle-gpu-nodes": "true",
        "sharing": ",".join(pool.sharing),
        "steer": "true",
        "surge": "needed",
        "downtime": "never",
        "disposable-volumes": "sidecars",
    }
    if ANY_INSTANCE_TYPE in prices:
        options["cost-per-hour"] = f"{prices[ANY_INSTANCE_TYPE]:f}"
    elif known := [kind for kind in pool.instance_types if kind in prices]:
        options["cost-per-hour"] = ",".join(f"{kind}={prices[kind]:f}" for kind in known)
    return options


def policy_file(pool: FoundPool, prices: Mapping[str, Decimal], found: Plan | None = None) -> str:
    """`found` is this policy's plan, from which the suggestions get their gains."""
    size = f"{counted(len(pool.nodes), 'node')} with {listed(pool.models) or 'GPUs'}"
    lines = list(_comment(f"Written by `fleetpack scan` for {size}.", ""))
    for line in to_yaml([policy_for(pool, prices)]).splitlines():
        option = line.strip().partition(":")[0].removeprefix(PREFIX)
        if line.startswith(f"    {PREFIX}"):
            lines += _comment(_WHY[option])
        elif line == "spec:":
            lines += _suggestions(pool, "cost-per-hour" in _options(pool, prices))
            lines += _riskier(pool, found) if found else ()
        elif line.startswith("  utilizationThresholdPercent:"):
            lines += _comment("Only nodes whose GPUs are used less than this are emptied.", "  ")
        lines.append(line)
    return "\n".join(lines) + "\n"


def _suggestions(pool: FoundPool, priced: bool) -> Iterator[str]:
    if not priced:
        yield from _comment(_WHY["cost-per-hour"])
        example = ",".join(f"{kind}=PRICE" for kind in pool.instance_types) or "PRICE"
        yield _disabled("cost-per-hour", example)
    yield from _comment("A pass drains one node of the pool. To go faster:")
    yield from (_disabled("max-nodes", "10%"), _disabled("parallel", "5"))


def _riskier(pool: FoundPool, found: Plan) -> Iterator[str]:
    [plan] = (plan for plan in found.consolidations if plan.policy == pool.name)
    if helped := sum(entry.node is not None for entry in plan.waiting):
        yield from _comment(
            f"Moving running pods would let {counted(helped, 'waiting pod')} start."
        )
        yield _disabled("make-room", "true")
    riskier = [hold for hold in found.holds if pool.name in hold.options]
    if riskier:
        yield "    #"
        yield from _comment("Riskier options. Each replaces the line above that has its key.")
    names = {node.node.name for node in pool.nodes}
    for hold in riskier:
        key, value = hold.options[pool.name]
        held = counted(len(names.intersection(hold.nodes)), "node")
        yield "    #"
        yield from _comment(f"{hold.title}: holds {held} here. {_gain(hold)} {_RISKS.get(key, '')}")
        yield _disabled(key, value)


def _gain(hold: BlockerGroup) -> str:
    where = " over all pools" if len(hold.options) > 1 else ""
    if hold.gpus_freed is None or hold.nodes_freed is None:
        return f"It is all that holds {counted(hold.nodes_held_alone, 'node')}{where}."
    if not hold.gpus_freed:
        return "Lifting it alone frees nothing."
    nodes, gpus = counted(hold.nodes_freed, "more node"), counted(hold.gpus_freed, "GPU")
    return f"Lifting it frees {nodes} ({gpus}){where}."


def _disabled(key: str, value: str) -> str:
    return f"    # {_one_line(to_yaml([{PREFIX + key: value}]).strip())}"


def _comment(text: str, indent: str = "    ") -> list[str]:
    lead = f"{indent}# "
    return textwrap.wrap(_one_line(text), _WIDTH, initial_indent=lead, subsequent_indent=lead)


def _one_line(text: str) -> str:
    """A name from the cluster must not end its comment, and YAML has several line breaks."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
