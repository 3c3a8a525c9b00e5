"""Shapes and tensors, to and from TensorFlow's protobuf messages. Files hold them, and so do some ops' strings."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from modelport.errors import FormatError, UnsupportedError
from modelport.graph import dtypes
from modelport.graph.dtypes import STRING, Array, DType
from modelport.graph.ir import Shape, shape_text
from modelport.graph.weights import Weight
from modelport.limits import Limits

Message: TypeAlias = Any

TENSOR_MESSAGES = {
    "Dim": "1:size:int64",
    "TensorShape": "2:dim:*Dim 3:unknown_rank:bool",
    "Tensor": """1:dtype:DataType 2:tensor_shape:TensorShape 4:tensor_content:bytes 5:float_val:*float
        6:double_val:*double 7:int_val:*int32 8:string_val:*bytes 9:scomplex_val:*float 10:int64_val:*int64
        11:bool_val:*bool 12:dcomplex_val:*double 13:half_val:*int32 16:uint32_val:*uint32 17:uint64_val:*uint64
        18:float8_val:bytes""",
}
_ELEMENT_TYPES = """INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16
    QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ
    FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN"""
DATA_TYPES = {
    f"DT_{name}{suffix}": number + offset
    for number, name in enumerate(_ELEMENT_TYPES.split())
    for suffix, offset in (("", 0), ("_REF", 100))
    if number or not suffix
}
MOST_AXES = 64  # NumPy's limit.

# Where a tensor without `tensor_content` keeps its elements, and as what. Small integers are all in `int_val`.
VALUE_FIELDS = {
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


def read_tensor(message: Message, name: str, limits: Limits, what: str = "") -> Weight:
    """The tensor, holding no more memory than it takes in the file until it is read."""
    what = what or f"the constant {name!r}"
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
    field, carrier = VALUE_FIELDS.get(dtype.name, ("int_val", f"i{dtype.itemsize}"))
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
