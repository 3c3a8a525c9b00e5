"""Attribute values, to and from their protobuf messages."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from modelport.errors import UnsupportedError
from modelport.formats.tensorflow.messages import Message
from modelport.graph import dtypes
from modelport.graph.ir import FunctionRef
from modelport.graph.tensor_proto import read_shape, write_shape, write_tensor
from modelport.graph.weights import Weight

_ATTR_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
_LIST_FIELDS = ("i", "s", "type", "shape", "f", "b", "func", "tensor")


def read_attr(message: Message, tensor: Callable[[Message], Any]) -> Any:
    """An attribute's value in the IR's terms. `tensor` converts the tensors in it."""
    kind = message.WhichOneof("kind")
    if kind == "placeholder":
        raise UnsupportedError(f"its attribute ${message.placeholder!r} is left for the function's caller to fill")
    if kind not in ("list", None):
        return _read_item(kind, getattr(message, kind), tensor)
    for field in _LIST_FIELDS:
        if items := getattr(message.list, field):
            return tuple(_read_item(field, item, tensor) for item in items)
    return ()


def has_kind(message: Message, kind: str) -> bool:
    """Whether an attribute's value is of the type that its op's schema gives, such as `list(int)`."""
    case = message.WhichOneof("kind")
    if case == "placeholder" or not kind.startswith("list("):
        return case in ("placeholder", _ATTR_FIELDS.get(kind, kind))
    member = kind[len("list(") : -1]
    fields = (field.name for field, _ in message.list.ListFields())
    return case in ("list", None) and all(field == _ATTR_FIELDS.get(member, member) for field in fields)


def _read_item(kind: str, value: Any, tensor: Callable[[Message], Any]) -> Any:
    match kind:
        case "type":
            return dtypes.from_tensorflow(value)
        case "s":
            return value.decode("utf-8", "surrogateescape")
        case "shape":
            return read_shape(value)
        case "tensor":
            return tensor(value)
        case "func":
            return FunctionRef(value.name, read_attrs(value.attr, tensor))
    return value


def read_attrs(entries: Message, tensor: Callable[[Message], Any]) -> dict[str, Any]:
    """Those that start with an underscore are hints to TensorFlow's own runtime, and are left out."""
    return {key: read_attr(entry.value, tensor) for entry in entries if not (key := entry.key).startswith("_")}


def write_attr(message: Message, kind: str, value: Any) -> None:
    """`kind` is the attribute's type in the op's schema, which the value alone does not settle: `()`, `1`."""
    is_list = kind.startswith("list(")
    kind = kind.removeprefix("list(").removesuffix(")")
    field = _ATTR_FIELDS.get(kind, kind)
    if is_list:
        message.list.SetInParent()
    for item in value if is_list else (value,):
        if field in ("shape", "tensor", "func"):
            _write_message(getattr(message.list, field).add() if is_list else getattr(message, field), field, item)
        elif is_list:
            getattr(message.list, field).append(_scalar(field, item))
        else:
            setattr(message, field, _scalar(field, item))


def _scalar(field: str, value: Any) -> Any:
    if field == "s":
        return value if isinstance(value, bytes) else value.encode("utf-8", "surrogateescape")
    if field == "type":
        return dtypes.tensorflow_number(np.dtype(value))
    return {"i": int, "f": float, "b": bool}[field](value)


def _write_message(message: Message, field: str, value: Any) -> None:
    if field == "shape":
        write_shape(message, value)
    elif field == "tensor":
        write_tensor(message, value.read() if isinstance(value, Weight) else np.asarray(value))
    else:
        message.name = value.name
