"""Element types. They are NumPy dtypes throughout; this maps them to TensorFlow's names and numbers."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from modelport.errors import UnsupportedError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(bool)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)
"""Elements are `bytes`."""
RESOURCE: DType = np.dtype([("resource", "u1")])
VARIANT: DType = np.dtype([("variant", "u1")])

# A type's position is its number in TensorFlow's DataType enum; None marks one that NumPy lacks.
_TYPES: list[tuple[str, Any]] = [
    ("DT_INVALID", [("invalid", "u1")]),
    ("DT_FLOAT", "float32"),
    ("DT_DOUBLE", "float64"),
    ("DT_INT32", "int32"),
    ("DT_UINT8", "uint8"),
    ("DT_INT16", "int16"),
    ("DT_INT8", "int8"),
    ("DT_STRING", STRING),
    ("DT_COMPLEX64", "complex64"),
    ("DT_INT64", "int64"),
    ("DT_BOOL", "bool"),
    ("DT_QINT8", [("qint8", "i1")]),
    ("DT_QUINT8", [("quint8", "u1")]),
    ("DT_QINT32", [("qint32", "i4")]),
    ("DT_BFLOAT16", None),
    ("DT_QINT16", [("qint16", "i2")]),
    ("DT_QUINT16", [("quint16", "u2")]),
    ("DT_UINT16", "uint16"),
    ("DT_COMPLEX128", "complex128"),
    ("DT_HALF", "float16"),
    ("DT_RESOURCE", RESOURCE),
    ("DT_VARIANT", VARIANT),
    ("DT_UINT32", "uint32"),
    ("DT_UINT64", "uint64"),
]
_NUMBERS = {name: number for number, (name, _) in enumerate(_TYPES)}
_REF_OFFSET = 100
# The types that follow in the enum, by their names in ml_dtypes. They take a byte each, and no op computes with them.
_NARROW_TYPES = (
    "float8_e5m2",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e4m3b11fnuz",
    "float8_e5m2fnuz",
    "int4",
    "uint4",
    "int2",
    "uint2",
    "float4_e2m1fn",
)


@cache
def from_tensorflow(code: int | str) -> DType:
    """The dtype for an enum number or a name such as `DT_FLOAT`. Ref types give their plain type."""
    number = _NUMBERS.get(code.removesuffix("_REF"), -1) if isinstance(code, str) else code
    number -= _REF_OFFSET if number > _REF_OFFSET else 0
    if not 0 <= number < len(_TYPES):
        known = dict(enumerate(_NARROW_TYPES, len(_TYPES)))
        raise UnsupportedError(f"TensorFlow's element type {known.get(number, code)!r} is not supported")
    spelling = _TYPES[number][1]
    if spelling is None:
        import ml_dtypes

        spelling = ml_dtypes.bfloat16
    dtype: DType = np.dtype(spelling)
    return dtype


@cache
def storable_from_tensorflow(code: int) -> DType:
    """As `from_tensorflow`, for a tensor that is only stored, which may also be of a narrow type such as float8."""
    if not 0 <= code - len(_TYPES) < len(_NARROW_TYPES):
        return from_tensorflow(code)
    import ml_dtypes

    dtype: DType = np.dtype(getattr(ml_dtypes, _NARROW_TYPES[code - len(_TYPES)]))
    return dtype


def is_narrow(dtype: DType) -> bool:
    """Whether it is a float8, float4, int4 or int2 type, which weights can have but ops cannot."""
    return dtype.itemsize == 1 and dtype.name in _NARROW_TYPES


@cache
def tensorflow_number(dtype: DType) -> int:
    if is_narrow(dtype):
        return len(_TYPES) + _NARROW_TYPES.index(dtype.name)
    if dtype.name == "bfloat16":
        return _NUMBERS["DT_BFLOAT16"]
    for number, (_, spelling) in enumerate(_TYPES):
        if spelling is not None and np.dtype(spelling) == dtype:
            return number
    raise UnsupportedError(f"TensorFlow has no element type for {dtype}")


def tensorflow_name(dtype: DType) -> str:
    return f"DT_{dtype.name.upper()}" if is_narrow(dtype) else _TYPES[tensorflow_number(dtype)][0]


def name_of(dtype: DType) -> str:
    """The name that users see: `float32`, `string`, `resource`."""
    if dtype == STRING:
        return "string"
    return dtype.names[0] if dtype.names else dtype.name


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def zero_of(dtype: DType) -> Array:
    return np.array(b"" if dtype == STRING else 0, dtype)


def as_strings(value: object) -> Array:
    """An array of `bytes` from `str` or `bytes`, bare or nested. Raises TypeError for anything else."""
    source = np.asarray(value, dtype=object)
    if set(map(type, source.ravel().tolist())) == {bytes}:
        return source.copy()
    result = np.empty(source.size, STRING)
    for index, item in enumerate(source.flat):
        if not isinstance(item, str | bytes | bytearray):
            raise TypeError(f"expected str or bytes, got {type(item).__name__}")
        result[index] = item.encode("utf-8", "surrogateescape") if isinstance(item, str) else bytes(item)
    return result.reshape(source.shape)
