"""Keeps credentials out of logs, errors and reports.

Whoever reads a secret registers it here, and every output passes through `redact`.
"""

import re
import threading
from collections.abc import Iterable
from hashlib import sha256
from typing import Any
from urllib.parse import quote

import msgspec

MASK = "***"
# Masking a shorter string would garble ordinary words, and give it away by doing so.
_SHORTEST_SECRET = 6
# The user part ends with the host, at `/`, `?` or `#`. After a colon that starts no port, the last
# two are more likely part of a password that nobody escaped.
_URL_CREDENTIALS = re.compile(
    r'(https?://)(?:[^/?#\s"]+|[^/?#\s":]*:(?!\d+[?#])[^/\s"]+)@', re.IGNORECASE
)
_MOST_ROTATING = 32
_PREFIX = "fleetpack-sha256:"

_lock = threading.Lock()
_lasting: set[str] = set()
_rotating: dict[str, None] = {}  # the one used longest ago comes first
_spellings: list[str] = []


def register_secret(secret: str, *, rotates: bool = False) -> None:
    """Have `redact` mask this secret in every output.

    A secret that `rotates` is registered at each use, and forgotten long after its last.
    """
    if len(secret) < _SHORTEST_SECRET:
        return
    with _lock:
        is_new = secret not in _lasting and secret not in _rotating
        if rotates:
            _rotating.pop(secret, None)
            _rotating[secret] = None
        else:
            _lasting.add(secret)
        if len(_rotating) > _MOST_ROTATING:
            del _rotating[next(iter(_rotating))]
        if is_new:
            known = {text for each in (*_lasting, *_rotating) for text in (each, quote(each, ""))}
            # Longest first, or a secret that contains another would be left half visible.
            _spellings[:] = sorted(known, key=len, reverse=True)


def mask(text: str, values: Iterable[str]) -> str:
    """Mask values in one text only. Other outputs may show them, so they can't be registered."""
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, MASK)
    return text


def redact(text: str) -> str:
    """Return the text without any registered secret, and without credentials in URLs."""
    for secret in tuple(_spellings):
        text = text.replace(secret, MASK)
    return _URL_CREDENTIALS.sub(rf"\1{MASK}@", text) if "@" in text else text


def fingerprint(value: Any) -> str:
    return sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def conceal(value: Any) -> str:
    """Replace a value with its digest. A digest stays as it is, so saved and live values agree."""
    return str(value) if is_concealed(value) else _PREFIX + fingerprint(value)


def is_concealed(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_PREFIX)
