"""Numbers and lists in parameters, read as Android's C++ reads them."""

from __future__ import annotations

import re

import numpy as np

_INTEGER = re.compile(r"\s*([+-]?)(?:0x0*([0-9a-f]{1,8})|0+([0-7]{0,11})|([1-9][0-9]{0,9}))\s*", re.ASCII | re.I)
_DECIMAL = re.compile(r"\s*[+-]?((\d++\.?\d*+|\.\d++)(e[+-]?\d++)?|inf|infinity|nan)\s*", re.ASCII | re.I)
_HEXADECIMAL = re.compile(r"\s*[+-]?0x([\da-f]++\.?[\da-f]*+|\.[\da-f]++)(p[+-]?\d{1,2})?\s*", re.ASCII | re.I)


def split(text: str, delimiter: str) -> list[str]:
    return text.split(delimiter) if text else []


def parse_integer(text: str) -> int | None:
    """As `strtol` with base 0, so `010` is 8. None unless it is all a number that fits int32."""
    if not (found := _INTEGER.fullmatch(text)):
        return None
    sign, hexadecimal, octal, decimal = found.groups()
    value = int(sign + (hexadecimal or octal or decimal or "0"), 16 if hexadecimal else 8 if octal else 10)
    return value if -(2**31) <= value < 2**31 else None


def integer_or(text: str | None, default: int) -> int:
    value = parse_integer(text or "")
    return default if value is None else value


def parse_float(text: str) -> float | None:
    """As `strtof`, so rounded to float32. None unless it is all a number."""
    parse = float if _DECIMAL.fullmatch(text) else float.fromhex if _HEXADECIMAL.fullmatch(text) else None
    try:
        with np.errstate(over="ignore"):
            return None if parse is None else float(np.float32(parse(text)))
    except OverflowError:
        return None
