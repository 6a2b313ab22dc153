"""Makes the checks of `validate`, and prints its result as text, JSON or GitHub annotations."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec

from fleetpack.kinds.lenient import text_at
from fleetpack.kinds.vmclass.machines import CLASSES, MACHINES
from fleetpack.manifests.discovery import KUSTOMIZATION_FILES
from fleetpack.manifests.loader import collect_paths
from fleetpack.manifests.validation import Collector
from fleetpack.model.desired import Desired
from fleetpack.support.problems import Finding, Problem
from fleetpack.support.wording import counted, did_you_mean, one_line

VERDICT_FORMAT = 1

_CLASS_FIELD = ("spec", "virtualMachineClassName")
_BUILT_IN_CLASS = "generic"  # Deckhouse creates it
_GITHUB_MESSAGE = str.maketrans({"%": "%25"})
_GITHUB_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def check_paths(paths: Sequence[Path], *, each: bool = False) -> Desired:
    """Load and check the paths as one cluster, or each overlay with the rest as its own.

    Overlays describe one cluster each, so they may well hold the same objects.
    """
    apart = [path for path in paths if each or _is_overlay(path)]
    if len(apart) < 2:
        return _check_together(paths)
    shared = [path for path in paths if path not in apart]
    loads = [_check_together([path, *shared]) for path in dict.fromkeys(apart)]
    problems = dict.fromkeys(problem for load in loads for problem in load.problems)
    return Desired(
        manifests=[manifest for load in loads for manifest in load.manifests],
        problems=sorted(problems, key=lambda problem: problem.location),
        skipped=dict(sorted(sum((Counter(load.skipped) for load in loads), Counter()).items())),
    )


def _is_overlay(path: Path) -> bool:
    return any(os.access(path / name, os.F_OK) for name in KUSTOMIZATION_FILES)


def _check_together(paths: Sequence[Path]) -> Desired:
    collector = collect_paths(paths)
    _warn_of_unknown_classes(collector)
    return collector.finish()


def _warn_of_unknown_classes(collector: Collector) -> None:
    """Warn of a VirtualMachine whose class is not in Git. The cluster may still have it."""
    known = {ref.name for ref in collector.entries if ref.kind == CLASSES.kind}
    known.add(_BUILT_IN_CLASS)
    hints: dict[str, str] = {}
    for ref, entry in collector.related_entries.items():
        name = text_at(entry.value, *_CLASS_FIELD)
        if ref.kind == MACHINES.kind and name and name not in known:
            hints[name] = hints[name] if name in hints else did_you_mean(name, known)
            message = f'no {CLASSES.kind} here is named "{name[:253]}"{hints[name]}'
            collector.report(entry, [Finding(_CLASS_FIELD, message, "warning")], ref)


def as_text(desired: Desired) -> str:
    return "\n".join((*map(str, desired.problems), _summary(desired)))


def as_json(desired: Desired) -> str:
    verdict = {
        "format": VERDICT_FORMAT,
        "valid": not desired.errors,
        "objects": [
            {
                "kind": manifest.ref.kind,
                "name": manifest.ref.name,
                "namespace": manifest.ref.namespace or None,
                "file": manifest.location.file,
                "line": manifest.location.line,
            }
            for manifest in desired.manifests
        ],
        "problems": desired.problems,
        "skipped": desired.skipped,
    }
    return msgspec.json.format(msgspec.json.encode(verdict)).decode()


def as_github_annotations(desired: Desired) -> str:
    return "\n".join((*map(_annotation, desired.problems), _summary(desired)))


def _annotation(problem: Problem) -> str:
    properties = {
        "file": problem.file,
        "line": problem.line,
        "col": problem.column,
        "title": problem.object or "fleetpack",
    }
    where = ",".join(
        f"{name}={str(value).translate(_GITHUB_PROPERTY)}"
        for name, value in properties.items()
        if value
    )
    message = ": ".join(filter(None, (problem.field, problem.message)))
    return one_line(f"::{problem.severity} {where}::{message.translate(_GITHUB_MESSAGE)}")


def _summary(desired: Desired) -> str:
    severities = Counter(problem.severity for problem in desired.problems)
    kinds = Counter(manifest.ref.kind for manifest in desired.manifests)
    valid = counted(len(desired.manifests), "valid object")
    if kinds:
        valid += f" ({', '.join(f'{count:,} {kind}' for kind, count in sorted(kinds.items()))})"
    parts = [counted(count, severity) for severity, count in sorted(severities.items())]
    summary = ", ".join((*parts, valid)) + "."
    if desired.skipped:
        skipped = ", ".join(f"{why} ({count:,})" for why, count in desired.skipped.items())
        summary += f" Skipped: {skipped}."
    return summary
