"""Converts between v1alpha2 and v1alpha3, which spells a core fraction of 25 as "25%"."""

import re
from collections.abc import Callable
from typing import Any

from fleetpack.kinds.lenient import text_at
from fleetpack.support.fields import Json, replace_at


def percentage(value: object) -> int | None:
    match = re.fullmatch(r"(100|[1-9][0-9]?)%", value) if isinstance(value, str) else None
    return int(match[1]) if match else None


def respell_fractions(document: Json, version: str) -> Json:
    """Return the document in the spelling of `version`. A malformed value is left to validation."""
    if text_at(document, "apiVersion").endswith(f"/{version}"):
        return document

    def fraction(value: Any) -> Any:
        if version == "v1alpha2":
            return percentage(value) or value
        return f"{value}%" if type(value) is int else value

    def policy(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        value = replace_at(value, "coreFractions", _each(fraction))
        return replace_at(value, "defaultCoreFraction", fraction)

    return replace_at(document, "spec.sizingPolicies", _each(policy))


def _each(change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda items: list(map(change, items)) if isinstance(items, list) else items
