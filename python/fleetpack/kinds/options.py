"""The `fleetpack.dev/` annotations of a manifest.

Kubernetes accepts any annotation, so a misspelt option would silently leave its default in force.
"""

from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher
from typing import TypeAlias

from fleetpack.model.names import DO_NOT_DISRUPT, MODELS_ANNOTATION, PREFIX, PRUNE_ANNOTATION
from fleetpack.support.problems import Finding
from fleetpack.support.wording import did_you_mean

Parsers: TypeAlias = Mapping[str, Callable[[str], object]]

_ON_WORKLOADS = {DO_NOT_DISRUPT: "a Pod or a Node", MODELS_ANNOTATION: "a Pod"}


def choice(*allowed: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in allowed:
            names = ", ".join(f'"{name}"' for name in allowed)
            raise ValueError(f"{text!r} is not one of {names}{did_you_mean(text, allowed)}")
        return text

    return parse


def flag(text: str) -> bool:
    return choice("true", "false")(text) == "true"


def check_options(
    annotations: Mapping[str, str],
    labels: Mapping[str, str],
    own: Parsers,
    by_kind: Mapping[str, Parsers],
) -> Iterator[Finding]:
    parsers = {PREFIX + name: parse for name, parse in own.items()} | {PRUNE_ANNOTATION: flag}
    for key, text in annotations.items():
        path = ("metadata", "annotations", key)
        if key in parsers:
            try:
                parsers[key](text)
            except ValueError as error:
                yield Finding(path, str(error))
        elif _meant_for_us(key, parsers):
            yield Finding(path, _why_unknown(key, parsers, by_kind))
    for key in labels:
        if key in parsers:
            message = "this option is an annotation, not a label: move it to metadata.annotations"
            yield Finding(("metadata", "labels", key), message)
        elif _meant_for_us(key, parsers):
            message = "fleetpack's options are annotations; " + _why_unknown(key, parsers, by_kind)
            yield Finding(("metadata", "labels", key), message)


def _meant_for_us(key: str, parsers: Parsers) -> bool:
    """Return whether the key has our prefix, or is our option under a misspelt prefix."""
    if key.lower().startswith(PREFIX):
        return True
    domain, _, name = key.rpartition("/")
    return PREFIX + name in parsers and SequenceMatcher(None, f"{domain}/", PREFIX).ratio() >= 0.8


def _why_unknown(key: str, parsers: Parsers, by_kind: Mapping[str, Parsers]) -> str:
    name = key.rpartition("/")[2]
    homes = {PREFIX + name: f"a {kind}" for kind, names in by_kind.items() for name in names}
    homes |= _ON_WORKLOADS
    if key in homes:
        return f"{key} has no effect on this kind: it belongs on {homes[key]}"
    # The shared prefix would make any two keys look alike, so only the names are compared.
    names = sorted(known.removeprefix(PREFIX) for known in parsers)
    hint = did_you_mean(name, names).replace('"', f'"{PREFIX}', 1)
    return f"unknown option {key}" + (hint or f"; this kind takes {', '.join(names)}")


def read_options(annotations: Mapping[str, str], parsers: Parsers) -> dict[str, object]:
    """Return the options that are set, by name. Raises ValueError if a value is invalid."""
    return {
        name: parse(annotations[PREFIX + name])
        for name, parse in parsers.items()
        if PREFIX + name in annotations
    }
