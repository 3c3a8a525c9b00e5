"""Takes values out of parsed JSON, with a FormatError where one has the wrong type."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, TypeVar

from modelport.errors import FormatError

T = TypeVar("T")

_JSON_NAMES = {dict: "an object", list: "a list", str: "text", int: "a number", float: "a number", bool: "a boolean"}


def expect(value: Any, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        found = "missing" if value is None else _JSON_NAMES.get(type(value), type(value).__name__)
        raise FormatError(f"{what} must be {_JSON_NAMES[kind]}, but is {found}")
    return value


def lookup(parent: dict[str, Any], key: str) -> Any:
    """The value under a camelCase key, or under its snake_case twin, which protobuf's JSON allows."""
    return parent[key] if key in parent else parent.get(_snake_case(key))


def optional(parent: dict[str, Any], key: str, kind: type[T], owner: str) -> T:
    """An absent or null field is an empty one."""
    value = lookup(parent, key)
    return kind() if value is None else expect(value, kind, f"{key!r} of {owner}")


def members(parent: dict[str, Any], key: str, kind: type[T], owner: str) -> list[T]:
    """An optional list whose items are all of one type."""
    what = f"each item in {key!r} of {owner}"
    return [expect(item, kind, what) for item in optional(parent, key, list, owner)]


@cache
def _snake_case(key: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), key)
