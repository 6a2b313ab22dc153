"""The policy that `scan` proposes for a pool: as a manifest, and as a file with comments.

The defaults already move pods safely, so a proposal only widens which nodes are looked at. What
needs a team's consent stands in the file as a comment, with its gain and its risk.
"""

import textwrap
from collections.abc import Iterator, Mapping
from decimal import Decimal

from fleetpack.kinds.policy import CONTRACT, GpuConsolidationPolicy
from fleetpack.model.consolidations import BlockerGroup
from fleetpack.model.names import PREFIX
from fleetpack.model.plan import Plan
from fleetpack.model.rules import ANY_INSTANCE_TYPE, SPOT_SUFFIX, PoolRules, Sharing
from fleetpack.planning.pools import FoundPool
from fleetpack.support.documents.writing import to_yaml
from fleetpack.support.fields import Json
from fleetpack.support.wording import counted, listed

_WIDTH = 100
# What serves best beside an autoscaler, in the day of benchmarks/day.
_PACE = {"max-nodes": "25%", "parallel": "10", "cooldown": "2m"}
_SPEC = {"requeueAfter": "30s", "utilizationThresholdPercent": 80}
_WHY = {
    "max-nodes": "An autoscaler removes emptied nodes, so drains must keep up as demand falls.",
    "parallel": "So many of a pass's nodes are drained at once.",
    "cooldown": "How long a moved workload, or a new node, is left alone.",
    "requeueAfter": "How often `reconcile --watch` looks for another node to empty.",
    "utilizationThresholdPercent": "Only nodes whose GPUs are used less than this are emptied.",
    "replace-nodes": "Have the autoscaler start a cheaper node for pods that fit on no other.",
    "whole-gpu-nodes": "Nodes whose pods use whole GPUs may be emptied too.",
    "idle-gpu-nodes": "So may GPU nodes that run only pods without a GPU.",
    "sharing": "How the pool's cards are handed out. kai covers whole GPUs and KAI's fractions.",
    "cost-per-hour": "A node's price, from which plans and `fleetpack savings` work out money.",
}
_RISKS = {
    "downtime": "A service may be down while its pod restarts.",
    "disposable-volumes": "What the volume holds is lost when its pod moves.",
    "ownerless-pods": "Such a pod does not come back.",
}
_RISKY_SHARING = {
    "time-slicing": "Pods that are packed onto one card can run out of its memory.",
    "tensorfusion": "Moving a worker interrupts its clients.",
}


def policy_for(pool: FoundPool, prices: Mapping[str, Decimal]) -> Json:
    """Return the manifest of the pool's policy. `prices` are keyed as in `cost-per-hour`."""
    resource = GpuConsolidationPolicy.resource
    selector: Json = {"matchLabels": pool.selector.match_labels}
    selector["matchExpressions"] = [
        {"key": term.key, "operator": term.operator} for term in pool.selector.match_expressions
    ]
    options = _options(pool, prices)
    usual = {"utilizationThresholdPercent": PoolRules.threshold_percent}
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
            **(_SPEC if pool.is_autoscaled else usual),
        },
    }


def _options(pool: FoundPool, prices: Mapping[str, Decimal]) -> dict[str, str]:
    options = {"whole-gpu-nodes": "true", "idle-gpu-nodes": "true"}
    safe = [way for way in pool.sharing if not _is_risky(way, pool)]
    if safe and frozenset(safe) != PoolRules.sharing:
        options["sharing"] = ",".join(safe)
    if pool.is_autoscaled:
        options |= _PACE
    if ANY_INSTANCE_TYPE in prices:
        options["cost-per-hour"] = f"{prices[ANY_INSTANCE_TYPE]:f}"
    elif any(name.removesuffix(SPOT_SUFFIX) in pool.instance_types for name in prices):
        # All of them, since an autoscaler may start another type in this pool tomorrow.
        options["cost-per-hour"] = ",".join(f"{name}={price:f}" for name, price in prices.items())
    return options


