"""Small pieces of English that many messages share."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

# Controls, line separators, marks that reorder text, and halves of surrogate pairs.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return a number with its noun, such as "1 node" or "1,200 nodes"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """Join names as in "a, b and c", and only count those beyond the first `most`."""
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else list(names)
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return `; did you mean "x"?`, or nothing if no choice is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f'; did you mean "{by_lower_case[close[0]]}"?' if close else ""


def one_line(text: str) -> str:
    """Escape what a terminal or a CI system would obey, so that a user's text stays text."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
