"""Judges each VM by its class: whether its size is allowed, and where it may run."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import ValidationError

from fleetpack.kinds.base import Subject
from fleetpack.kinds.lenient import list_at, mapping_at, records_at, text_at
from fleetpack.kinds.vmclass.machines import Machine
from fleetpack.kinds.vmclass.sizing import Size, nearest_sizes, violations
from fleetpack.kinds.vmclass.spec import ClassSpec, SizingPolicy
from fleetpack.support.fields import Json
from fleetpack.support.problems import Finding


@dataclass
class Verdict:
    machine: Machine
    placement: Json
    size: Size | None = None
    violations: list[str] = field(default_factory=list)
    nearest: list[Size] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)

    @property
    def subject(self) -> str:
        where = " (in Git)" if self.sources == ["git"] else ""
        return f"VirtualMachine {self.machine.name}{where}"

    @property
    def explanation(self) -> str:
        sizes = " or ".join(f"({size})" for size in self.nearest)
        return "; ".join(self.violations) + (f". Nearest allowed: {sizes}" if sizes else "")

    def notes(self) -> list[str]:
        notes = []
        if self.violations:
            notes.append(f"{self.subject} does not fit: {self.explanation}.")
        if self.placement:
            notes.append(f"{self.subject} is placed with {_spell_placement(self.placement)}.")
        return notes

    def to_json(self) -> Json:
        return {
            "name": self.machine.name,
            "sources": self.sources,
            "size": self.size.to_json() if self.size else None,
            "violations": self.violations,
            "nearestSizes": [size.to_json() for size in self.nearest],
            "placement": self.placement,
        }


def judge(spec: ClassSpec, machines: Sequence[Machine]) -> list[Verdict]:
    """Return a verdict for each VM, or two if its copies in Git and in the cluster differ."""
    document = spec.model_dump(by_alias=True, exclude_defaults=True, exclude={"sizing_policies"})
    by_size: dict[Size, tuple[list[str], list[Size]]] = {}
    verdicts: list[Verdict] = []
    for machine in machines:
        verdict = Verdict(machine, machine.placement(document))
        try:
            size = verdict.size = machine.size()
        except ValueError as error:
            verdict.violations = [str(error)]
        else:
            if size not in by_size:
                found = violations(spec.sizing_policies, size)
                by_size[size] = found, nearest_sizes(spec.sizing_policies, size) if found else []
            verdict.violations, verdict.nearest = by_size[size]
        if not (verdicts and _alike(verdicts[-1], verdict)):
            verdicts.append(verdict)
        verdicts[-1].sources.append("cluster" if machine.live else "git")
    return verdicts


def _alike(first: Verdict, second: Verdict) -> bool:
    return (
        first.machine.name == second.machine.name
        and first.violations == second.violations
        and first.placement == second.placement
    )


def warnings(subject: Subject[ClassSpec], verdicts: Sequence[Verdict]) -> list[Finding]:
    misfits = [verdict for verdict in verdicts if verdict.violations]
    before = _policies_in_cluster(subject) if misfits else None
    findings = []
    for verdict in misfits:
        if before is not None and verdict.size and not violations(before, verdict.size):
            headline = f"this change puts {verdict.subject} in violation"
        else:
            headline = f"{verdict.subject} does not fit"
        message = f"{headline}: {verdict.explanation}"
        findings.append(Finding(("spec", "sizingPolicies"), message, "warning"))
    return findings


def _policies_in_cluster(subject: Subject[ClassSpec]) -> list[SizingPolicy] | None:
    if subject.live is None:
        return None
    try:
        return list(map(SizingPolicy.model_validate, list_at(subject.live.spec, "sizingPolicies")))
    except ValidationError:
        return None  # a vendor's CRD admits more than we do


def _spell_placement(placement: Json) -> str:
    labels = sorted(mapping_at(placement, "nodeSelector").items())
    parts = {
        "labels": ", ".join(f"{key}={value}" for key, value in labels),
        "affinity": " or ".join(map(_spell_term, records_at(placement, "nodeSelectorTerms"))),
        "tolerations": ", ".join(map(_spell_toleration, records_at(placement, "tolerations"))),
    }
    return "; ".join(f"{name} {text}" for name, text in parts.items() if text)


def _spell_term(term: Json) -> str:
    rules = []
    for rule in records_at(term, "matchExpressions") + records_at(term, "matchFields"):
        values = "|".join(map(str, list_at(rule, "values")))
        rules.append(f"{text_at(rule, 'key')} {text_at(rule, 'operator')} {values}".strip())
    return f"({' and '.join(rules)})"


def _spell_toleration(toleration: Json) -> str:
    key, value, effect = (text_at(toleration, part) for part in ("key", "value", "effect"))
    text = (key or "any taint") + (f"={value}" if value else "") + (f":{effect}" if effect else "")
    seconds = toleration.get("tolerationSeconds")
    return (
        f"{text} for {max(seconds, 0)}s" if type(seconds) is int and effect == "NoExecute" else text
    )
