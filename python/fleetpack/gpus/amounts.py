"""Reads Kubernetes quantities as integers, and names the units in which cards are counted."""

from collections.abc import Mapping
from functools import lru_cache

from fleetpack._core import Quantity

CARD = 10**9  # shares are counted in billionths of a card
MIB = 2**20

# Far above any real amount, and low enough that sums stay within 64 bits.
_LARGEST = 2**52


class UnreadableError(ValueError):
    """Raised for a quantity or an annotation whose meaning fleetpack would have to guess."""


@lru_cache(maxsize=8192)
def amount(resource: str, text: str) -> int:
    """Return a quantity in thousandths of a CPU, or in whole units of any other resource.

    The result is rounded up, as the scheduler rounds it. Raises UnreadableError.
    """
    try:
        quantity = Quantity(text)
    except ValueError as error:
        raise UnreadableError(f"{resource}: {error}") from error
    value = quantity.milli_value if resource == "cpu" else quantity.value
    if not 0 <= value <= _LARGEST:
        raise UnreadableError(f"{resource}: {text!r} is out of range")
    return value


def amounts(quantities: Mapping[str, str] | None) -> dict[str, int]:
    """Return the `amount` of each resource in a list of requests or limits."""
    return {name: amount(name, text) for name, text in (quantities or {}).items()}


def is_count(text: str, most_digits: int = 9) -> bool:
    """Return whether the text is a whole number in plain digits, and not absurdly long."""
    return text.isascii() and text.isdigit() and len(text) <= most_digits


def number_at(texts: Mapping[str, str], key: str) -> int:
    """Return the whole number under `key`, or 0 if it is missing or not a whole number."""
    text = texts.get(key, "")
    return int(text) if text and is_count(text, 12) else 0


def divide_up(total: int, size: int) -> int:
    return -(-total // size)
