"""Arrays to and from JSON, with TensorFlow Serving's `{"b64": ...}` for bytes."""

from __future__ import annotations

import base64
import json
import reprlib
from collections import Counter
from itertools import chain
from typing import Any

import numpy as np

from modelport.errors import InputError
from modelport.graph.casting import cast_harmlessly
from modelport.graph.dtypes import BOOL, FLOAT32, INT32, STRING, Array, DType, is_float, name_of
from modelport.graph.tensor_proto import MOST_AXES

LARGEST_EXACT_FLOAT = 2**53
_LARGEST_FLOAT32 = float(np.finfo(FLOAT32).max)
_FEW = 64
_URL_SAFE_TO_STANDARD = str.maketrans("-_", "+/", "\r\n ")


def parse_json(text: str | bytes, what: str, *, unique_keys: bool = False) -> Any:
    """The parsed document, with `bytes` in place of each `{"b64": ...}`."""
    try:
        return json.loads(text, object_hook=_decode_base64, object_pairs_hook=_unique_members if unique_keys else None)
    except RecursionError:
        raise InputError(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{what} is not valid JSON: {error}") from None


def _unique_members(pairs: list[tuple[str, Any]]) -> Any:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {reprlib.repr(key)} is given more than once")
    return _decode_base64(members)


def _decode_base64(members: dict[str, Any]) -> Any:
    encoded = members.get("b64")
    if len(members) != 1 or not isinstance(encoded, str):
        return members
    digits = encoded.translate(_URL_SAFE_TO_STANDARD).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise ValueError(f"{reprlib.repr(encoded)} is not base64") from None


def from_json(value: Any, dtype: DType | None, what: str) -> Array:
    """Nested lists as an array. Numbers may be rounded to a float type; any other change is an InputError."""
    items, kinds, shape = [value], {type(value)}, []
    while list in kinds:
        if len(kinds) > 1 or len(lengths := set(map(len, items))) > 1:
            raise InputError(f"{what} has lists of different lengths or depths")
        shape.append(lengths.pop())
        items = items[0] if len(items) == 1 else list(chain.from_iterable(items))
        kinds = set(map(type, items))
    if len(shape) > MOST_AXES:
        raise InputError(f"{what} is nested too deeply")
    if dtype is None:
        dtype = STRING if kinds & {str, bytes} else BOOL if kinds == {bool} else INT32 if kinds == {int} else FLOAT32
    allowed: set[type] = {str, bytes} if dtype == STRING else {bool, int} if dtype == BOOL else {int, float}
    if not kinds <= allowed:
        stranger = next(item for item in items if type(item) not in allowed)
        raise InputError(f"{what} must be {name_of(dtype)}, but holds {describe_json(stranger)}")
    try:
        if dtype == STRING:
            flat = np.array([item.encode() if isinstance(item, str) else item for item in items], object)
        elif dtype == FLOAT32 and len(items) <= _FEW and sum(map(abs, items)) <= _LARGEST_FLOAT32:
            flat = np.array(items, FLOAT32)  # NumPy's checks would take longer than a small model does.
        elif is_float(dtype) or dtype.kind == "c":
            flat = cast_harmlessly(np.array(items, np.float64), dtype, what)
        else:
            whole = [_whole(item, dtype, what) for item in items] if float in kinds else items
            flat = cast_harmlessly(np.array(whole, np.uint64 if dtype == np.uint64 else np.int64), dtype, what)
    except (OverflowError, UnicodeError) as error:
        raise InputError(f"{what} holds a value that {name_of(dtype)} cannot hold: {error}") from None
    return flat.reshape(shape)


def _whole(number: float, dtype: DType, what: str) -> int:
    if isinstance(number, float) and not (number.is_integer() and abs(number) <= LARGEST_EXACT_FLOAT):
        raise InputError(f"{what} must be {name_of(dtype)}, but holds {number}")
    return int(number)


def example_from_json(features: Any, what: str) -> bytes:
    """A serialized tf.Example, from an object that holds a value or a list for each feature."""
    from modelport.lowering.numpy_kernels.example_messages import serialize_example

    if not isinstance(features, dict):
        raise InputError(f"{what} must be an object, but is {describe_json(features)}")
    for name, values in features.items():
        if isinstance(values, list) and list in map(type, values):
            raise InputError(f"{what}: feature {name!r} must be a value or a flat list")
    try:
        with np.errstate(over="raise"):
            return serialize_example(features)
    except (InputError, FloatingPointError, UnicodeError, ValueError) as error:
        raise InputError(f"{what}: {error}") from None


def describe_json(value: Any) -> str:
    """A few words for a parsed value, to use in a message."""
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return "an object" if isinstance(value, dict) else "a list" if isinstance(value, list) else reprlib.repr(value)


def to_json(array: Array, *, binary: bool = False, bare_nan: bool = False) -> Any:
    """The array as nested lists. A float gets the fewest digits that give it back, and a complex number is a pair.

    Strings that are not UTF-8, or all of them if `binary`, become `{"b64": ...}`. JSON has no NaN or infinity, so
    these become the strings "NaN", "Infinity" and "-Infinity", unless the reader is known to take them bare.
    """
    if array.dtype == STRING:
        return np.array([_string(item, binary) for item in array.reshape(-1)], object).reshape(array.shape).tolist()
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    if not is_float(array.dtype):
        return array.tolist()
    if array.dtype != np.float64:
        array = (array if array.dtype.kind == "f" else array.astype(FLOAT32)).astype("S").astype(np.float64)
    finite = np.isfinite(array)
    if bare_nan or finite.all():
        return array.tolist()
    spelled = array.astype(object)
    spelled[~finite] = [json.dumps(number) for number in array[~finite].tolist()]
    return spelled.tolist()


def _string(item: bytes, binary: bool) -> str | dict[str, str]:
    if not binary:
        try:
            return item.decode()
        except UnicodeDecodeError:
            pass
    return {"b64": base64.b64encode(item).decode()}
