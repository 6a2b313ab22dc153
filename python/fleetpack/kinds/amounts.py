"""Spells amounts as Kubernetes does, so that a status never changes by spelling alone."""

from functools import lru_cache

from fleetpack._core import Quantity

NANOS = 10**9
GIB = 2**30


# A fleet has many nodes, but few different amounts.
@lru_cache(maxsize=4096)
def byte_quantity(count: int) -> str:
    return str(Quantity.from_nanos(count * NANOS, binary=True))


@lru_cache(maxsize=4096)
def milli_quantity(thousandths: int) -> str:
    return str(Quantity.from_nanos(thousandths * 10**6))
