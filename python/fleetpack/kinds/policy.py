"""GpuConsolidationPolicy: which nodes form a pool, and how eagerly it is packed."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator
from pydantic.alias_generators import to_camel

from fleetpack.kinds.base import Evaluation, Kind, StatusInputs, Subject
from fleetpack.kinds.labels import WildcardSelector
from fleetpack.kinds.openapi import Column, condition_path
from fleetpack.kinds.options import read_options
from fleetpack.kinds.policy_options import OPTIONS, at_least_a_second
from fleetpack.kinds.specs import Spec, refuse, rules
from fleetpack.model.conditions import Condition
from fleetpack.model.history import LastDrain
from fleetpack.model.names import PREFIX
from fleetpack.model.resources import Resource
from fleetpack.model.rules import PoolRules
from fleetpack.rules.rule_sets import rule_set_of
from fleetpack.support.problems import Finding
from fleetpack.support.times import parse_duration, timestamp

CONTRACT = "v1alpha1-2026-07"
_NOT_ACCEPTED = (
    'spec.experimental.gpuKaiContract is "none", so this policy drains nothing: '
    f"set it to {CONTRACT} to turn the policy on"
)


class Experimental(Spec):
    """Accepts that GPU and KAI fields may still change."""

    gpu_kai_contract: Literal["none", "v1alpha1-2026-07"] = Field(
        description="The revision of those fields. With none, the policy drains nothing."
    )

    @field_validator("gpu_kai_contract", mode="before")
    @classmethod
    def _not_withdrawn(cls, contract: object) -> object:
        if contract == "v1alpha1-2026-04":
            raise ValueError(f"the contract {contract} has been withdrawn: use {CONTRACT}")
        return contract


class PolicySpec(Spec):
    """One pool of interchangeable GPU nodes. More options are fleetpack.dev/ annotations."""

    experimental: Experimental
    node_selector: WildcardSelector = Field(description="The nodes of the pool.")
    utilization_threshold_percent: int = Field(
        default=75, ge=1, le=100, description="Nodes whose GPU use is below this may be drained."
    )
    requeue_after: str = Field(
        default="1m",
        description="How long to wait before looking at the pool again: a Go duration.",
        json_schema_extra={
            "maxLength": 100,
            **rules(("duration(self) >= duration('1s')", "must be a duration of at least 1s")),
        },
    )

    @field_validator("requeue_after")
    @classmethod
    def _at_least_a_second(cls, text: str) -> str:
        at_least_a_second(text)
        return text

    @model_validator(mode="before")
    @classmethod
    def _no_option_in_spec(cls, spec: object) -> object:
        for name in OPTIONS:
            for key in (name, to_camel(name.replace("-", "_")), PREFIX + name):
                if isinstance(spec, dict) and key in spec:
                    refuse((key,), f'this is not a field: set the annotation "{PREFIX}{name}"')
        return spec


class GpuConsolidationPolicy(Kind[PolicySpec]):
    resource = Resource(
        "rightsizing.kubex.ai", "v1alpha1", "GpuConsolidationPolicy", "gpuconsolidationpolicies"
    )
    spec_model = PolicySpec
    options = OPTIONS
    columns = (
        Column("Threshold", ".spec.utilizationThresholdPercent", "integer"),
        Column("Available", condition_path("Available", "status")),
        Column("Reason", condition_path("Available", "reason")),
        Column("Message", condition_path("Available", "message"), wide=True),
    )

    def check(self, subject: Subject[PolicySpec]) -> Iterator[Finding]:
        yield from super().check(subject)
        selector = subject.spec.node_selector
        if not (selector.match_labels or selector.match_expressions):
            message = "an empty selector makes one pool of all nodes, whatever their GPUs"
            yield Finding(("spec", "nodeSelector"), message, "warning")

    def pool_rules(self, subject: Subject[PolicySpec]) -> PoolRules | None:
        spec = subject.spec
        if subject.deleting or spec.experimental.gpu_kai_contract != CONTRACT:
            return None
        chosen: dict[str, Any] = {
            name.replace("-", "_"): value
            for name, value in read_options(subject.annotations, OPTIONS).items()
        }
        chosen = {**rule_set_of(chosen.get("strategy")).defaults, **chosen}
        evict_ownerless = chosen.pop("ownerless_pods", "block") == "evict"
        return PoolRules(
            policy=subject.ref.name,
            selector=spec.node_selector.selector(),
            threshold_percent=spec.utilization_threshold_percent,
            requeue_after=parse_duration(spec.requeue_after),
            evict_ownerless=evict_ownerless,
            **chosen,
        )

    def evaluate(self, subject: Subject[PolicySpec], inputs: StatusInputs) -> Evaluation:
        available = _availability(subject, inputs)
        last_drain = inputs.snapshot.history.last_drains.get(subject.ref.name)
        return Evaluation(
            conditions=[available, _drained(last_drain)] if last_drain else [available],
            summary={
                "Strategy": subject.annotations.get(PREFIX + "strategy", PoolRules.strategy),
                "Threshold": f"{subject.spec.utilization_threshold_percent}%",
                "State": available.reason,
            },
            notes=[_NOT_ACCEPTED] if available.reason == "ContractNotAccepted" else [],
        )


def _availability(subject: Subject[PolicySpec], inputs: StatusInputs) -> Condition:
    if subject.deleting:
        return Condition("Available", False, "Deleting", "The policy is being deleted.")
    if subject.spec.experimental.gpu_kai_contract != CONTRACT:
        return Condition("Available", False, "ContractNotAccepted", _NOT_ACCEPTED)
    consolidation = inputs.consolidations.get(subject.ref.name)
    if consolidation is None:
        message = "The policy is no longer in Git, so it drains nothing."
        return Condition("Available", False, "NotInGit", message)
    has_nodes = consolidation.reason != "NoMatchingNodeSelector"
    return Condition("Available", has_nodes, consolidation.reason, consolidation.message)


def _drained(last: LastDrain) -> Condition:
    drain = f"The drain of {last.node} ({timestamp(last.time)})"
    if last.result == "drained":
        return Condition("Drained", True, "NodeDrained", f"{drain} emptied the node.")
    if last.result == "in-progress":
        return Condition("Drained", None, "DrainInProgress", f"{drain} is under way.")
    return Condition("Drained", False, "DrainReleased", f"{drain} was given up.")
