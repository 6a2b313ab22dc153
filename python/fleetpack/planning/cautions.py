"""Finds the warnings that only a review gives, for valid manifests that are probably not meant."""

from collections.abc import Container, Iterator

from fleetpack.model.plan import Plan
from fleetpack.model.resources import Ref
from fleetpack.planning.planner import PassPlan, pools_and_prices
from fleetpack.planning.policies import SELECTOR, overlaps
from fleetpack.planning.steps import Step
from fleetpack.support.problems import Finding, Problem
from fleetpack.support.wording import counted, listed

_HEALTH_CONDITIONS = ("Ready", "Available")


def cautions(base: Plan, merged: PassPlan, edited: Container[Ref]) -> Iterator[Problem]:
    """Yield warnings about the `edited` objects: odd selectors, and conditions that would fail."""
    pools, _ = pools_and_prices(merged.steps)
    policies = {rules.policy for rules, step in pools if step.ref in edited}
    statuses = {item.ref: item.status for item in base.objects}
    for step in merged.steps:
        if step.ref not in edited or step.manifest is None or step.subject is None:
            continue
        if rules := step.kind.pool_rules(step.subject):
            messages = _selector_faults(rules.policy, merged.plan, policies)
            findings = [Finding(SELECTOR, message, "warning") for message in messages]
        else:
            before = statuses.get(step.ref, {}).get("conditions", ())
            failing = {entry.get("type") for entry in before if entry.get("status") == "False"}
            findings = [Finding((), message, "warning") for message in _failures(step, failing)]
            if "nodeSelector" in step.body.get("spec", {}) and step.summary.get("Nodes") == "0":
                findings = findings or [Finding(SELECTOR, "it leaves no node to use", "warning")]
        yield from map(step.manifest.problem, findings)


def _selector_faults(policy: str, merged: Plan, edited: Container[str]) -> Iterator[str]:
    """Yield what is odd about a policy's selector: it matches no node, or another's nodes.

    An overlap of two edited policies is told once, at the second.
    """
    if not any(pool.nodes for pool in merged.consolidations if pool.policy == policy):
        yield "it matches no node, so this policy does nothing"
    for first, second, nodes in overlaps(merged.consolidations):
        if policy == (second if second in edited else first):
            other = first if policy == second else second
            yield f"it overlaps that of {other} on {counted(len(nodes), 'node')}: {listed(nodes)}"


def _failures(step: Step, failing_before: Container[str]) -> Iterator[str]:
    for condition in step.kind.public_status(step.status).get("conditions", ()):
        name = condition.get("type")
        is_new = name in _HEALTH_CONDITIONS and name not in failing_before
        if is_new and condition.get("status") == "False":
            why = ": ".join(filter(None, (condition.get("reason"), condition.get("message"))))
            yield f"it would not be {name} ({why})"
