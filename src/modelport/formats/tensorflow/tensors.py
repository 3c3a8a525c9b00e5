"""Shapes, tensors and attribute values, to and from their protobuf messages."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from modelport.errors import FormatError, UnsupportedError
from modelport.formats.tensorflow.messages import Message
from modelport.graph import dtypes
from modelport.graph.dtypes import STRING, Array, DType
from modelport.graph.ir import FunctionRef, Shape, shape_text
from modelport.graph.weights import Weight
from modelport.limits import Limits

MOST_AXES = 64  # NumPy's limit.

# Where a tensor without `tensor_content` keeps its elements, and as what. Small integers are all in `int_val`.
_VALUE_FIELDS = {
    "float32": ("float_val", "float32"),
    "float64": ("double_val", "float64"),
    "float16": ("half_val", "uint16"),
    "bfloat16": ("half_val", "uint16"),
    "complex64": ("scomplex_val", "float32"),
    "complex128": ("dcomplex_val", "float64"),
    "int64": ("int64_val", "int64"),
    "uint32": ("uint32_val", "uint32"),
    "uint64": ("uint64_val", "uint64"),
    "bool": ("bool_val", "bool"),
}
_ATTR_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
_LIST_FIELDS = ("i", "s", "type", "shape", "f", "b", "func", "tensor")


def read_shape(message: Message) -> Shape:
    return None if message.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in message.dim)


def stored_shape(message: Message, dtype: DType, what: str) -> tuple[int, ...]:
    """The shape of a tensor that has contents, checked to be one that an array can have."""
    shape = tuple(dim.size for dim in message.dim)
    if len(shape) > MOST_AXES:
        raise FormatError(f"{what} has {len(shape):,} axes; an array can have {MOST_AXES}")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise FormatError(f"{what} has the impossible shape {shape_text(shape)}")
    return shape


def stored_dtype(code: int, what: str) -> DType:
    if code == 0:
        raise FormatError(f"{what} has no element type")
    dtype = dtypes.storable_from_tensorflow(code)
    if dtype in (dtypes.RESOURCE, dtypes.VARIANT):
        raise UnsupportedError(f"{what} holds a {dtypes.name_of(dtype)}, which only TensorFlow can decode")
    return dtype


def read_tensor(message: Message, name: str, limits: Limits) -> Weight:
    """The tensor, holding no more memory than it takes in the file until it is read."""
    what = f"the constant {name!r}"
    dtype = stored_dtype(message.dtype, what)
    shape = stored_shape(message.tensor_shape, dtype, what)
    size = math.prod(shape)
    limits.enforce("tensor_bytes", size * dtype.itemsize, f"the bytes of {what}")
    content = message.tensor_content
    if not content:
        values = listed_values(message, dtype, what)
    elif dtype == STRING:
        values = split_strings(memoryview(content), size, what)[0]
    elif len(content) == size * dtype.itemsize:
        values = np.frombuffer(content, dtype)
    else:
        raise FormatError(
            f"{what} is {dtypes.name_of(dtype)} {shape_text(shape)}, which takes {size * dtype.itemsize:,} bytes, "
            f"but holds {len(content):,}"
        )
    if values.size > size > 0:
        raise FormatError(f"{what} has shape {shape_text(shape)}, but holds {values.size:,} values")
    stored_bytes = values.nbytes if values.size < size else None
    return Weight(name, dtype, shape, partial(_filled, values[:size], shape), stored_bytes)


def listed_values(message: Message, dtype: DType, what: str) -> Array:
    if dtype == STRING:
        return np.array(list(message.string_val), STRING)
    if dtypes.is_narrow(dtype):
        is_float = dtypes.is_float(dtype)
        return np.frombuffer(message.float8_val, dtype) if is_float else np.array(message.int_val[:]).astype(dtype)
    field, carrier = _VALUE_FIELDS.get(dtype.name, ("int_val", f"i{dtype.itemsize}"))
    widened = field in ("int_val", "half_val")
    values = np.array(getattr(message, field)[:], np.int32 if widened else carrier).astype(carrier, copy=False)
    if values.nbytes % dtype.itemsize:
        raise FormatError(f"{what} holds half of a complex number")
    return values.view(dtype)


def _filled(values: Array, shape: tuple[int, ...]) -> Array:
    """TensorFlow leaves out a run of equal values at the end, and all the values of a tensor of zeros."""
    if values.size == math.prod(shape):
        return values.reshape(shape)
    if values.size == 0:
        return np.full(shape, b"", STRING) if values.dtype == STRING else np.zeros(shape, values.dtype)
    array = np.empty(math.prod(shape), values.dtype)
    array[: values.size] = values
    array[values.size :] = values[-1:]
    return array.reshape(shape)


def read_varint(data: bytes | bytearray | memoryview, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it. Raises IndexError where there is none."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise IndexError("a varint is longer than ten bytes")


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def split_strings(data: memoryview, count: int, what: str, gap: int = 0) -> tuple[Array, int]:
    """Strings stored as all their lengths, `gap` other bytes, then all their bytes; and where the lengths end."""
    lengths, position = [], 0
    try:
        for _ in range(count):
            length, position = read_varint(data, position)
            lengths.append(length)
    except IndexError:
        raise FormatError(f"{what} is damaged: its {len(data):,} bytes do not hold {count:,} strings") from None
    start = position + gap
    if start + sum(lengths) != len(data):
        raise FormatError(f"{what} is damaged: its strings take {start + sum(lengths):,} bytes, not {len(data):,}")
    strings = np.empty(count, STRING)
    for index, length in enumerate(lengths):
        strings[index] = bytes(data[start : start + length])
        start += length
    return strings, position


def raw_bytes(array: Array) -> Array:
    """The elements in row-major order as a vector of bytes, copied only if they are not already so."""
    native = array.dtype.newbyteorder("=") if array.dtype.byteorder == ">" else array.dtype
    return np.ascontiguousarray(array, native).reshape(-1).view(np.uint8)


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


def write_shape(message: Message, shape: Shape) -> None:
    message.SetInParent()
    message.unknown_rank = shape is None
    for size in shape or ():
        message.dim.add(size=-1 if size is None else size)


def write_tensor(message: Message, array: Array) -> None:
    message.dtype = dtypes.tensorflow_number(array.dtype)
    write_shape(message.tensor_shape, array.shape)
    if array.dtype == STRING:
        message.string_val.extend(array.ravel().tolist())
    else:
        message.tensor_content = raw_bytes(array).tobytes()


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
