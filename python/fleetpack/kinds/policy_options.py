"""A policy's `fleetpack.dev/` options, each with the parser of its value."""

import re
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Any, get_args

from fleetpack.kinds.labels import KEY, VALUE
from fleetpack.kinds.options import Parsers, choice, flag
from fleetpack.model.rules import (
    ANY_INSTANCE_TYPE,
    SPOT_SUFFIX,
    Downtime,
    HamiPlacement,
    KubeSchedulerScoring,
    Limit,
    Placement,
    Sharing,
    Strategy,
    Surge,
)
from fleetpack.model.selectors import LabelSelector, Requirement
from fleetpack.model.windows import Window
from fleetpack.support.times import parse_duration

_NAME_PATTERN = re.compile(r"[a-z0-9*]([-a-z0-9*]{0,61}[a-z0-9*])?")
_PRICE = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?")
_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")
_TERM = re.compile(
    r"!\s*(?P<absent>[^\s!=(),]+)"
    r"|(?P<key>[^\s!=(),]+)"
    r"(?:\s*(?P<sign>==|!=|=)\s*(?P<value>[^\s!=(),]*)"
    r"|\s+(?P<word>in|notin)\s*\((?P<values>[^()]+)\))?"
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", None: "Exists"}


def _limit(text: str, whole: str = "pool") -> Limit:
    match = re.fullmatch(r"([0-9]{1,6})(%?)", text)
    if not match:
        raise ValueError(f'{text!r} is neither a count like "3" nor a percentage like "10%"')
    limit = Limit(int(match[1]), percent=bool(match[2]))
    if limit.amount == 0:
        raise ValueError("this must be at least 1; to stop drains, run `fleetpack pause`")
    if limit.percent and limit.amount > 100:
        raise ValueError(f"{text} is more than the whole {whole}")
    return limit


def _headroom(text: str) -> Limit:
    return Limit(0) if re.fullmatch(r"0+%?", text) else _limit(text)


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", text):
        raise ValueError(f'{text!r} is not a count like "3"')
    return _limit(text).amount


def _waiting_time(text: str) -> timedelta:
    duration = parse_duration(text)
    if duration < timedelta(0):
        raise ValueError(f"{text!r} is negative: write 0s for no wait")
    return duration


def at_least_a_second(text: str) -> timedelta:
    duration = parse_duration(text)
    if duration < timedelta(seconds=1):
        raise ValueError(f"{text!r} is too short: the least is 1s")
    return duration


def _items(text: str) -> list[str]:
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not items:
        raise ValueError("the list is empty: remove the annotation instead")
    return items


def _names(text: str) -> tuple[str, ...]:
    for name in _items(text):
        if not _NAME_PATTERN.fullmatch(name):
            raise ValueError(
                f"{name!r} is not a name: use lower-case letters, digits, '-' and '*', "
                "with commas between names"
            )
    return tuple(_items(text))


def _ways_of_sharing(text: str) -> frozenset[str]:
    ways = frozenset(map(choice(*get_args(Sharing), "all"), _items(text)))
    return frozenset(get_args(Sharing)) if "all" in ways else ways


def _hami_placement(text: str) -> HamiPlacement:
    """Parse `spread`, which is for nodes, or a list like `nodes=spread,cards=binpack`."""
    settings: dict[str, Any] = {}
    for item in _items(text):
        name, _, value = (part.strip() for part in item.rpartition("="))
        name = choice("nodes", "cards")(name or "nodes")
        if name in settings:
            raise ValueError(f'{name} is set twice: write it like "nodes=spread,cards=binpack"')
        settings[name] = choice(*get_args(Placement))(value)
    return HamiPlacement(**settings)


def _prices(text: str) -> dict[str, Decimal]:
    prices = {}
    for item in _items(text):
        name, _, price = (part.strip() for part in item.rpartition("="))
        if not _PRICE.fullmatch(price) or (not name and "," in text.strip(", ")):
            raise ValueError(
                f'{text!r} is neither a price like "3.06" nor a list like "p4d.24xlarge=32.77, '
                'g5.xlarge/spot=0.41"'
            )
        if name == SPOT_SUFFIX or not re.fullmatch(VALUE.pattern, name.removesuffix(SPOT_SUFFIX)):
            raise ValueError(f"{name!r} is not an instance type, which is {VALUE.what}")
        if name in prices:
            raise ValueError(f"{name} has two prices")
        prices[name or ANY_INSTANCE_TYPE] = Decimal(price)
    return prices


def _selector(text: str) -> LabelSelector:
    """Parse a selector as `kubectl -l` does, but refuse an empty one, which would match all."""
    terms = _OUTSIDE_BRACKETS.split(text)
    return LabelSelector(match_expressions=tuple(_requirement(term.strip()) for term in terms))


def _requirement(term: str) -> Requirement:
    match = _TERM.fullmatch(term)
    if not match:
        raise ValueError(
            f'{term!r} is not a selector: write it like "app=web", "tier in (a,b)" or "!canary"'
        )
    key = match["absent"] or match["key"]
    operator = "DoesNotExist" if match["absent"] else _OPERATORS[match["sign"] or match["word"]]
    listed = match["values"] or match["value"]
    values = () if listed is None else (value.strip() for value in listed.split(","))
    return Requirement(KEY.check(key), operator, tuple(map(VALUE.check, values)))


OPTIONS: Parsers = {
    "strategy": choice(*get_args(Strategy)),
    "max-nodes": _limit,
    "ownerless-pods": choice("evict", "block"),
    "whole-gpu-nodes": flag,
    "window": Window,
    "cooldown": _waiting_time,
    "hold-drained": _waiting_time,
    "close-empty-nodes": flag,
    "kai-placement": choice(*get_args(Placement)),
    "hami-placement": _hami_placement,
    "kube-scheduler-scoring": choice(*get_args(KubeSchedulerScoring)),
    "drain-timeout": at_least_a_second,
    "parallel": _count,
    "max-unavailable": partial(_limit, whole="workload"),
    "steer": flag,
    "surge": choice(*get_args(Surge)),
    "downtime": choice(*get_args(Downtime)),
    "min-ready": _waiting_time,
    "disposable-volumes": _names,
    "exclude-namespaces": _names,
    "exclude-pods": _selector,
    "sharing": _ways_of_sharing,
    "idle-gpu-nodes": flag,
    "cost-per-hour": _prices,
    "evacuate": _selector,
    "make-room": flag,
    "headroom": _headroom,
    "replace-nodes": flag,
}
