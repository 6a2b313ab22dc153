"""What an unquoted YAML scalar means to kubectl.

kubectl reads a dialect of YAML 1.1 with Go's number syntax, then converts it to JSON. So `y` is
true, `010` is 8, `1e3` is the integer 1000, and `1:30` and dates are text.
"""

import math
import re
import struct
from functools import lru_cache
from typing import Any, TypeAlias

Scalar: TypeAlias = str | int | float | bool | None


def _spellings(value: Scalar, *words: str) -> dict[str, Scalar]:
    return {form: value for word in words for form in (word, word.title(), word.upper())}


_WORDS: dict[str, Scalar] = {
    **_spellings(True, "y", "yes", "true", "on"),
    **_spellings(False, "n", "no", "false", "off"),
    **_spellings(None, "", "~", "null"),
    **_spellings(math.inf, ".inf", "+.inf"),
    **_spellings(-math.inf, "-.inf"),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_NUMBER_STARTS = frozenset("+-.0123456789")
_INTEGER = re.compile(r"[+-]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|[1-9][0-9]{0,19})")
_OCTAL = re.compile(r"[+-]?0[0-7]*")
_SIGNED_BINARY = re.compile(r"0b([+-][01]+)")
_FLOAT = re.compile(r"[+-]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][+-]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(?:_[0-9]+)*(?:[eE][+-]?[0-9]+(?:_[0-9]+)*)?")
_INT64 = range(-(2**63), 2**63)


@lru_cache(maxsize=4096)
def resolve(text: str) -> Scalar:
    """Return the value of an unquoted scalar, even infinity and NaN, which kubectl refuses."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS:
        return text
    number = _number(text)
    return text if number is None else json_number(number)


def json_number(number: int | float) -> int | float:
    """Return a number as Go's JSON passes it on: as an integer if whole and within 64 bits."""
    if isinstance(number, int):
        return number if number in _INT64 else float(number)
    if not number.is_integer():
        return number
    # Go prints the shortest digits that identify a float, and pads them with zeros.
    digits, _, exponent = repr(number).partition("e+")
    whole, _, fraction = digits.partition(".")
    integer = int(whole + fraction.ljust(int(exponent), "0")) if exponent else int(whole)
    return integer if integer in _INT64 else number


@lru_cache(maxsize=4096)
def key_text(text: str) -> str | None:
    """Return the JSON key that an unquoted YAML key becomes, such as "true" for `on`.

    A key that means null gives None.
    """
    value = resolve(text)
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    number = _number(text)
    return _short_float(number) if isinstance(number, float) else str(number or value)


def is_finite(value: Any) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def _number(text: str) -> int | float | None:
    if text[0] == ".":
        return _float(text) if _FRACTION.fullmatch(text) else None
    digits = text.replace("_", "")
    integer = None
    if _OCTAL.fullmatch(digits):
        integer = int(digits, 8)
    elif _INTEGER.fullmatch(digits):
        integer = int(digits, 0)
    elif binary := _SIGNED_BINARY.fullmatch(digits):
        return int(binary[1], 2) if int(binary[1], 2) in _INT64 else None
    if integer is not None and (integer in _INT64 or (digits[0].isdigit() and integer < 2**64)):
        return integer
    return _float(digits) if _FLOAT.fullmatch(digits) else None


def _float(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


def _short_float(number: float) -> str:
    """Spell a float as kubectl spells such a key: Go's shortest `%g` at single precision."""
    single = _single(number)
    if math.isinf(single):
        return ".inf" if single > 0 else "-.inf"
    precision = next(n for n in range(9) if _single(float(f"{single:.{n}e}")) == single)
    text = f"{single:.{precision}e}"
    exponent = int(text.partition("e")[2])
    return f"{single:.{max(precision - exponent, 0)}f}" if -4 <= exponent < 6 else text


def _single(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)
