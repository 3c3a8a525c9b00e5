"""Attribute values, between protobuf's JSON and the IR."""

from __future__ import annotations

import math
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any

import numpy as np

from modelport.formats.tfjs.fields import lookup
from modelport.graph import dtypes
from modelport.graph.dtypes import STRING, Array, DType
from modelport.graph.ir import FunctionRef, Shape
from modelport.limits import Limits

MALFORMED = (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError)
"""What the decoders raise for JSON of the wrong form. The caller knows the place, so it words the error."""

ABSENT = object()

_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b", "type": "type", "shape": "shape", "func": "func"}
_TENSOR_FIELDS = ("floatVal", "doubleVal", "intVal", "int64Val", "uint32Val", "uint64Val", "boolVal", "stringVal")


def decode_attribute(value: dict[str, Any], kind: str | None) -> Any:
    """`kind` is the type in the op's schema. Without one the JSON decides. ABSENT where there is no value."""
    if kind is None:
        holder = value.get("list", value)
        found = [kind for kind, key in _FIELDS.items() if holder.get(key) not in (None, [])]
        if "list" in value:
            return decode_attribute(value, f"list({found[0]})") if found else ()
        return decode_attribute(value, found[0]) if found else ABSENT
    if kind.startswith("list("):
        if value and "list" not in value:
            raise TypeError("not a list")
        items = _field(value.get("list") or {}, kind[5:-1]) or []
        if not isinstance(items, list):
            raise TypeError("not a list")
        return tuple(map(_DECODERS[kind[5:-1]], items))
    if not value or kind == "tensor":
        return () if kind == "shape" else ABSENT
    item = _field(value, kind)
    if item is None:
        raise TypeError(f"not a {kind}")
    return _DECODERS[kind](item)


def _field(holder: dict[str, Any], kind: str) -> Any:
    # TF.js takes a number from either field.
    keys = {"int": "if", "float": "fi"}.get(kind) or [_FIELDS[kind]]
    return next((holder[key] for key in keys if holder.get(key) is not None), None)


def decode_dtype(value: Any) -> DType:
    if not isinstance(value, int | str):
        raise TypeError("not a type")
    return dtypes.from_tensorflow(int(value) if isinstance(value, str) and value.isdigit() else value)


def decode_shape(value: dict[str, Any]) -> Shape:
    if lookup(value, "unknownRank"):
        return None
    sizes = [_integer(dimension.get("size", 0)) for dimension in value.get("dim") or ()]
    return tuple(None if size < 0 else size for size in sizes)


def decode_tensor(value: dict[str, Any], limits: Limits, what: str) -> Array | None:
    """A tensor that holds its own values. None for the usual kind, whose values are among the weights."""
    content = lookup(value, "tensorContent")
    items = next(filter(None, (lookup(value, key) for key in _TENSOR_FIELDS)), None)
    shape = decode_shape(lookup(value, "tensorShape") or {})
    if shape is None or None in shape or not (content or items or 0 in shape):
        return None
    sizes, dtype = [size or 0 for size in shape], decode_dtype(value["dtype"])
    limits.enforce("tensor_bytes", math.prod(size or 1 for size in sizes) * dtype.itemsize, f"the bytes of {what}")
    if content:
        return np.frombuffer(_bytes(content), dtype).reshape(sizes)
    if not items:
        return np.empty(sizes, dtype)
    convert: Callable[[Any], Any] = _bytes if dtype == STRING else float if dtypes.is_float(dtype) else _integer
    flat = np.array([convert(item) for item in items], dtype)
    if flat.size == 1:
        return np.broadcast_to(flat.reshape(()), sizes)
    return np.pad(flat, (0, math.prod(sizes) - flat.size), "edge").reshape(sizes)  # The last value repeats.


def _bytes(value: Any) -> bytes:
    if isinstance(value, list):
        return bytes(value)
    return b64decode(value.replace("-", "+").replace("_", "/") + "==")


def _integer(value: Any) -> int:
    number = int(value)
    if not -(2**63) <= number < 2**64:
        raise OverflowError("beyond 64 bits")
    return number


def _boolean(value: Any) -> bool:
    if value not in (True, False):
        raise TypeError("not a boolean")
    return bool(value)


def _function(value: dict[str, Any]) -> FunctionRef:
    if not isinstance(value["name"], str):
        raise TypeError("not a name")
    return FunctionRef(value["name"])


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "string": lambda value: _bytes(value).decode("utf-8", "surrogateescape"),
    "int": _integer,
    "float": float,
    "bool": _boolean,
    "type": decode_dtype,
    "shape": decode_shape,
    "func": _function,
}


def encode_attribute(value: Any, kind: str) -> dict[str, Any]:
    if kind.startswith("list("):
        items = [_ENCODERS[kind[5:-1]](item) for item in value]
        return {"list": {_FIELDS[kind[5:-1]]: items} if items else {}}
    return {_FIELDS[kind]: _ENCODERS[kind](value)}


def encode_shape(shape: Shape) -> dict[str, Any]:
    if shape is None:
        return {"unknownRank": True}
    return {"dim": [{"size": str(-1 if size is None else size)} for size in shape]} if shape else {}


def _encode_float(value: float) -> float:
    # JSON has no infinity, and TF.js reads protobuf's "Infinity" as NaN. This rounds to infinity as a float32.
    return float(value) if math.isfinite(value) else math.copysign(1e39, value)


_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "string": lambda value: b64encode(value.encode("utf-8", "surrogateescape")).decode(),
    "int": lambda value: str(int(value)),
    "float": _encode_float,
    "bool": bool,
    "type": dtypes.tensorflow_name,
    "shape": encode_shape,
    "func": lambda value: {"name": value.name},
}