def _is_risky(way: Sharing, pool: FoundPool) -> bool:
    """Return whether packing the pool's nodes of that way of sharing could harm their pods."""
    if way == "time-slicing":  # which also stands for MPS, where a slice has its own memory
        slices = (each for node in pool.nodes for each in node.layout.profile.slices)
        return not all(each.accounted for each in slices)
    return way in _RISKY_SHARING


def policy_file(pool: FoundPool, prices: Mapping[str, Decimal], found: Plan | None = None) -> str:
    """Return the policy as YAML with comments. Its plan, `found`, gives the suggestions' gains."""
    size = f"{counted(len(pool.nodes), 'node')} with {listed(pool.models) or 'GPUs'}"
    lines = list(_comment(f"Written by `fleetpack scan` for {size}.", ""))
    for line in to_yaml([policy_for(pool, prices)]).splitlines():
        option = line.strip().partition(":")[0].removeprefix(PREFIX)
        if line.startswith(f"    {PREFIX}"):
            lines += _comment(_WHY[option])
        elif line == "spec:":
            lines += _suggestions(pool, _options(pool, prices))
            lines += _riskier(pool, found) if found else ()
        elif option in _SPEC and line.startswith(f"  {option}:"):
            lines += _comment(_WHY[option], "  ")
        lines.append(line)
    return "\n".join(lines) + "\n"


def _suggestions(pool: FoundPool, options: Mapping[str, str]) -> Iterator[str]:
    """Yield the comments that suggest harmless options."""
    if "cost-per-hour" not in options:
        yield from _comment(_WHY["cost-per-hour"])
        example = ",".join(f"{name}=PRICE" for name in pool.price_keys) or "PRICE"
        yield _disabled("cost-per-hour", example)
    if pool.is_autoscaled:
        yield from _comment(f"{_WHY['replace-nodes']} It needs a price for each type.")
        yield _disabled("replace-nodes", "true")
    else:
        yield from _comment("A pass drains one node of the pool. To go faster:")
        yield from (_disabled("max-nodes", "10%"), _disabled("parallel", "5"))


def _riskier(pool: FoundPool, found: Plan) -> Iterator[str]:
    """Yield the comments that offer each option which would free more, at a risk."""
    [plan] = (plan for plan in found.consolidations if plan.policy == pool.name)
    if helped := sum(entry.node is not None for entry in plan.waiting):
        yield from _comment(
            f"Moving running pods would let {counted(helped, 'waiting pod')} start."
        )
        yield _disabled("make-room", "true")
    riskier = [group for group in found.holds if pool.name in group.options]
    if riskier:
        yield "    #"
        yield from _comment("Riskier options. Each key may stand only once.")
    names = {node.node.name for node in pool.nodes}
    for group in riskier:
        key, value = group.options[pool.name]
        kept = counted(len(names.intersection(group.nodes)), "node")
        yield "    #"
        yield from _comment(f"{group.title}: keeps {kept} here. {_gain(group)} {_risk(key, value)}")
        yield _disabled(key, value)


def _risk(key: str, value: str) -> str:
    if key == "sharing":
        return " ".join(risk for way, risk in _RISKY_SHARING.items() if way in value.split(","))
    return _RISKS.get(key, "")


def _gain(group: BlockerGroup) -> str:
    where = " over all pools" if len(group.options) > 1 else ""
    if group.gpus_freed is None or group.nodes_freed is None:
        return f"It is all that keeps {counted(group.nodes_held_alone, 'node')}{where}."
    if not group.gpus_freed:
        return "Lifting it alone frees nothing."
    nodes, gpus = counted(group.nodes_freed, "more node"), counted(group.gpus_freed, "GPU")
    return f"Lifting it frees {nodes} ({gpus}){where}."


def _disabled(key: str, value: str) -> str:
    return f"    # {_one_line(to_yaml([{PREFIX + key: value}]).strip())}"


def _comment(text: str, indent: str = "    ") -> list[str]:
    lead = f"{indent}# "
    return textwrap.wrap(_one_line(text), _WIDTH, initial_indent=lead, subsequent_indent=lead)


def _one_line(text: str) -> str:
    """Replace every kind of line break, so that a name from the cluster can't end its comment."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
