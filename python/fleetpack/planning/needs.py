"""Lists all that planning reads from a cluster."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from fleetpack.kinds.base import Kind
from fleetpack.kinds.registry import KINDS
from fleetpack.model.snapshot import Need
from fleetpack.rules.needs import NEEDS


def needs(kinds: Iterable[Kind[Any]] = KINDS) -> tuple[Need, ...]:
    """Return the kinds of object that a snapshot must list, merged into one `Need` for each."""
    merged: dict[str, Need] = {}
    for need in _declared(kinds):
        earlier = merged.get(need.resource.key)
        merged[need.resource.key] = _union(earlier, need) if earlier else need
    return tuple(merged.values())


def _declared(kinds: Iterable[Kind[Any]]) -> Iterator[Need]:
    yield from NEEDS
    for kind in kinds:
        yield Need(
            kind.resource,
            fields=None,
            annotations=("*",),
            secret_fields=kind.secret_fields,
            managed_versions=(kind.resource.version, *kind.other_versions),
        )
        yield from kind.reads


def _union(first: Need, second: Need) -> Need:
    def both(left: tuple[str, ...], right: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(left + right))

    whole = first.fields is None or second.fields is None
    return msgspec.structs.replace(
        first,
        fields=None if whole else both(first.fields or (), second.fields or ()),
        annotations=both(first.annotations, second.annotations),
        secret_fields=both(first.secret_fields, second.secret_fields),
        managed_versions=both(first.managed_versions, second.managed_versions),
        optional=first.optional and second.optional,
        watched=first.watched or second.watched,
    )
